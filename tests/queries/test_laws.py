"""What must hold for every analysis in queries/, so that a new one is covered unasked."""

import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from untidy import Study

import tailwh
from tailwh.report import charts
from tailwh.warehouse.sql import analyses
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import LocalStore

pytestmark = pytest.mark.slow

c = pl.col
# Choices need runs of their own kind, so test_choice_laws.py holds those analyses to these laws.
ALL = {name: one for name, one in analyses.built_in().items() if one.group != "choices"}
ESTIMATING = [name for name, analysis in ALL.items() if "by" in analysis.options]
NAMING = ["run", "oracle_run", "run_a", "run_b", "versus", "judge_run"]
STUDY = Study(seed=1, documents=46, longest=24)


@cache
def asked(warehouse, name, **parameters):
    return warehouse.query(name, **parameters)


def assert_same(ours, theirs, *ignoring):
    assert len(theirs)
    frames = [frame.drop(ignoring, strict=False) for frame in (ours, theirs)]
    order = [n for n, kind in frames[0].schema.items() if kind in (pl.String, pl.Int64, pl.Int32)]
    assert_frame_equal(*(frame.sort(order, maintain_order=True) for frame in frames), abs_tol=1e-6)


def about(frame, pattern):
    """The rows that name no other runs."""
    names = [c(name).is_null() | c(name).str.contains(pattern) for name in NAMING if name in frame]
    return frame.filter(*names)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return lambda study, **options: study.write(tmp_path_factory.mktemp("laws"), **options)


@pytest.fixture(scope="module")
def tidy(made):
    return made(STUDY)


@pytest.fixture(scope="module")
def untidy(made):
    """The same, among pilots, an edited copy of the model, and runs on another corpus."""
    warehouse, elsewhere = made(STUDY), Study(seed=2, documents=7, longest=700)
    path, everything = warehouse._service.store.root, np.ones(len(elsewhere.doc), bool)
    elsewhere.score(path, "x truth", elsewhere.world.truth, everything, tokenizer_id="other")
    elsewhere.score(path, "x a", elsewhere.noisy(1), everything, "x truth", tokenizer_id="other")
    elsewhere.score(path, "x pilot", elsewhere.noisy(2), elsewhere.doc + elsewhere.pos < 3)
    edited = {"variations": {"edits_id": "hook"}}
    for sampler in ("pure", "temperature=0.7", "temperature=0.9", "top_p=0.9", "oracle_mass=0.001"):
        elsewhere.generate(path, f"x {sampler}", elsewhere.noisy(1), sampler, elsewhere.doc < 2, 3)
        STUDY.generate(
            path, f"x edited {sampler}", STUDY.noisy(3), sampler, STUDY.doc >= 0, **edited
        )
    for sampler in ("pure", "temperature=0.85"):
        STUDY.generate(path, f"x pilot {sampler}", STUDY.noisy(1), sampler, STUDY.doc < 3, seed=5)
    return warehouse


@pytest.mark.parametrize("name", ALL)
def test_other_runs_change_no_row(name, tidy, untidy):
    assert_same(about(asked(untidy, name), "^[^x]"), asked(tidy, name))


@pytest.mark.parametrize("name", ["summary", "divergence", "generation_quality"])
def test_large_runs_give_the_same_rows_from_scans_of_their_own(name, untidy, monkeypatch):
    shared = asked(untidy, name)
    monkeypatch.setattr("tailwh.warehouse.sql.scans._ROWS_FOR_OWN_SCAN", 1000)
    assert_same(untidy.query(name), shared)


@pytest.fixture(scope="module")
def partners(tmp_path_factory):
    """A run that stops within a document, with partners that are as short, longer and whole."""
    rows, warehouses = np.arange(len(STUDY.doc)), []
    short = rows < np.flatnonzero(STUDY.doc == 11)[3]
    for kept in (short, STUDY.doc < 15, rows >= 0):
        path = tmp_path_factory.mktemp("partners")
        STUDY.score(path, "x truth", STUDY.world.truth, kept)
        STUDY.score(path, "x worse", STUDY.noisy(2), kept, "x truth")
        STUDY.score(path, "a", STUDY.noisy(1), short, "x truth", spectra=True)
        Inventory(LocalStore(str(path))).runs["a"].ledger.set_limit(int(short.sum()))
        STUDY.score(path, "a alone", STUDY.noisy(1.5), short)
        for sampler in ("pure", "temperature=0.8", "temperature=0.6"):
            STUDY.generate(path, f"x {sampler}", STUDY.noisy(1), sampler, kept | (STUDY.doc < 12))
        for sampler in ("top_p=0.9", "oracle_mass=0.001"):
            STUDY.generate(path, f"a {sampler}", STUDY.noisy(1), sampler, STUDY.doc < 12)
        STUDY.generate(path, "a hot", STUDY.noisy(2), "pure", STUDY.doc < 12, model_revision="hot")
        warehouses.append(tailwh.connect(path))
    return warehouses


@pytest.mark.parametrize("name", sorted(ALL.keys() - {"compare_runs"}))
@pytest.mark.long
def test_a_longer_partner_changes_no_row(name, partners):
    results = [asked(warehouse, name) for warehouse in partners]
    first = "run" if "run" in results[0] else "run_a"
    short, *longer = (frame.filter(c(first).str.starts_with("a")) for frame in results)
    for frame in longer:
        assert_same(frame, short)


@pytest.fixture(scope="module")
def copied(made):
    """Samples on many prompts and on few: once, and four times each."""
    warehouses = made(STUDY), made(STUDY, copies=4)
    for warehouse, copies in zip(warehouses, (1, 4), strict=True):
        path, few = warehouse._service.store.root, STUDY.doc < 6
        STUDY.generate(path, "few", STUDY.noisy(2), "pure", few, copies, model_revision="few")
    return warehouses


def intervals(frame):
    """Each estimate's column, with the prefix of its interval's columns."""
    for name in frame.columns:
        if name == "se" or name.endswith("_se"):
            yield frame.columns[frame.columns.index(name) - 1], name.removesuffix("se")


def keys(frame):
    """The columns that say what a row is about."""
    named = [
        *NAMING,
        "subset",
        "metric",
        "moment",
        "reference",
        "hill_order",
        "rule",
        "rank",
        "doc",
    ]
    named += ["hypothesis", "arm", "token_id", "threshold"]
    named += ["score", "fpr", "answered", "decoding", "draft_length"]
    edges = [name for name in frame.columns if name.endswith("_low") and "ci_" not in name]
    return [name for name in frame.columns if name in (*named, *edges)]


@pytest.mark.parametrize("name", [name for name in ESTIMATING if name != "by_document"])
@pytest.mark.long
def test_copies_of_a_sample_narrow_no_interval(name, copied):
    once, often = (asked(warehouse, name) for warehouse in copied)
    on = [key for key in keys(once) if (name, key) != ("compare_samplers", "threshold")]
    both = once.join(often, on=on, nulls_equal=True)
    assert len(both) > 0.7 * len(once)
    for estimate, prefix in intervals(once):
        alike = both.filter((c(estimate) - c(f"{estimate}_right")).abs() < 1e-6)
        assert alike.filter(c(f"{prefix}se_right") < 0.999 * c(f"{prefix}se")).is_empty(), estimate


@pytest.fixture(scope="module")
def evens(made):
    return made(STUDY, kept=STUDY.doc % 2 == 0)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.long
def test_a_subset_is_as_if_the_other_rows_were_not_there(name, tidy, evens):
    alone = asked(evens, name)
    assert_same(asked(tidy, name, where="meta ->> 'group' = 'x'"), alone)
    if name in ESTIMATING:
        assert_same(asked(tidy, name, by="group").filter(subset="x"), alone, "subset", "setup")


@pytest.fixture(scope="module")
def openings(made):
    return made(STUDY, kept=(STUDY.pos < 8) & (STUDY.doc < 15))


# These read the tokens around those that are picked.
AROUND = {"after_tail_tokens", "disagreements", "hypotheses", "minimal_pairs", "training_data"}


@pytest.mark.parametrize("name", sorted(ALL.keys() - AROUND))
@pytest.mark.long
def test_so_is_a_subset_of_each_documents_tokens(name, tidy, openings):
    picked = asked(tidy, name, where="context <= 8 AND doc < 15")
    # The simulated documents keep their whole text.
    words = ["diversity", "se", "ci_low", "ci_high", "^rep.*$"]
    ignoring = {"repetition": words, "generation_quality": words[:1]}.get(name, [])
    assert_same(picked, asked(openings, name), *ignoring)


SHARES = r"(accuracy|prob|mass_beyond|gold_cut|diversity$|rep\d|tail_share|crossover.*|order_kept"
SHARES += r"|.*_mass|mistake_share|impossible_share|cosine)"


def range_of(name, estimate, row):
    metric = row.get("metric") if estimate in ("estimate", "mean", "distance") else estimate
    if name in ("hill_numbers", "true_diversity") or metric == "perplexity":
        return 1, np.inf
    if re.fullmatch(SHARES, metric or "") or metric in ("tv", "top1_agreement", "euclidean"):
        return -(metric == "cosine"), 1
    if re.fullmatch(r"(.*loss|.*entropy|bits_per_byte|kl.*|.*temperature|scale)", metric or ""):
        return 0, np.inf
    is_of_shares = (
        estimate.endswith("gap") and name != "kurtosis" and row.get("metric") != "entropy"
    )
    return (-1, 1) if is_of_shares else (-np.inf, np.inf)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.long
def test_little_data_gives_no_nan_and_no_impossible_interval(name, untidy):
    frames = [asked(untidy, name)]
    if name in ESTIMATING:
        of_documents = ALL[name].group == "detection" or "of_documents" in ALL[name].source
        by = "group" if of_documents else "token_class,context"
        frames.append(asked(untidy, name, by=by, where="doc < 4 AND pos < 12"))
    for frame in frames:
        assert len(frame)
        for column in frame.select(pl.selectors.float()):
            assert column.is_finite().all(), column.name
        for estimate, prefix in intervals(frame):
            for row in frame.drop_nulls(f"{prefix}se").rows(named=True):
                low, high = range_of(name, estimate, row)
                ends = row[f"{prefix}ci_low"], row[estimate], row[f"{prefix}ci_high"]
                assert low - 1e-5 <= ends[0] <= ends[1] <= ends[2] <= high + 1e-5, (estimate, row)
                assert ends[0] < ends[2] or ends[1] == 0, (estimate, row)


STUDIES = 120
# Between a truth and itself these have no error at all, so noisy models test their intervals.
COMPARING = {"compare_models", "crossover", "divergence", "diversity_vs_oracle", "kl_by_part"}
COMPARING |= {"minimal_pairs", "mismatch", "mistakes_by_probability", "safe_zone", "smoothing"}
FITTED_THRESHOLDS = {"compare_samplers", "roc_curve", "selective_accuracy"}
# The simulated truth has no zeros, and a prompt has one sample.
CONSTANT = {"impossible_tokens", "sample_diversity"}
# With the model as its own judge, these have a null other than their charts' line.
OWN_NULLS = ("gain_over_temperature", "interventions", "crossover")


def small_studies():
    """Each group of 25 documents is one."""
    return Study(3, 25 * STUDIES, 24, width=40, group=lambda n: n // 25)


@pytest.fixture(scope="module")
def perfect(made):
    return made(small_studies(), noise=0)


def pooled(warehouse, name):
    """The result for each study, and for all together."""
    options = {"runs": "m *" if "steps" in ALL[name].required_views else ("a", "bb", "truth")}
    if name == "hypotheses":
        options = {"runs": ("a", "bb", "m pure", "m oracle*"), "tail": 1e-3}
    if name == "answers":
        options["pattern"] = r"\w\w"
    if name == "compare_samplers":  # its search is slow
        options["where"] = "doc < 750"
    return (asked(warehouse, name, by=by, **options) for by in ("group", None))


def coverage(name, studies, whole, nulls):
    """Whether each interval holds its null, or else the estimate from all studies."""
    varying = ["subset", "threshold"] if name in FITTED_THRESHOLDS else ["subset"]
    on = [key for key in keys(whole) if key not in varying]
    both = studies.join(whole, on=on, nulls_equal=True, suffix="_all")
    hits = []
    for estimate, prefix in intervals(studies):
        truth = c(f"{estimate}_all")
        if estimate in nulls:
            truth = pl.lit(nulls[estimate])
        rows = both.filter(c(f"{prefix}se") > 1e-6)  # under that, only rounding is left
        covered = truth.is_between(c(f"{prefix}ci_low"), c(f"{prefix}ci_high"))
        hits += rows.with_columns(covered=covered)["covered"].drop_nulls().to_list()
    return hits, on


def assert_covers(hits, studies):
    noise = 2 * np.sqrt(0.05 * 0.95 / min(len(hits), 4 * studies["subset"].n_unique()))
    assert 0.93 - noise <= np.mean(hits) <= 0.98 + noise


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    path, study = tmp_path_factory.mktemp("noisy"), small_studies()
    everything = np.ones(len(study.doc), bool)
    study.score(path, "truth", study.world.truth, everything)
    study.score(path, "a", study.noisy(1.5), everything, "truth")
    study.score(path, "bb", study.noisy(1.2), everything, "truth")
    return tailwh.connect(path)


@pytest.mark.parametrize("name", sorted(COMPARING))
@pytest.mark.long
def test_on_noisy_models_the_comparisons_intervals_cover(name, noisy):
    studies, whole = pooled(noisy, name)
    assert_covers(coverage(name, studies, whole, {})[0], studies)


# A row about one document has no repeats, and compare_runs takes its two runs to be independent.
@pytest.mark.parametrize("name", sorted({*ESTIMATING} - {"by_document", "compare_runs"}))
@pytest.mark.long
def test_on_a_perfect_model_intervals_cover_and_verdicts_find_nothing(name, perfect):
    studies, whole = pooled(perfect, name)
    lines = charts.panels(ALL[name]) if name not in OWN_NULLS else []
    nulls = {panel.y: float(panel.null) for panel in lines if panel.null[:1].isdigit()}
    hits, on = coverage(name, studies, whole, nulls)
    if name in COMPARING | CONSTANT:
        assert not hits
    else:
        assert_covers(hits, studies)
    if "verdict" in studies:
        nothing = ["undecided", "no detectable gap", "no interval", "base"]
        for _, rows in studies.group_by(key for key in on if key != "versus"):
            assert 1 - rows["verdict"].is_in(nothing).mean() < 0.11, rows.row(0)
