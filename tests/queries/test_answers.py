"""Tasks with right answers, and the diversity of a prompt's samples, on planted distributions."""

import math
from collections import Counter
from itertools import combinations, permutations

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from scipy.special import entr

import tailwh

pytestmark = pytest.mark.slow

TOKENIZER = tiny.byte_tokenizer()
ID = {character: TOKENIZER.convert_tokens_to_ids(character) for character in "0123456789=;xy"}
SAMPLERS = ["pure", "temperature=0.6", "temperature=0.4", "temperature=0.25", "top_k=2"]


def after_x_or_y():
    """After x the right answer, 0, has 0.5. After y it has 0.3, and is second."""
    table = torch.zeros(400, 400)
    table[:, ID[";"]] = 1
    for prompt, leading in (("x", [0.5, 0.1]), ("y", [0.3, 0.32])):
        table[ID[prompt]] = 0
        rest = [(1 - sum(leading)) / 8] * 8
        table[ID[prompt], [ID[str(n)] for n in range(10)]] = torch.tensor(leading + rest)
    table[ID[";"]] = torch.eye(400)[0]
    return lambda ids: table.log()[ids]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    warehouse = tailwh.connect(tmp_path_factory.mktemp("task"))
    prompts = [{"q": "xy"[n % 2], "answer": 0, "any": ["0", "1"]} for n in range(300)]
    options = {"prompt_field": "q", "new_tokens": 4, "samples": 6, "batch_size": 1800, "stop": ";"}
    warehouse.generate(
        after_x_or_y(), prompts, tokenizer=TOKENIZER, sampler=SAMPLERS, name="s", **options
    )
    return warehouse


def drawn(warehouse, run):
    texts = warehouse.sql(f"SELECT text FROM documents WHERE run = '{run}' ORDER BY doc")["text"]
    return [[text[0] for text in texts[start : start + 6]] for start in range(0, len(texts), 6)]


def pass_at(k, answers):
    return np.mean(["0" in some for some in combinations(answers, k)])


def vote(answers):
    counts = Counter(answers)
    return np.mean([answer == "0" for answer, n in counts.items() if n == max(counts.values())])


def mean_and_error(values):
    return pytest.approx((np.mean(values), np.std(values, ddof=1) / math.sqrt(len(values))))


def test_pass_at_k_is_the_share_of_subsets_with_a_right_answer(task):
    found = task.query("answers", k=3).filter(sampler="top_k=2").row(0, named=True)
    ours, pure = drawn(task, "s-top_k=2"), drawn(task, "s-pure")
    scores = {"pass_at_1": lambda a: pass_at(1, a), "pass_at_k": lambda a: pass_at(3, a)}
    for name, score in (scores | {"majority": vote}).items():
        error = found.get(f"{name}_se", found["se"])
        assert (found[name], error) == mean_and_error(list(map(score, ours)))
        differences = [score(a) - score(b) for a, b in zip(ours, pure, strict=True)]
        assert (found[f"{name}_diff"], found[f"{name}_diff_se"]) == mean_and_error(differences)
    planted = (0.5 / 0.6 + 0.3 / 0.62) / 2 - 0.4
    assert found["pass_at_1_diff_ci_low"] < planted < found["pass_at_1_diff_ci_high"]
    assert found["versus"] == "s-pure"


@pytest.mark.parametrize(
    ("parameters", "right"),
    [({"pattern": r"(\d);"}, "0"), ({"pattern": r"[(0-9]"}, "0"), ({"field": "any"}, "01")],
)
def test_patterns_and_lists_of_answers(task, parameters, right):
    found = task.query("answers", runs="s-pure", **parameters)["pass_at_1"].item()
    assert found == pytest.approx(np.isin(drawn(task, "s-pure"), list(right)).mean())


def test_what_cannot_be_answered_is_said(task):
    with pytest.raises(tailwh.TailwhError, match="Their fields: answer, any"):
        task.query("answers", field="gold")
    with pytest.raises(tailwh.TailwhError, match="versus must be one of pure"):
        task.query("answers", versus="greedy")
    found = task.query("answers", k=7)
    assert found["pass_at_k"].is_null().all() and "under 7 samples" in found["warning"][0]


def test_the_gain_in_right_answers_is_the_planted_one(task):
    def exact(change):
        logits = after_x_or_y()(torch.tensor([ID["x"], ID["y"]])).double()
        prob = change(logits).softmax(1)
        return torch.special.entr(prob).sum(1).mean().item(), prob[:, ID["0"]].mean().item()

    entropy, right = exact(lambda x: x.where(x >= x.topk(2).values[:, 1:], -math.inf))
    curve = np.array([exact(lambda x, t=t: x / t) for t in np.linspace(0.2, 1, 200)])
    found = task.query("gain_over_temperature", metric="correct").row(0, named=True)
    assert found["ci_low"] < right - np.interp(entropy, *curve.T) < found["ci_high"]
    assert found["null_gain"] == 0 and found["warning"] is None


def test_the_gain_reads_the_users_grades(task, tmp_path):
    opposite = task.query("graded").select("run", "doc", correct=~pl.col("correct"))
    opposite.write_csv(file := tmp_path / "grades.csv")
    ours, theirs = (
        task.query("gain_over_temperature", metric="correct", grades=grades)["gain"].item()
        for grades in (None, file)
    )
    assert theirs == pytest.approx(-ours)


def test_the_diversity_of_a_prompts_samples(wh, small):
    options = {"samples": 6, "new_tokens": 24, "prompt_tokens": 3, "name": "s"}
    wh.generate(small, tiny.sentences(21, 5), sampler=["greedy", "temperature=0.1"], **options)
    found = wh.query("sample_diversity", n=1)
    assert found.filter(sampler="greedy").select("overlap", "distinct_samples").row(0) == (1, 1 / 6)
    texts = wh.sql("SELECT text FROM documents WHERE run = 's-temperature=0.1' ORDER BY doc")
    texts = texts["text"].str.strip_suffix("<|endoftext|>").to_numpy().reshape(-1, 6)
    sets = [[set(text.split()) or {""} for text in own] for own in texts]
    pairs = [pair for own in sets for pair in permutations(own, 2)]
    row = found.filter(pl.col("sampler") != "greedy").row(0, named=True)
    assert row["overlap"] == pytest.approx(
        sum(len(a & b) for a, b in pairs) / sum(len(a) for a, _ in pairs)
    )
    assert row["distinct_samples"] == pytest.approx(np.mean([len(set(own)) / 6 for own in texts]))
    assert 0 < row["overlap"] < 1


def test_distinct_right_counts_the_different_answers_in_each_subset_of_samples(task):
    row = task.query("answers", runs="s-pure", field="any", k=3).row(0, named=True)
    found = [
        np.mean([len({"0", "1"} & {*some}) for some in combinations(answers, 3)])
        for answers in drawn(task, "s-pure")
    ]
    assert (row["distinct_right"], row["distinct_right_se"]) == mean_and_error(found)


@pytest.mark.long
def test_the_sampled_gain_at_valid_diversity_is_the_exact_one(wh):
    table = torch.zeros(400, 400)
    table[:, ID[";"]] = 1
    table[ID["x"]] = 0.45 / 390
    table[ID["x"], [ID[str(n)] for n in range(10)]] = 0.55 / 2.929 / torch.arange(1, 11)
    options = {"tokenizer": TOKENIZER, "prompt_field": "q"}

    def model(ids):
        return table.log()[ids]

    prompts = [{"q": "x", "answer": list("0123456789")}] * 40
    samplers = ["pure", "temperature=0.8", "temperature=0.6", "top_k=7"]
    drawing = {"new_tokens": 1, "samples": 60, "batch_size": 2400, "keep": "none"}
    wh.generate(model, prompts, sampler=samplers, name="s", **options, **drawing)
    asked = {"metric": "correct", "at": "valid_diversity", "pattern": r"^\d$"}
    sampled = wh.query("gain_over_temperature", **asked).row(0, named=True)

    p = table[ID["x"]].double().numpy()
    valid = p[[ID[str(n)] for n in range(10)]]
    temperatures = np.linspace(0.3, 1, 500)[:, None]
    heated = valid ** (1 / temperatures)
    entropies = entr(heated / heated.sum(1, keepdims=True)).sum(1)
    entropy = entr(valid[:7] / valid[:7].sum()).sum()
    precisions = heated.sum(1) / (p ** (1 / temperatures)).sum(1)
    assert sampled["diversity"] == pytest.approx(np.exp(entropy), rel=0.05)
    assert sampled["ci_low"] < 1 - np.interp(entropy, entropies, precisions) < sampled["ci_high"]
    with pytest.raises(tailwh.TailwhError, match="metric=correct"):
        wh.query("gain_over_temperature", at="valid_diversity")
