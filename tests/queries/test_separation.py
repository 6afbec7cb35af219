"""`separation` and its curves, against all pairs of documents and a plain jackknife."""

import zlib

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from estimates import interval, jackknife
from scipy.stats import norm
from simulator import write_run
from transformers import AutoModelForCausalLM

import tailwh
from tailwh.warehouse.errors import TailwhError

c = pl.col


def write(path, run, frame, **facts):
    """Each document is one token, whose log-probability is the score x."""
    columns = {"gold_logprob": frame["x"].to_numpy(), "token_id": 1}
    if "entropy" in frame:
        columns["entropy"] = frame["entropy"].to_numpy()
    texts = frame["text"].to_list() if "text" in frame else [str(n) for n in range(len(frame))]
    meta = frame.drop("x", "entropy", "text", strict=False).to_dicts()
    write_run(path, run, np.ones(len(frame), int), columns, meta=meta, texts=texts, **facts)
    return tailwh.connect(path)


def area(score="x", sign=1):
    def of(frame):
        positives, negatives = (frame.filter(label=one)[score].to_numpy() for one in (1, 0))
        return np.mean(np.sign(sign * (positives[:, None] - negatives)) / 2 + 0.5)

    return of


def best_threshold(frame, rate):
    """The lowest that lets at most this share of the negatives through, and its rate of hits."""
    positives, negatives = (frame.filter(label=one)["x"].to_numpy() for one in (1, 0))
    threshold = min(x for x in frame["x"] if np.mean(negatives >= x) <= rate)
    return [np.mean(positives >= threshold), threshold]


@pytest.fixture(scope="module")
def documents():
    """The scores are multiples of 1/4, so many tie. An author has documents of both classes."""
    rng, author = np.random.default_rng(0), np.arange(320) // 8
    label = rng.integers(2, size=320)

    def score(effect):
        return (
            np.round(4 * (effect * label + rng.normal(size=320) + rng.normal(size=40)[author])) / 4
        )

    columns = {"x": score(1.5) - 9, "entropy": 9 - score(0.5), "worse": score(0.3) - 9}
    return pl.DataFrame(columns | {"label": label, "author": author}).with_row_index("doc")


@pytest.fixture(scope="module")
def study(tmp_path_factory, documents):
    path = tmp_path_factory.mktemp("separation")
    write(path, "worse", documents[:280].with_columns(x=c("worse")))
    return write(path, "a", documents)


def test_the_estimates_match_all_pairs_and_a_plain_jackknife(study, documents):
    result = study.query("separation", runs="a", cluster="author")
    rows = {row["score"]: row for row in result.rows(named=True)}
    assert interval(rows["logprob"], "auc") == jackknife(documents, area(), "author")
    assert interval(rows["entropy"], "auc") == jackknife(documents, area("entropy", -1), "author")
    assert (rows["length"]["auc"], rows["length"]["tpr_at_5"]) == (0.5, 0)
    for percent in (1, 5):
        found = [rows["logprob"][f"{name}_at_{percent}"] for name in ("tpr", "threshold")]
        assert found == pytest.approx(best_threshold(documents, percent / 100))
    low = documents.filter(c("entropy") <= rows["entropy"]["threshold_at_5"])
    assert low["label"].sum() / documents["label"].sum() == rows["entropy"]["tpr_at_5"]


def test_two_runs_or_two_scores_are_compared_in_pairs(study, documents):
    options = {"runs": "a", "cluster": "author"}
    row = study.query("separation", baseline="worse", **options).row(0, named=True)
    assert interval(row, "auc") == jackknife(
        documents[:280], lambda frame: area()(frame) - area("worse")(frame), "author"
    )
    row = study.query("separation", baseline_score="entropy", **options).row(0, named=True)
    assert interval(row, "auc") == jackknife(
        documents, lambda frame: area()(frame) - area("entropy", -1)(frame), "author"
    )
    with pytest.raises(TailwhError, match="either baseline"):
        study.query("separation", baseline="worse", baseline_score="entropy")


def test_the_curves_match_their_definitions(study, documents):
    curve = study.query("roc_curve", runs="a").filter(score="logprob")
    assert curve["fpr"].min() == 0.01  # there are under 200 negatives
    for rate, *found in curve.select("fpr", "tpr", "threshold").rows():
        assert found == pytest.approx(best_threshold(documents, rate))
    # With ties broken at random, each document has the mean label of those that it ties with.
    labels = documents.select("x", c("label").mean().over("x")).sort("x", descending=True)["label"]
    curve = study.query("selective_accuracy", runs="a").filter(score="logprob")
    assert curve["accuracy"].to_list() == pytest.approx(
        [labels[: 32 * n].mean() for n in range(1, 11)]
    )


def test_an_accuracy_without_positives_is_0_and_has_no_interval(tmp_path, documents):
    surest_first = documents[:100].with_columns(x=c("doc") / -100, label=(c("doc") >= 10) * 1)
    curve = write(tmp_path, "a", surest_first).query("selective_accuracy").filter(score="logprob")
    assert curve.select("accuracy", "ci_high").row(0) == (0, None)
    assert curve["ci_low"][1] < curve["accuracy"][1] == pytest.approx(0.5)


def test_the_classes_may_be_two_runs(tmp_path, documents):
    named = documents.with_columns(text=c("doc").cast(str))
    sides = {"machine": named.filter(label=1), "human": named.filter(label=0)}
    for name, side in sides.items():
        write(tmp_path, f"a {name}", side.drop("label"), corpus_id=name, model_revision="a")
        worse = side[:100].with_columns(x=c("worse")).drop("label")
        wh = write(tmp_path, f"b {name}", worse, corpus_id=name, model_revision="b")
    # The two documents of one number may be one prompt's, so they are a cluster.
    both = pl.concat(side.with_row_index("number") for side in sides.values())
    row = wh.query("separation", runs="a human", positive="a machine").row(0, named=True)
    assert (row["run"], row["versus"]) == ("a machine", "a human")
    assert interval(row, "auc") == jackknife(both, area(), "number")
    row = wh.query("separation", positive="* machine", baseline="b machine").row(0, named=True)
    assert interval(row, "auc") == jackknife(
        both.filter(c("number") < 100), lambda frame: area()(frame) - area("worse")(frame), "number"
    )
    too_few = wh.query("separation", runs="a *", positive="* machine", baseline="b machine")
    assert too_few["auc"][0] is None and "choose all four runs" in too_few["warning"][0]
    with pytest.raises(TailwhError, match="No other chosen run has the model of a machine"):
        wh.query("separation", runs=["a machine", "b human"], positive="a machine")


@pytest.fixture(scope="module")
def spelt(tmp_path_factory):
    labels = {
        "mixed": [True, "True", 1.0, "0", False, 0],
        "gaps": [1, 1, None, "", 0, "NaN"],
        "nested": [{"is": kind} for kind in ("ai", "ai", "ai", "human", "human", "human")],
        "three": ["ai", "ai", "ai", "edited", "human", "human"],
        "one": [1] * 6,
    }
    meta = [dict(zip(labels, row, strict=True)) for row in zip(*labels.values(), strict=True)]
    path, scores = tmp_path_factory.mktemp("spelt"), np.array([-1.0, -2, -5, -3, -4, -6])
    write_run(path, "a", [1] * 6, {"gold_logprob": scores}, meta=meta)
    return tailwh.connect(path)


@pytest.mark.parametrize(
    ("options", "expected", "said"),
    [
        ({"label": "mixed"}, (3, 3, 7 / 9), None),
        ({"label": "mixed", "positive": "false"}, (3, 3, 2 / 9), None),
        ({"label": "gaps"}, (2, 1, 1), "3 of the 6 documents of a lack gaps"),
        ({"label": "nested.is", "positive": "ai"}, (3, 3, 7 / 9), None),
        ({"label": "three", "positive": "ai"}, (3, 3, 7 / 9), "all but ai count as negatives"),
    ],
)
def test_labels_are_read_as_people_write_them(spelt, options, expected, said):
    row = spelt.query("separation", **options).row(0, named=True)
    assert (row["positives"], row["negatives"], row["auc"]) == pytest.approx(expected)
    assert row["tpr_at_5"] is None  # too few negatives
    assert said in row["warning"] if said else row["warning"] is None


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "No document has the field label.* mixed, gaps"),
        ({"label": "one"}, r"only one class \(1\)"),
        ({"label": "three"}, r"3 classes \(ai, edited, human\)"),
        ({"label": "nested.is"}, r"never true or 1. Name one of its classes \(ai, human\)"),
        ({"positive": "ai"}, "There is no run ai"),
        ({"label": "mixed", "reference": "b"}, "cannot be the reference"),
    ],
)
def test_an_unusable_label_is_refused(spelt, options, said):
    with pytest.raises(TailwhError, match=said):
        spelt.query("separation", **options)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("effect", [0, 1.5])
def test_the_intervals_cover(effect, tmp_path):
    """There are 400 studies of 200 documents, in which two documents share an author's offset."""
    rng, number = np.random.default_rng(0), np.arange(80_000)
    label = rng.integers(2, size=40_000)[number // 2]
    noise = (rng.normal(size=80_000) + rng.normal(size=40_000)[number // 2]) / np.sqrt(2)
    columns = {"x": effect * label + noise - 9, "label": label, "author": number // 2}
    wh = write(tmp_path, "a", pl.DataFrame(columns | {"study": number // 200}))
    found = wh.query("separation", by="study", cluster="author").filter(score="logprob")
    auc, tpr = pl.lit(norm.cdf(effect / np.sqrt(2))), pl.lit(norm.sf(norm.isf(0.05) - effect))
    assert 0.93 <= found.select(auc.is_between("ci_low", "ci_high").mean()).item() <= 0.97
    assert found.select(tpr.is_between("tpr_at_5_ci_low", "tpr_at_5_ci_high").mean()).item() >= 0.9


@torch.no_grad()
def scores_by_hand(text, model, second):
    ids = torch.tensor([0, *tiny.encode(tiny.byte_tokenizer(), text)])
    own, theirs = (one(ids[None, :-1]).logits[0].double() for one in (model, second))
    ln_p, ln_q = own.log_softmax(1), theirs[:, :400].log_softmax(1)
    gold, gold_q = (one.gather(1, ids[1:, None])[:, 0] for one in (ln_p, ln_q))
    mean = (ln_p.exp() * ln_p).sum(1)
    variance = (ln_p.exp() * ln_p**2).sum(1) - mean**2
    lowest = max(1, len(gold) // 5)
    return {
        "logprob": gold.mean(),
        "zlib": gold.mean() / len(zlib.compress(text.encode())),
        "log_rank": (1 + (ln_p > gold[:, None]).sum(1)).log().mean(),
        "entropy": -mean.mean(),
        "min_k_prob": gold.sort().values[:lowest].mean(),
        "min_k": ((gold - mean) / variance.sqrt()).sort().values[:lowest].mean(),
        "fast_detect_gpt": (gold - mean).sum() / variance.sum().sqrt(),
        "reference": gold.mean() - gold_q.mean(),
        "binoculars": gold.mean() / (ln_q.exp() * ln_p).sum(1).mean(),
    }


@pytest.mark.slow
def test_each_score_matches_the_models_own_logits(wh, small, tmp_path):
    second = tiny.save(tmp_path / "second", tiny.make_model(seed=2))
    models = [AutoModelForCausalLM.from_pretrained(folder) for folder in (small, second)]
    texts = ["A", "Déjà vu", *tiny.sentences(3, 6)]
    wh.ingest(small, texts, oracle=second)
    own, oracle = wh.sql("SELECT DISTINCT run, oracle_run FROM pairs").row(0)
    for run, reference, order in [(own, None, 1), (own, oracle, 1), (oracle, own, -1)]:
        found = wh.query("document_scores", runs=run, reference=reference).rows(named=True)
        for text, row in zip(texts, found, strict=True):
            expected = {k: float(v) for k, v in scores_by_hand(text, *models[::order]).items()}
            assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    # Otherwise only the short texts would have a zlib, which would bias its AUC.
    assert wh.query("document_scores", where="pos < 3")["zlib"].is_null().all()
    # A named reference follows the tokens that are picked, as an oracle does.
    by_oracle, by_name = (
        wh.query("document_scores", runs=own, reference=one, where="pos < 3")["reference"].to_list()
        for one in (None, oracle)
    )
    assert by_name == pytest.approx(by_oracle, abs=1e-5)


@pytest.mark.parametrize("percent", [1, 7, 20, 29, 50, 100])
def test_min_k_averages_the_lowest_share_whatever_the_length_and_the_ties(tmp_path, percent):
    rng, lengths = np.random.default_rng(0), np.array([*range(1, 40), 100, 200])
    logprob = -rng.integers(1, 30, lengths.sum()) / 4
    columns = {"gold_logprob": logprob, "token_id": 1, "entropy": 1.0, "varentropy": 4.0}
    write_run(tmp_path, "a", lengths, columns)
    texts = np.split(logprob, lengths.cumsum()[:-1])
    lowest = np.array([np.sort(g)[: max(1, len(g) * percent // 100)].mean() for g in texts])
    found = tailwh.connect(tmp_path).query("document_scores", k=percent / 100)
    assert found["min_k_prob"].to_numpy() == pytest.approx(lowest)
    assert found["min_k"].to_numpy() == pytest.approx((lowest + 1) / 2)


@pytest.mark.slow
def test_the_classes_may_be_right_and_wrong_samples(wh, small, tmp_path):
    (run,) = wh.generate(small, prompts=tiny.sentences(12, 4), new_tokens=4)
    grades = pl.DataFrame({"run": run, "doc": range(12), "correct": [True, False, False] * 4})
    grades.write_csv(file := tmp_path / "grades.csv")
    scores = wh.query("document_scores", runs=run).with_columns(label=grades["correct"].cast(int))
    found = wh.query("separation", runs=run, label="correct", grades=str(file))
    assert found.filter(score="entropy")["auc"].item() == pytest.approx(area("entropy", -1)(scores))
