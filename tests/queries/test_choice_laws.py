"""The laws of test_laws.py, for every analysis of choices."""

import numpy as np
import polars as pl
import pytest
from choosing import Table, tokenizer, word
from polars.testing import assert_frame_equal
from scipy.special import softmax

import tailwh
from tailwh.report import charts
from tailwh.warehouse.sql import analyses, declarations

pytestmark = pytest.mark.slow

c = pl.col
ALL = {name: one for name, one in analyses.built_in().items() if one.group == "choices"}
ESTIMATING = [name for name, one in ALL.items() if "baseline" in one.options]
WIDTH, STUDIES, EACH = 400, 100, 30
TRUTH = np.random.default_rng(0).normal(0, 2, (WIDTH, WIDTH))
MODELS = {"a": Table(TRUTH), "b": Table(TRUTH + np.random.default_rng(1).normal(size=TRUTH.shape))}
FEW = {"valid_answers": {"rule": "min_p", "threshold": [0.02, 0.1]}}


def records(count):
    """The right answer is drawn from the truth, so the model `a` is calibrated."""
    rng, found = np.random.default_rng(2), []
    for number, prompt in enumerate(rng.integers(3, WIDTH, count)):
        choices = rng.choice(3 + np.argsort(-TRUTH[prompt, 3:])[:12], 4, replace=False)
        answer = int(rng.choice(4, p=softmax(TRUTH[prompt, choices])))
        own = {"group": "xy"[number % 2], "study": number // EACH, "right": answer}
        found.append(own | {"prompt": word(prompt), "c": list(map(word, choices))})
    return found


def scored(path, given, models="ab"):
    wh = tailwh.connect(path)
    for name in models:
        options = {"tokenizer": tokenizer(WIDTH), "prompt_field": "prompt", "choices_field": "c"}
        wh.ingest(MODELS[name], given, name=f"{name} set", **options)
        wh.ingest(MODELS[name], given, name=f"{name} quiz", answer_field="right", **options)
    return wh


@pytest.fixture(scope="module")
def tidy(tmp_path_factory):
    return scored(tmp_path_factory.mktemp("tidy"), records(60))


@pytest.fixture(scope="module")
def evens(tmp_path_factory):
    """Half of the records, beside a run of plain text."""
    wh = scored(tmp_path_factory.mktemp("evens"), records(60)[::2])
    wh.ingest(MODELS["a"], [f"{word(3)} {word(4)}"] * 3, tokenizer=tokenizer(WIDTH), name="x")
    return wh


def asked(wh, name, model="*", **parameters):
    kind = "quiz" if "answers" in ALL[name].required_views else "set"
    return wh.query(name, runs=f"{model} {kind}", **FEW.get(name, {}), **parameters)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.long
def test_a_subset_is_as_if_the_other_records_were_not_there(name, tidy, evens):
    alone = asked(evens, name).drop("doc", "prompt_id", "subset", strict=False)
    subsets = [asked(tidy, name, where="meta ->> 'group' = 'x'")]
    if "by" in ALL[name].options:
        subsets.append(asked(tidy, name, by="group").filter(subset="x"))
    assert len(alone)
    for subset in subsets:
        assert_frame_equal(subset.select(alone.columns), alone, abs_tol=1e-6)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.long
def test_the_shown_sql_gives_the_same_rows_and_other_runs_change_none(name, evens, tmp_path):
    (file := tmp_path / "mine.sql").write_text(ALL[name].source, "utf-8")
    everything, own = evens.query(file, **FEW.get(name, {})), asked(evens, name, "a")
    assert_frame_equal(everything.filter(run=own["run"][0]), own, abs_tol=1e-9)
    assert "x" not in everything["run"]


@pytest.mark.parametrize("name", ESTIMATING)
@pytest.mark.long
def test_a_baseline_is_subtracted_and_a_run_less_itself_is_0(name, tidy):
    ours, theirs = (asked(tidy, name, model) for model in "ab")
    found = asked(tidy, name, baseline=theirs["run"][0])
    changed = declarations.subtracted(ALL[name].header)
    assert np.nanmax(np.abs(found.filter(run=theirs["run"][0]).select(changed).to_numpy())) == 0
    keys = [key for key in ("subset", "rule", "threshold", "bin_low") if key in ours]
    both = ours.join(theirs, on=keys, nulls_equal=True, suffix="_base")
    both = both.join(found, on=["run", *keys], nulls_equal=True, suffix="_found")
    assert len(both) == len(ours)
    for column in changed:
        error = both.select((c(column) - c(f"{column}_base") - c(f"{column}_found")).abs().max())
        assert (error.item() or 0) < 1e-6, column


def estimates(name):
    return [one for one in declarations.output_columns(ALL[name].header) if one.prefix is not None]


@pytest.mark.parametrize("name", ESTIMATING)
@pytest.mark.long
def test_little_data_gives_no_nan_and_no_impossible_interval(name, tidy):
    for where in ("doc < 4", "doc < 16"):
        frame = asked(tidy, name, where=where)
        assert len(frame)
        assert all(column.is_finite().all() for column in frame.select(pl.selectors.float()))
        for value, _, low, high in (estimate.names for estimate in estimates(name)):
            least = {"gap": -1, "gain": -1, "valid_diversity": 1}.get(value, 0)
            assert frame.select(c(value).is_between(low, high).all()).item(), value
            assert (frame[low] >= least).all(), value


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return scored(tmp_path_factory.mktemp("many"), records(STUDIES * EACH), "a")


@pytest.mark.parametrize("name", ESTIMATING)
@pytest.mark.long
def test_intervals_cover_and_a_calibrated_model_has_no_gap(name, many):
    wide = {"bins": 2} if name == "choice_calibration" else {}
    studies, whole = (asked(many, name, by=by, **wide) for by in ("study", None))
    keys = [key for key in ("run", "rule", "threshold", "bin_low") if key in whole]
    both, hits = studies.join(whole, on=keys, suffix="_all"), []
    for value, _, low, high in (estimate.names for estimate in estimates(name)):
        truth = pl.lit(0) if value == "gap" else c(f"{value}_all")
        hits += both.drop_nulls(low).select(truth.is_between(low, high)).to_series().to_list()
    assert len(hits) >= 2 * STUDIES
    assert 0.91 <= np.mean(hits) <= 0.98


@pytest.mark.parametrize("name", [name for name, one in ALL.items() if one.charts])
def test_a_picture_shows_the_rows(name, tidy):
    frame, y = asked(tidy, name, "a"), charts.panels(ALL[name])[0].y.split()[0]
    figure = tidy.plot(name, runs=frame["run"][0], **FEW.get(name, {}))
    drawn = np.concatenate([line.get_xydata().ravel() for line in figure.axes[0].lines])
    assert np.isclose(drawn, frame.drop_nulls("se")[y][0]).any()
