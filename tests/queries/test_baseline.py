"""`baseline`: any run's estimates less another's, with a paired interval."""

import numpy as np
import polars as pl
import pytest
from simulator import write_run
from untidy import Study

from tailwh import TailwhError
from tailwh.report import charts
from tailwh.warehouse.sql import analyses, declarations

approx, c = pytest.approx, pl.col
TAKING = {name: a for name, a in analyses.built_in().items() if "baseline" in a.options}
OF_TEXT = [name for name, a in TAKING.items() if a.group != "choices"]  # see test_choice_laws.py
STUDY = Study(seed=1, documents=30, longest=24)


def scored(path, run, logprobs, **facts):
    """`logprobs` has a list for each document."""
    lengths = [len(one) for one in logprobs]
    write_run(path, run, lengths, {"gold_logprob": np.concatenate(logprobs)}, **facts)


def loss_of(frame):
    return frame.select("loss", "se", "ci_low", "ci_high")


def test_it_equals_a_jackknife_over_the_documents_that_both_have(wh, folder):
    rng = np.random.default_rng(0)
    own = [-rng.exponential(rng.uniform(1, 5), n) for n in rng.integers(5, 40, 50)]
    theirs = [one - rng.exponential(0.1, len(one)) for one in own[:30]]
    scored(folder, "own", own)
    scored(folder, "theirs", theirs)

    def difference(docs):
        return np.concatenate([theirs[d] - own[d] for d in docs]).mean()

    others = [difference([d for d in range(30) if d != left]) for left in range(30)]
    se, whole = np.sqrt(29 * np.var(others)), difference(range(30))
    found = wh.query("summary", runs="own", baseline="theirs")
    assert found.select("run", "baseline").rows() == [("own", "theirs")]
    assert found["tokens"][0] == sum(map(len, theirs))
    expected = whole, se, whole - 2.04523 * se, whole + 2.04523 * se
    assert loss_of(found).row(0) == approx(expected, rel=1e-4)


@pytest.mark.parametrize("planted", [0, 0.05])
def test_intervals_cover_the_true_difference(planted, wh, folder):
    """Documents differ far more than the runs do, so only a paired interval finds the effect."""
    rng, studies, each = np.random.default_rng(1), 1000, 25
    shared = rng.uniform(2, 8, studies * each)
    meta = [{"study": n // each} for n in range(studies * each)]
    for run, shift in (("own", planted), ("theirs", 0)):
        losses = (shared + shift + rng.normal(0, 0.03, len(shared)))[:, None]
        scored(folder, run, -losses - rng.normal(0, 0.02, (len(shared), 2)), meta=meta)
    found = wh.query("summary", runs="own", baseline="theirs", by="study")
    assert len(found) == studies
    assert 0.93 <= ((found["ci_low"] < planted) & (planted < found["ci_high"])).mean() <= 0.97
    assert (found["ci_low"] > 0).mean() == approx(1 if planted else 0.025, abs=0.015)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return STUDY.write(tmp_path_factory.mktemp("baseline"), copies=2)


@pytest.mark.parametrize("name", OF_TEXT)
@pytest.mark.long
def test_every_estimate_becomes_the_difference_and_a_run_less_itself_is_0(name, study):
    header, alone = TAKING[name].header, study.query(name)
    baseline = alone["run"][-1]
    found = study.query(name, baseline=baseline)
    assert found.columns == [*alone.columns, "baseline"]
    found = found.filter(~c("warning").fill_null("").str.contains("no such rows"))
    changed = declarations.subtracted(header)
    itself = found.filter(run=baseline).select(changed).to_numpy().astype(float)
    assert np.nanmax(np.abs(itself)) == 0

    keys = ["subset", *(key for key in declarations.listed(header, "Row keys") if key in alone)]
    keys += [key for key in ("bin_low", "doc") if key in alone and key not in keys]
    both = alone.join(alone.filter(run=baseline), on=keys, nulls_equal=True, suffix="_base")
    both = both.join(found, on=["run", *keys], nulls_equal=True, suffix="_found")
    # by_token also compares tokens that are not among the baseline's own costliest.
    assert len(both) >= len(found) * (0.9 if name == "by_token" else 1) > 0
    for column in changed:
        error = both.select((c(column) - c(f"{column}_base") - c(f"{column}_found")).abs().max())
        assert (error.item() or 0) < 1e-5, column
    if "verdict" in found:
        assert found["verdict"].null_count() == len(found)


def test_runs_with_nothing_in_common_get_no_figure(wh, folder):
    scored(folder, "own", [[-1.0], [-2.0], [-4.0]])
    scored(folder, "theirs", [[-1.0], [-3.0], [-2.0]], corpus_id="other", texts=["x", "y", "z"])
    found = wh.query("summary", runs="own", baseline="theirs")
    assert found.select("run", "loss").rows() == [("own", None)]
    assert "the baseline has no such rows" in found["warning"][0]
    with pytest.raises(TailwhError, match="theirs"):
        wh.query("summary", baseline="their")
    with pytest.raises(TailwhError, match="takes no baseline"):
        wh.query("worst_positions", baseline="theirs")


@pytest.mark.slow
def test_tables_and_pictures_say_what_was_subtracted(study):
    assert "baseline" in study.table("gold_vs_expected", "latex", runs="a", baseline="bb")
    frame = study.query("binned_gold_vs_expected", runs="a", baseline="bb")
    axes = study.plot("binned_gold_vs_expected", runs="a", baseline="bb").axes[0]
    assert "difference from bb" in axes.get_ylabel().replace("\n", " ")
    drawn = np.concatenate([line.get_ydata() for line in axes.lines])
    assert all(np.isclose(drawn, gap).any() for gap in frame.drop_nulls("se")["gap"])
    for name, analysis in TAKING.items():
        assert bool(analysis.charts) == bool(charts.less_baseline(analysis, "")), name


@pytest.mark.slow
def test_a_picture_groups_by_run_or_by_subset(study):
    def names(**look):
        axes = study.plot("summary", runs=["a", "bb"], by="group", **look).axes[0]
        return [label.get_text() for label in axes.get_yticklabels()]

    assert names() == ["a: x", "a: y", "bb: x", "bb: y"]
    assert names(group="subset") == ["x: a", "x: bb", "y: a", "y: bb"]
    for group, titles in (("subset", ["x", "y"]), ("run", ["a", "bb"])):
        figure = study.plot("confidence", runs=["a", "bb"], by="group", group=group)
        assert [axes.get_title() for axes in figure.axes] == titles


def test_the_baseline_follows_the_runs_own_tokens_in_any_order(wh, folder):
    """The run lacks each text's first token, and the baseline has the texts in reverse."""
    rng, texts = np.random.default_rng(0), [f"text {n}" for n in range(25)]
    own, theirs, entropy = -rng.exponential(3, (3, 25, 6))
    own[:, 0] = np.nan
    given = {"gold_logprob": pl.Series(own.ravel(), nan_to_null=True).to_arrow()}
    write_run(folder, "own", [6] * 25, given | {"entropy": -entropy.ravel()}, texts=texts)
    given = {"gold_logprob": theirs[::-1].ravel(), "entropy": 9.0, "context": 1}
    write_run(folder, "theirs", [6] * 25, given, texts=texts[::-1])
    lead = theirs - own

    def found(name="summary", **asked):
        return wh.query(name, runs="own", baseline="theirs", **asked)["loss"].to_list()

    assert found() == approx([np.nanmean(lead)], rel=1e-4)
    assert found(where="entropy > 3") == approx([np.nanmean(lead[entropy < -3])], rel=1e-4)
    bands = [lead[:, 1].mean(), lead[:, 2:4].mean(), lead[:, 4:].mean()]
    assert found(by="context") == approx(bands, rel=1e-4)
    assert found("by_document") == approx(np.nanmean(lead, 1), abs=1e-5)

    given = {"gold_logprob": -1.0}
    write_run(folder, "other", [3] * 25, given, texts=texts, tokenizer_id="other")
    assert wh.query("summary", runs="other", baseline="theirs", where="doc < 5")["loss"][
        0
    ] == approx(1 + theirs[:5].mean(), rel=1e-4)
    with pytest.raises(TailwhError, match="other tokens than the baseline"):
        wh.query("summary", runs="other", baseline="theirs", by="context")


def test_equally_many_rows_are_not_taken_for_the_same_rows(wh, folder):
    """Document 0 differs in one id, document 1 in a missing score, and 2 in its positions."""
    own, theirs = -np.random.default_rng(0).exponential(3, (2, 6, 4))
    ids, pos = np.full((6, 4), 7), np.tile(np.arange(4), (6, 1))
    given = {"gold_logprob": own.ravel(), "token_id": ids.ravel(), "pos": pos.ravel()}
    write_run(folder, "own", [4] * 6, given)
    ids[0, 2], theirs[1, 1], pos[2, 3] = 8, np.nan, 9
    given["gold_logprob"] = pl.Series(theirs.ravel(), nan_to_null=True).to_arrow()
    write_run(folder, "theirs", [4] * 6, given)
    lead = theirs - own
    lead[0, 2] = lead[2, 3] = np.nan
    found = wh.query("summary", runs="own", baseline="theirs")
    assert found.select("tokens", "loss").row(0) == approx((21, np.nanmean(lead)), rel=1e-4)


@pytest.mark.slow
def test_samplers_are_compared_on_as_many_samples_and_tokens(wh, folder):
    """Both draw the same samples, so only their number and length could make them differ."""
    everything = STUDY.doc >= 0
    STUDY.generate(folder, "two", STUDY.noisy(1), "pure", everything, 2, new_tokens=24)
    STUDY.generate(folder, "four", STUDY.noisy(1), "pure", everything, 4, new_tokens=24)
    row = wh.query("sample_diversity", runs="two", baseline="four").row(0, named=True)
    assert (row["distinct_samples"], row["distinct_samples_se"]) == (0, None)
    row = wh.query("answers", runs="four", baseline="two").row(0, named=True)
    assert (row["k"], row["pass_at_k"]) == (2, 0)
    found = wh.query("by_document", runs="two", baseline="four")
    assert found["loss"].to_list() == [0] * 60

    scored(folder, "short", [[-1.0] * 2] * 4, prompts_id="p", new_tokens=2, texts=[*"abcd"])
    scored(folder, "long", [[-1.0, -1.0, -9.0]] * 4, prompts_id="p", new_tokens=3, texts=[*"efgh"])
    row = wh.query("summary", runs="long", baseline="short").row(0, named=True)
    assert (row["loss"], row["tokens"]) == (0, 8)
    assert "--new-tokens" in row["warning"]
