"""Each analysis on given rows, against numpy or figures worked by hand."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from estimates import GAP, ONE_MODEL, PAIRED, commonest, interval, jackknife, mean, pooled_kurtosis
from polars.testing import assert_frame_equal
from scipy import stats
from simulator import World, reduce_tokens, write_run
from support import contents

import tailwh
from tailwh.warehouse.sql import analyses

approx, c = pytest.approx, pl.col


def described(world):
    """The labels and ids that some analyses need."""
    texts = np.split(world.gold, np.cumsum(world.lengths)[:-1])
    meta = [{"label": doc % 3 == 0} for doc in range(len(texts))]
    return {"meta": meta, "ids": [[0, *text.tolist()] for text in texts]}


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A noisy and a heated model against the truth, on 24 documents of unequal length."""
    path, world = tmp_path_factory.mktemp("given"), World(24, 150, seed=5)
    world.lengths = [40, 260] * 12
    world.write(path, "truth", world.truth)
    noisy = world.truth + 1.2 * world.noise(world.truth.shape)
    world.write(path, "a", noisy, "truth", **described(world))
    world.write(path, "b", world.heated(1.3), "truth", **described(world))
    return tailwh.connect(path)


@pytest.mark.parametrize("case", ONE_MODEL + PAIRED, ids=lambda case: f"{case[0]}-{case[2]}")
def test_estimates_and_intervals_match_a_plain_jackknife(case, given):
    name, which, estimate, prefix, rows, statistic = case
    frame = contents(given, "pairs" if case in PAIRED else "tokens", "run = 'a'").filter(rows)
    (row,) = given.query(name, runs="a").filter(run="a", **which).rows(named=True)
    assert row["tokens"] == len(frame)
    assert interval(row, estimate, prefix) == jackknife(frame, statistic)


def test_the_kurtosis_has_no_interval(given):
    row = given.query("kurtosis", runs="a").filter(moment="kurtosis").row(0, named=True)
    expected = pooled_kurtosis(contents(given, "tokens", "run = 'a'"))
    assert interval(row, "gap") == [approx(expected), None, None, None]


def test_differences_between_runs_are_paired(given):
    a, b = (contents(given, "pairs", f"run = '{run}'") for run in "ab")
    both = a.join(b, on=["doc", "pos"], suffix="_b")
    row = given.query("compare_models", runs=["b", "a"]).filter(metric="entropy").row(0, named=True)
    assert (row["run_a"], row["warning"]) == ("b", None)
    assert interval(row, "diff") == jackknife(both, mean(c("entropy") - c("entropy_b")))
    row = given.query("safe_zone", c=4).filter(run="b").row(0, named=True)
    assert row["versus"] == "a"
    assert interval(row, "growth", "growth_") == jackknife(
        both, mean(c("safe_mass_c4_b") - c("safe_mass_c4"))
    )


def test_the_lists_of_cases(given):
    frame = contents(given, "tokens", "run = 'a'")
    worst = frame.sort(c("top1_mass") - c("gold_prob"), descending=True)[:3].select("doc", "pos")
    assert given.query("confident_errors", runs="a", top=3).select("doc", "pos").equals(worst)
    token, row = commonest(frame), given.query("by_token", runs="a").row(0, named=True)
    assert (row["token_id"], row["model_count"]) == (token, (frame["sample_id"] == token).sum())
    assert row["gap_contribution"] == approx(mean(GAP * (c("token_id") == token))(frame))
    by_document = frame.group_by("doc").agg(GAP.mean()).sort("doc")["gold_prob"]
    assert given.query("by_document", runs="a")["gap"].to_list() == approx(by_document.to_list())
    percentiles = given.query("divergence", runs="a").select("median", "p90", "p99").row(0)
    assert percentiles == approx(
        np.quantile(contents(given, "pairs", "run = 'a'")["kl"], [0.5, 0.9, 0.99])
    )


def test_equal_count_bins(given):
    bins = given.query("binned_gold_vs_expected", runs="a", bins=8, equal_count=True)
    assert bins["tokens"].to_list() == [450] * 8
    assert [*bins["bin_low"], 1] == [0, *bins["bin_high"]]
    assert bins["expected_prob"].is_between(bins["bin_low"], bins["bin_high"]).all()


@pytest.mark.slow
@pytest.mark.catalog
def test_every_macro_gives_the_same_rows_in_the_catalog(given):
    catalog = Path(given._service.store.root, "tailwh.duckdb")
    results = {name: given.query(name, runs=["a", "b"]) for name in analyses.built_in()}
    with duckdb.connect(catalog) as shell:
        for name, ours in results.items():
            theirs = shell.sql(f"FROM {name}(runs := ['a', 'b'])").pl()
            assert_frame_equal(ours, theirs)


def test_one_distribution_by_hand(wh, folder):
    logits = np.log(np.tile([0.5, 0.25, 0.125, 0.125], (2, 1)))
    write_run(folder, "r", [2], reduce_tokens(logits, np.array([0, 1]), np.array([0.1, 0.99])))
    hill = [(0.5**0.5 + 0.5 + 2 * 0.125**0.5) ** 2, 2**1.75, 32 / 11, (37 / 256) ** -0.5, 2]
    assert wh.query("hill_numbers")["diversity"].to_list() == approx(hill)
    bit = np.log(2)
    distances = [(3 / 32) ** 0.5, bit / 4, bit / 4, 0.25, (11 / 32) ** 0.5, bit, 0.5]
    assert wh.query("distances")["distance"].to_list() == approx(distances, rel=1e-5)
    row = wh.query("binned_gold_vs_expected").row(0, named=True)
    figures = [row[name] for name in ("bin_low", "gap", "gap_min", "gap_max", "control_gap")]
    assert figures == approx([0.3, 1 / 32, -11 / 32, (11 / 32) ** 0.5 - 11 / 32, -1 / 32], rel=1e-5)
    assert row["ci_low"] is None
    assert wh.query("gold_vs_expected").select("se_token", "verdict").row(0) == (
        approx(0.125),
        "no interval",
    )
    assert wh.query("true_diversity")["max_diversity"].to_list() == approx(
        [2**1.5, 2.4, 37 / 256 / (5 / 32) ** 1.5]
    )
    assert wh.query("uniform_mixing").select("mixing", "ceiling_min").row(0) == approx(
        (0.25, 0.5), rel=1e-5
    )


@pytest.mark.slow
def test_certainty_and_impossibility_break_no_analysis(wh, folder):
    world = World(25, 4, width=3)
    logits = np.tile([0, -np.inf, -np.inf], (100, 1))
    world.write(folder, "truth", world.truth, **described(world))
    world.write(folder, "certain", logits, "truth", **described(world))
    for name in analyses.built_in():
        wh.query(name)
    assert wh.query("binned_gold_vs_expected", runs="certain").select(
        "bin_high", "tokens"
    ).rows() == [(1, 100)]
    assert wh.query("summary", runs="certain").select("loss", "se").row(0) == (np.inf, None)
    assert wh.query("tail_calibration", runs="certain")["prob_low"].to_list() == [0.1, 0]


def test_a_confident_bin_without_a_miss_is_not_falsely_tight(wh, folder):
    logits = np.log(np.tile([0.97, 0.03], (40, 1)))
    write_run(folder, "r", [2] * 20, reduce_tokens(logits, np.zeros(40, int), np.zeros(40)))
    for name in ("binned_gold_vs_expected", "confidence"):
        row = wh.query(name).row(0, named=True)
        assert row["ci_low"] < 0 < row["ci_high"]


def test_under_ten_events_a_slice_has_no_interval(wh, folder):
    write_run(
        folder,
        "r",
        [1] * 30,
        {"gold_logprob": [-3.0] * 9 + [-5.0] * 10 + [-1.0] * 11, "sample_logprob": -1.0},
    )
    slices = wh.query("tail_calibration").select("gold_count", "model_count", c("se").is_null())
    assert slices.rows() == [(11, 30, False), (9, 0, True), (10, 0, False)]


def test_few_documents_are_cut_into_blocks_and_the_result_says_so(wh, folder, capsys):
    write_run(folder, "r", [3000, 700], {"gold_logprob": -np.random.default_rng(0).random(3700)})
    frame = contents(wh, "tokens").with_columns(block=c("doc") * 100 + c("pos") // 512)
    row = wh.query("summary").row(0, named=True)
    assert interval(row, "loss") == jackknife(frame, mean(-c("gold_logprob")), "block")
    assert (row["in_blocks"], row["documents"]) == (True, 2)
    assert "those documents only" in capsys.readouterr().err


def test_students_t(given):
    quantiles = given.sql("SELECT _student(range) AS t FROM range(1, 200)")["t"].to_list()
    assert quantiles == approx(stats.t.ppf(0.975, range(1, 200)), rel=2e-6)


@pytest.mark.parametrize("field", ["meta.set", "a.b", "meta.a.b", "it's/~"])
@pytest.mark.slow
def test_splitting_by_a_field(field, wh, folder):
    meta = [{"meta": {"set": v}, "a": {"b": v}, "it's/~": v} for v in ["x"] * 20 + [7]] + [{}]
    write_run(
        folder, "r", [2] * 22, {"gold_logprob": [-1.0] * 40 + [-2.0, -4.0, -5.0, -5.0]}, meta=meta
    )
    rows = wh.query("summary", by=field).select("subset", "documents", "loss", "in_blocks").rows()
    assert rows == [("7", 1, 3, True), ("x", 20, 1, False), (None, 1, 5, True)]
