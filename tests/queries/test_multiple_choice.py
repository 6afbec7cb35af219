"""multiple_choice and its neighbours, against the model's own pass and planted calibration."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from choosing import Table, tokenizer, word
from scipy.special import softmax

import tailwh

TEMPLATE = r"Question: {{ question }}\nAnswer:"


def questions():
    rng, words = np.random.default_rng(0), tiny.PROSE.split()
    return [
        {
            "question": text,
            "choices": [" ".join(rng.choice(words, rng.integers(1, 3))) for _ in range(2 + n % 3)],
            "answer": n % 2,
            "topic": "ab"[n // 20],
        }
        for n, text in enumerate(tiny.sentences(40, 4))
    ]


def own_scores(folder, records):
    """As lm-eval computes them: no start token, and the tokens that follow the prompt's."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).double()
    encode, found = transformers.AutoTokenizer.from_pretrained(folder).encode, []
    for record in records:
        prompt, scores = f"Question: {record['question']}\nAnswer:", []
        for choice in record["choices"]:
            ids, start = torch.tensor(encode(f"{prompt} {choice}")), len(encode(prompt))
            with torch.no_grad():
                logprobs = model(ids[None]).logits[0].log_softmax(1)
            scores.append(logprobs[range(start - 1, len(ids) - 1), ids[start:]].sum().item())
        found.append(np.array(scores))
    return found


@pytest.fixture(scope="module")
def scored(tmp_path_factory, small, other):
    wh, records = tailwh.connect(tmp_path_factory.mktemp("choices")), questions()
    options = {"choices_field": "choices", "answer_field": "answer", "prompt_template": TEMPLATE}
    wh.ingest(small, records, name="small", **options)
    wh.ingest(other, records[::-1], name="other", **options)
    return wh, records, {"small": own_scores(small, records), "other": own_scores(other, records)}


def hits(records, scores, per_character=False):
    lengths = [[len(c) if per_character else 1 for c in record["choices"]] for record in records]
    triples = zip(records, scores, lengths, strict=True)
    return np.array([(s / n).argmax() == record["answer"] for record, s, n in triples])


def test_scores_and_accuracies_are_the_models_own(scored):
    wh, records, scores = scored
    listed = wh.query("choice_scores", runs="small")
    assert listed["logprob"].to_numpy() == pytest.approx(np.concatenate(scores["small"]), abs=1e-4)
    row = wh.query("multiple_choice", runs="small").row(0, named=True)
    right = hits(records, scores["small"])
    assert (row["accuracy"], row["se"]) == pytest.approx(
        (right.mean(), right.std(ddof=1) / 40**0.5)
    )
    assert row["accuracy_norm"] == pytest.approx(hits(records, scores["small"], True).mean())
    masses = [softmax(s)[r["answer"]] for r, s in zip(records, scores["small"], strict=True)]
    assert row["right_mass"] == pytest.approx(np.mean(masses), abs=1e-5)
    assert row["flips"] is None


def test_a_record_is_one_cluster_in_every_analysis(scored):
    wh, _, scores = scored
    listed = wh.query("choice_scores", runs="small", columns="prompt_id,tokens")
    tokens = listed.group_by("prompt_id", maintain_order=True).sum()
    n, loss = tokens["tokens"].to_numpy(), -np.array([s.sum() for s in scores["small"]])
    others = (loss.sum() - loss) / (n.sum() - n)
    found = wh.query("summary", runs="small")["se"].item()
    assert found == pytest.approx(np.sqrt(39 * others.var()), rel=1e-3)


@pytest.mark.parametrize("where", [None, "meta ->> 'topic' = 'a'"])
def test_a_baseline_gives_the_paired_difference_and_the_flips(scored, where):
    wh, records, scores = scored
    ours, theirs = (hits(records, scores[run])[: 20 if where else 40] for run in ("other", "small"))
    row = wh.query("multiple_choice", runs="other", baseline="small", where=where).row(
        0, named=True
    )
    change = ours.astype(int) - theirs
    assert row["accuracy"] == pytest.approx(change.mean())
    assert row["se"] == pytest.approx(change.std(ddof=1) / len(change) ** 0.5)
    assert (row["gained"], row["lost"]) == ((change > 0).sum(), (change < 0).sum())
    assert 0 <= row["flips_ci_low"] < row["flips"] == pytest.approx((change != 0).mean())


def test_a_question_that_a_limit_cuts_is_left_out_and_stored_tokens_keep_their_choices(
    wh, small, other
):
    options = {"choices_field": "choices", "answer_field": "answer"}
    wh.ingest(small, questions(), name="whole", **options)
    rows = wh.sql("SELECT count(*) FROM tokens WHERE doc < 10").item()  # into the fourth question
    wh.ingest(small, questions(), name="cut", max_tokens=rows, seed=1, **options)
    wh.ingest(other, "run:whole", name="again")
    found = wh.query("multiple_choice")
    assert found["questions"].to_list() == [40, 3, 40]
    assert "not wholly scored: 1" in found["warning"][1]


def test_a_calibrated_an_overconfident_and_an_ignorant_model(wh):
    rng, width = np.random.default_rng(0), 200
    logits = rng.normal(0, 1.5, (width, width))
    records = []
    for prompt in rng.integers(3, width, 2000):
        choices = rng.choice(np.arange(3, width), 4, replace=False)
        answer = int(rng.choice(4, p=softmax(logits[prompt, choices])))
        records.append({"prompt": word(prompt), "c": list(map(word, choices)), "a": answer})
    for name, scale in {"calibrated": 1, "ignorant": 0, "sure": 2}.items():
        options = {"choices_field": "c", "answer_field": "a", "keep": "none", "name": name}
        wh.ingest(Table(scale * logits), records, tokenizer=tokenizer(width), **options)
    calibrated, ignorant, sure = wh.query("multiple_choice").rows(named=True)
    assert calibrated["gap_ci_low"] < 0 < calibrated["gap_ci_high"]
    assert calibrated["ece"] < 2 * calibrated["null_ece"] < 0.1 < sure["ece"]
    assert sure["gap_ci_high"] < -0.1
    assert sure["accuracy"] == calibrated["accuracy"]
    assert ignorant["accuracy"] == ignorant["chance"] == 0.25
    bins = wh.query("choice_calibration", bins=4)
    assert (bins.filter(run="calibrated").select("gap").to_series().abs() < 0.04).all()
    assert bins.filter(run="sure")["ci_high"][-1] < -0.1
