"""The study behind docs/findings.md. Every step resumes, and writes its tables as CSV.

python benchmarks/known_truth.py quick                 the main result, for one student
python benchmarks/known_truth.py --articles FILE       all of it; FILE has long texts
"""

import argparse
import random
from pathlib import Path
from typing import Any

import transformers
import truths

import tailwh

TOKENS = (10_000, 50_000, 250_000)  # that a student is trained on
SEEDS = (0, 1)
TEMPERATURES = ["pure", *(f"temperature={t}" for t in (0.9, 0.8, 0.65, 0.5))]
RULES = ["top_p=0.95", "top_p=0.8", "epsilon=0.001", "epsilon=0.01", "min_p=0.03", "top_k=30"]
REPAIRS = [f"oracle_{part}=0.01" for part in ("mass", "tail", "head")]
TAIL = 1e-3
_PROMPT = 4


class Study:
    """One truth, with a warehouse of its own."""

    def __init__(self, name: str, out: Path) -> None:
        self.name, self.out, self.truth = name, out / name, getattr(truths, name)()
        self.wh = tailwh.connect(self.out / "warehouse")
        self.tokenizer, self.texts = self.truth.tokenizer(), self.truth.draw(1000, 0).tolist()

    def student(self, tokens: int, seed: int) -> Path:
        folder = self.out / f"{self.name}-{tokens // 1000}k-seed{seed}"
        if not folder.exists():
            print(f"Training {folder.name}", flush=True)
            truths.train(self.truth, tokens, seed).save_pretrained(self.out / "unfinished")
            self.tokenizer.save_pretrained(self.out / "unfinished")
            (self.out / "unfinished").rename(folder)
        return folder

    def score(self, model: Any, name: str, oracle: Any) -> None:
        self.wh.ingest(model, self.texts, oracle=oracle, name=name, context=truths.LENGTH + 8)

    def sample(self, model: Any, name: str, samplers: list[str], **options: Any) -> None:
        prompts = [{"prompt": ids[:_PROMPT], "ids": []} for ids in self.texts[:200]]
        options |= {"ids_field": "ids", "prompt_ids_field": "prompt", "judge": self.truth}
        options |= {"new_tokens": truths.LENGTH - _PROMPT, "samples": 4, "batch_size": 400}
        self.wh.generate(model, prompts, sampler=samplers, name=name, keep="none", **options)

    def save(self, analysis: str, runs: Any, title: str = "", **parameters: Any) -> None:
        table = self.wh.query(analysis, runs=runs, **parameters)
        table.write_csv(self.out / f"{title or analysis}.csv")


def quick(out: Path) -> None:
    study = Study("chain", out)
    student = study.student(TOKENS[2], SEEDS[0])
    study.sample(student, "student", TEMPERATURES + RULES)
    runs = [f"student-{sampler}" for sampler in TEMPERATURES + RULES]
    print(study.wh.table("gain_over_temperature", runs=runs, metric="impossible"))
    figure = study.wh.plot("impossible_tokens", runs=runs)
    figure.axes[0].set_title("A student of the chain, trained on 250,000 tokens")
    figure.savefig(out / "impossible.png", dpi=150)
    print(f"Wrote {out / 'impossible.png'}")


def known(name: str, out: Path) -> None:
    study = Study(name, out)
    students = [study.student(tokens, seed) for seed in SEEDS for tokens in TOKENS]
    for student in students:
        study.score(student, student.name, study.truth)
        study.sample(student, student.name, TEMPERATURES + RULES)
        study.sample(student, student.name, REPAIRS, oracle=study.truth)
    # The null: a perfect model, which is the truth itself.
    study.sample(study.truth, "perfect", TEMPERATURES + RULES, tokenizer=study.tokenizer)
    # An imperfect oracle: the best student of the other seed.
    for student, oracle in zip(students, [students[-1]] * 3 + [students[2]] * 3, strict=True):
        if "-250k-" not in student.name:
            study.score(student, f"second-{student.name}", oracle)

    scored = [student.name for student in students]
    exact = ["divergence", "smoothing", "crossover", "mistakes_by_probability", "support_recovery"]
    for analysis in [*exact, "diversity_vs_oracle", "safe_zone", "gold_vs_expected"]:
        study.save(analysis, scored)
    study.save("hypotheses", scored, tail=TAIL)
    study.save("hypotheses", "second-*", "hypotheses-second-oracle", tail=TAIL)
    study.save("mistakes_by_probability", "second-*", "mistakes-second-oracle")
    study.save("tail_calibration", scored)
    (truth,) = study.wh.sql(
        "SELECT run FROM runs WHERE model = 'Truth' AND role = 'scored' LIMIT 1"
    )
    study.save("hypotheses", truth.item(), "hypotheses-perfect", tail=TAIL)

    sampled = [f"{name}-*", "perfect-*"]
    study.save("impossible_tokens", sampled)
    study.save("interventions", sampled, metric="impossible")
    for metric in ("loss", "impossible", "valid"):
        for at in ("entropy", "diversity"):
            study.save(
                "gain_over_temperature", sampled, f"gain-{metric}-{at}", metric=metric, at=at
            )


def sums(out: Path) -> None:
    """A task that a pretrained model solves part of the time."""
    wh, rng = tailwh.connect(out / "sums" / "warehouse"), random.Random(0)
    examples = "".join(f"{a} + {b} = {a + b}\n" for a, b in ((12, 5), (34, 9), (58, 7)))
    pairs = rng.sample([(a, b) for a in range(10, 90) for b in range(2, 10)], 200)
    prompts = [{"q": f"{examples}{a} + {b} =", "answer": a + b} for a, b in pairs]
    samplers = ["pure", *(f"temperature={t}" for t in (0.8, 0.6, 0.4))]
    samplers += ["top_p=0.9", "min_p=0.1", "epsilon=0.02"]
    options = {"prompt_field": "q", "stop": "\n", "new_tokens": 4, "samples": 8, "batch_size": 200}
    wh.generate("HuggingFaceTB/SmolLM2-135M", prompts, sampler=samplers, keep="none", **options)
    wh.query("answers").write_csv(out / "sums" / "answers.csv")
    for at in ("entropy", "diversity"):
        gains = wh.query("gain_over_temperature", metric="correct", at=at)
        gains.write_csv(out / "sums" / f"gain-correct-{at}.csv")


def drift(out: Path, articles: str) -> None:
    wh = tailwh.connect(out / "drift" / "warehouse")
    options = {"new_tokens": 512, "max_prompts": 40, "batch_size": 40, "keep": "none"}
    wh.generate("distilgpt2", articles, sampler=["pure", "top_p=0.9"], judge="gpt2", **options)
    wh.query("drift", band=128).write_csv(out / "drift" / "drift.csv")
    changes = wh.sql("""
        SELECT run, count(*) AS samples, unnest(clustered_mean(late - early, 1)) FROM (
            SELECT run, avg(entropy) FILTER (pos < 128) AS early,
                avg(entropy) FILTER (pos >= 384) AS late
            FROM tokens JOIN runs USING (run) WHERE role <> 'judge'
            GROUP BY run, doc HAVING count(*) = 512
        ) GROUP BY run ORDER BY run""")
    changes.write_csv(out / "drift" / "entropy-change.csv")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("steps", nargs="*", default=["chain", "grammar", "sums", "drift"])
    parser.add_argument("--articles", default="wikitext", help="a corpus, for drift")
    parser.add_argument("--out", type=Path, default=Path("study"))
    given = parser.parse_args()
    transformers.logging.disable_progress_bar()
    steps = {
        "quick": lambda: quick(given.out),
        "chain": lambda: known("chain", given.out),
        "grammar": lambda: known("grammar", given.out),
        "sums": lambda: sums(given.out),
        "drift": lambda: drift(given.out, given.articles),
    }
    if unknown := set(given.steps) - steps.keys():
        parser.error(f"{unknown.pop()} is none of {', '.join(steps)}")
    for step in given.steps:
        steps[step]()


if __name__ == "__main__":
    main()
