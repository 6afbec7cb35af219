"""The study behind docs/findings.md. Every step resumes, and writes its tables as CSV.

python benchmarks/study.py          all of it
python benchmarks/study.py quick    the main result, for one model
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import answer_sets
import numpy as np
import transformers
import truths

import tailwh

MODELS = [
    *(f"EleutherAI/pythia-{size}" for size in ("14m", "70m", "160m", "410m")),
    *(f"openai-community/gpt2{size}" for size in ("", "-medium")),
    *(f"HuggingFaceTB/SmolLM2-{m}{kind}" for m in ("135M", "360M") for kind in ("", "-Instruct")),
]
QUICK_MODEL = "HuggingFaceTB/SmolLM2-135M"
# Each model is compared with a smaller one of its family, or with its base.
BASELINES = {"pythia-410m": "pythia-70m", "gpt2-medium": "gpt2", "SmolLM2-360M": "SmolLM2-135M"}
BASELINES |= {f"SmolLM2-{size}-Instruct": f"SmolLM2-{size}" for size in ("135M", "360M")}
PROMPTS = 4  # for each set
RULES = "min_p,top_p,epsilon,eta,typical,top_k,top_a,best_cut"
STUDENTS = (100_000, 1_000_000)  # the tokens that each is trained on
SEEDS = range(5)  # one training differs from the next by more than its interval
# Models differ in their start tokens, so none gets one.
READING = {"prompt_field": "prompt", "choices_field": "valid", "bos": False}


class Study:
    """A warehouse, and the folder that its tables go to."""

    def __init__(self, out: Path, cluster: str) -> None:
        self.out, self.cluster, self.wh = out, cluster, tailwh.connect(out / "warehouse")

    def save(self, title: str, analysis: Any, runs: Any = None, **parameters: Any) -> None:
        table = self.wh.query(analysis, runs=runs, cluster=self.cluster, **parameters)
        table.write_csv(self.out / f"{title}.csv")

    def save_main_tables(self) -> None:
        self.save("sweep", "valid_answers")
        self.save("invalid-mass", "invalid_mass")
        for share in (0.9, 0.7):
            self.save(f"gain-at-{share}", "valid_answers", diversity=share, rule=RULES)


def score(study: Study, model: str, prompts: int) -> str:
    name, records = model.rpartition("/")[2], answer_sets.records(prompts)
    study.wh.ingest(model, records, name=name, choice_end="\n", **READING)
    return name


def score_made_up(study: Study) -> None:
    """These need no examples. The ignorant one answers from all sets, whichever was asked for."""
    records, rng = answer_sets.records(1, examples=0), np.random.default_rng(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    truth, pooled = {}, dict[str, float]()
    for record in records:
        chances = truths.zipf(len(record["valid"]), rng).tolist()
        truth[record["prompt"]] = dict(zip(record["valid"], chances, strict=True))
        for answer, chance in truth[record["prompt"]].items():
            pooled[answer] = pooled.get(answer, 0) + chance
    made_up = {
        "perfect": truths.Answerer.of(truth, tokenizer),
        "smoothed": truths.Answerer.of(truth, tokenizer, truths.NOISE),
        "ignorant": truths.Answerer.of(dict.fromkeys(truth, pooled), tokenizer),
    }
    for name, model in made_up.items():
        study.wh.ingest(model, records, tokenizer=tokenizer, name=name, choice_end="\n", **READING)


def draw(study: Study, run: str, path: Path) -> None:
    figure = study.wh.plot("valid_answers", runs=run, rule="min_p,top_p,top_k,best_cut", panel=1)
    figure.axes[0].set(title=f"{run}, on ten sets of answers", ylim=(0.5, 1))
    figure.savefig(path, dpi=150)
    print(f"Wrote {path}")


def quick(out: Path) -> None:
    study = Study(out / "quick", "set")
    run = score(study, QUICK_MODEL, 1)
    print(study.wh.table("valid_answers", cluster="set", diversity=0.9, rule=RULES))
    draw(study, run, study.out / "frontier.png")


def pretrained(out: Path) -> None:
    study = Study(out / "sets", "set")
    runs = [score(study, model, PROMPTS) for model in MODELS]
    score_made_up(study)
    study.save_main_tables()
    study.save("invalid-tokens", "invalid_tokens", runs, by="set", limit=5)
    study.save("gain-by-set", "valid_answers", runs, by="set", rule="min_p", threshold=0.01)
    study.save("min-p-against-others", Path(__file__).with_name("rule_differences.sql"), runs)
    for run, baseline in BASELINES.items():
        study.save(f"{run}-invalid-mass", "invalid_mass", run, baseline=baseline)
        study.save(f"{run}-sweep", "valid_answers", run, baseline=baseline, rule="min_p")
    draw(study, QUICK_MODEL.rpartition("/")[2], study.out / "frontier.png")


def zipf(out: Path) -> None:
    """A language with real mass in its tail, where the valid answers are the possible words."""
    study, truth = Study(out / "zipf", "class"), truths.zipf_chain()
    table, words, tokenizer = truth.probabilities, truth.words, truth.tokenizer()
    records = [
        {"class": n % 20, "prompt": words[n], "valid": [words[w] for w in np.flatnonzero(table[n])]}
        for n in range(20, 40)
    ]
    print(f"The truth has {(table * (table < 1e-3)).sum(1).mean():.0%} of its mass under 0.001.")
    made_up: dict[str, Any] = {
        "perfect": truth,
        "smoothed": truths.Chain((1 - truths.NOISE) * table + truths.NOISE / len(table)),
        "ignorant": truths.Chain(np.tile(table.mean(0), (len(table), 1))),
    }
    for tokens, seed in product(STUDENTS, SEEDS):
        folder = study.out / f"student-{tokens // 1000}k-{seed}"
        if not folder.exists():
            truths.train(truth, tokens, seed).save_pretrained(study.out / "unfinished")
            (study.out / "unfinished").rename(folder)
        made_up[folder.name] = transformers.GPT2LMHeadModel.from_pretrained(folder)
    # The students were trained with a start token.
    reading = READING | {"bos": True, "context": truths.LENGTH}
    for name, model in made_up.items():
        study.wh.ingest(model, records, tokenizer=tokenizer, name=name, **reading)
    study.save_main_tables()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    steps = {step.__name__: step for step in (quick, pretrained, zipf)}
    parser.add_argument("steps", nargs="*", help=f"some of: {', '.join(steps)}")
    parser.add_argument("--out", type=Path, default=Path("study"))
    given = parser.parse_args()
    if unknown := set(given.steps) - steps.keys():
        parser.error(f"{unknown.pop()} is none of {', '.join(steps)}")
    transformers.logging.disable_progress_bar()
    for step in given.steps or ["pretrained", "zipf"]:
        steps[step](given.out)


if __name__ == "__main__":
    main()
