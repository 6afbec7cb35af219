"""`by` and `cluster`, against a plain jackknife and against warehouses that need neither."""

import re

import duckdb
import numpy as np
import polars as pl
import pytest
from estimates import ONE_MODEL, PAIRED, interval, jackknife, mean
from polars.testing import assert_frame_equal
from simulator import World, reduce_tokens, write_run
from support import ROOT, contents

import tailwh
from tailwh.output.tables import Table
from tailwh.report import plots
from tailwh.warehouse.sql import analyses
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.parts import SCHEMAS

c = pl.col
SLICED = {name: a for name, a in analyses.built_in().items() if "by" in a.options}
# Those that need spectra, samples or choices are split in their own tests.
APART = {"spectra", "steps", "answers"}
ESTIMATING = [name for name, one in SLICED.items() if APART.isdisjoint(one.required_views)]
LENGTH, DOCUMENTS = 60, 88
PIECES = np.array([" the", "re", ",", " 42", "\n"])
# Two neighbours share an author. The first half has a genre, and the second none.
META = [{"author": f"a{n // 2}"} | ({"genre": "x"} if n < 44 else {}) for n in range(DOCUMENTS)]


def store(path, columns, lengths, rows=slice(None), meta=None):
    for (name, oracle), frame in columns.items():
        given = {key: values[rows].to_arrow() for key, values in frame.to_dict().items()}
        if oracle:
            write_run(path, name, lengths, given, oracle_run=oracle, support_floor=1e-5)
        else:
            write_run(path, name, lengths, given, meta=meta, parameters=len(name))
    return tailwh.connect(path)


@pytest.fixture(scope="module")
def columns(tmp_path_factory):
    path, world = tmp_path_factory.mktemp("plain"), World(DOCUMENTS, LENGTH, seed=3)
    world.write(path, "truth", world.truth)
    world.write(path, "a", world.truth + 1.2 * world.noise(world.truth.shape), "truth")
    world.write(path, "b", world.heated(1.3), "truth")
    world.write(path, "c", world.heated(0.7))
    found = {}
    for name, oracle in [*((r, None) for r in ("truth", *"abc")), ("a", "truth"), ("b", "truth")]:
        view = "pairs" if oracle else "tokens"
        frame = contents(tailwh.connect(path), view, f"run = '{name}'")
        frame = frame.select(
            x for x in SCHEMAS[view].names if x in frame and x not in ("doc", "pos")
        )
        if not oracle:
            texts = {"token": PIECES[world.gold % 5], "top1_token": PIECES[frame["top1_id"] % 5]}
            frame = frame.drop("byte_start", "byte_end").with_columns(**texts)
        found[name, oracle] = frame
    return found


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, columns):
    return store(tmp_path_factory.mktemp("labelled"), columns, [LENGTH] * DOCUMENTS, meta=META)


def test_only_lists_of_cases_cannot_be_split():
    lists = {"confident_errors", "disagreements", "document_scores", "word_surprisal"}
    lists |= {"worst_positions", "graded", "choice_scores"}
    lists |= {"document_classes", "training_data"}
    assert set(analyses.built_in()) - set(SLICED) == lists
    assert all("cluster" in analysis.options for analysis in SLICED.values())


def rows_of(warehouse, view, name):
    frame = contents(warehouse, view, f"run = '{name}'")
    token = contents(warehouse, "tokens", f"run = '{name}'")["token"]
    return frame.with_columns(author=c("doc") // 2, token=token)


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_MODEL + PAIRED, ids=lambda case: f"{case[0]}-{case[2]}")
@pytest.mark.long
def test_a_class_clustered_by_author_matches_a_plain_jackknife(case, labelled):
    name, which, estimate, prefix, rows, statistic = case
    frame = rows_of(labelled, "pairs" if case in PAIRED else "tokens", "a")
    frame = frame.filter(rows, token=",")
    result = labelled.query(name, runs="a", by="token_class", cluster="author")
    (row,) = result.filter(subset="punctuation", **which).rows(named=True)
    assert row["tokens"] == len(frame)
    assert interval(row, estimate, prefix) == jackknife(frame, statistic, "author")


@pytest.fixture(scope="module")
def merged(tmp_path_factory, columns):
    """The half without a genre, with each author's documents joined into one."""
    path = tmp_path_factory.mktemp("merged")
    return store(path, columns, [2 * LENGTH] * 22, slice(44 * LENGTH, None))


# These count whole documents, which joining two of them changes.
OF_DOCUMENTS = {"minimal_pairs", "separation", "roc_curve", "selective_accuracy"}
OF_DOCUMENTS |= {"speculative_decoding"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ESTIMATING if name not in OF_DOCUMENTS])
@pytest.mark.long
def test_a_subset_is_as_if_it_were_the_whole_corpus(name, labelled, merged):
    result = labelled.query(name, by="genre", cluster="author")
    assert set(result["subset"]) == {"x", None}
    if name not in ("by_document", "mass_calibration"):  # these use the documents' numbers
        unequal = c("^(documents|document_.*|subset)$")
        ours = result.filter(c("subset").is_null())
        assert_frame_equal(ours.drop(unequal), merged.query(name).drop(unequal), abs_tol=1e-7)


@pytest.mark.slow
def test_comparisons_stay_paired_within_the_first_runs_classes(labelled):
    a, b = (rows_of(labelled, "pairs", name) for name in "ab")
    guess = contents(labelled, "tokens", "run = 'b'")["top1_token"]
    both = b.with_columns(guess=guess).join(a, on=["doc", "pos"], suffix="_a").filter(guess=" 42")
    options = {"runs": ["b", "a"], "by": "predicted_class"}
    compared = labelled.query("compare_models", **options).filter(metric="entropy", subset="number")
    assert interval(compared.row(0, named=True), "diff") == jackknife(
        both, mean(c("entropy_a") - c("entropy"))
    )
    zone = labelled.query("safe_zone", **options).filter(run="b", subset="number")
    assert interval(zone.row(0, named=True), "growth", "growth_") == jackknife(
        both, mean(c("safe_mass") - c("safe_mass_a"))
    )


@pytest.mark.slow
def test_only_the_class_of_the_gold_token_makes_a_perfect_model_look_wrong(wh, folder):
    logits = np.log(np.tile([0.7, 0.3], (3000, 1)))
    rng = np.random.default_rng(0)
    gold = (rng.random(3000) < 0.3).astype(int)
    texts = {"token": np.array([" a", ","])[gold], "top1_token": " a"}
    write_run(folder, "r", [100] * 30, reduce_tokens(logits, gold, rng.random(3000)) | texts)
    picked = wh.query("gold_vs_expected", by="token_class")
    assert picked["gap"].abs().min() > 0.1
    assert set(picked["verdict"]) == {"not testable"}
    assert picked["warning"].str.contains("even a perfect model").all()
    assert wh.query("hypotheses", by="token_class")["verdict"][:3].to_list() == ["not testable"] * 3
    assert wh.query("summary", by="token_class")["warning"].is_null().all()
    fair = wh.query("gold_vs_expected", by="predicted_class")
    assert set(fair.select("verdict", "warning").rows()) == {("no detectable gap", None)}


def test_the_classes(wh, folder):
    start, rest = "word start", "word continuation"
    classes = [
        ("Un", start), ("tie", rest), ("'s", rest), (' "', "punctuation"), ("Été", start),
        (" 19", "number"), ("th", rest), ("\n\n", "whitespace"), ("So", start), (" on", start),
        ("\ufffd", "part of a character"), ("<|im_end|>", "special"), (" end", start),
        ("New", start),
    ]  # fmt: skip
    write_run(folder, "r", [13, 1], {"token": [token for token, _ in classes]})
    sql = """SELECT token, subset FROM sliced('tokens', "by" := 'token_class') ORDER BY doc, pos"""
    assert wh.sql(sql).rows() == classes


def test_turns_and_a_field_of_that_name(wh, folder):
    given = {"gold_logprob": [-1.0, -2.0, -4.0], "turn": [1, 1, 3]}
    write_run(folder, "chat", [3], given)
    write_run(folder, "field", [3], given, meta=[{"turn": "left"}])
    write_run(folder, "text", [3], {"gold_logprob": -1.0})
    rows = wh.query("summary", by="turn").select("run", "subset", "tokens").rows()
    assert rows == [("chat", "1", 2), ("chat", "3", 1), ("field", "left", 3), ("text", None, 3)]
    assert wh.query("summary", runs="field", by="tokens.turn")["loss"].to_list() == [1.5, 4]


def test_missing_and_few_clusters_are_said_and_never_replaced_by_blocks(wh, folder):
    meta = [{"who": "x", "all": 1}, {"who": "x"}, {"who": "y"}, {"who": None}, {}]
    meta = [record | {"all": 1} for record in meta]
    loss = np.random.default_rng(0).random(3000)
    write_run(folder, "r", [600] * 5, {"gold_logprob": -loss}, meta=meta)
    row = wh.query("summary", cluster="who").row(0, named=True)
    frame = contents(wh, "tokens").with_columns(who=c("doc").clip(1))
    assert interval(row, "loss") == jackknife(frame, mean(-c("gold_logprob")), "who")
    assert not row["in_blocks"]
    assert "2 of the 5 documents of r lack who" in row["warning"]
    assert "few clusters" in row["warning"]
    assert wh.query("summary", cluster="all")["se"].to_list() == [None]


@pytest.mark.parametrize("parameter", ["by", "cluster"])
def test_a_mistyped_field_lists_the_real_ones(parameter, cli, folder):
    meta = [{"author": "x"}, {"meta": {"set": 1}, "tags": [{"a": 1}]}]
    write_run(folder, "r", [1, 1], {"gold_logprob": -1.0}, meta=meta)
    cli("query", "summary", "-p", f"{parameter}=auther").refused(
        "auther", "author, meta.set, tags."
    )


def test_runs_with_different_tokens_are_split_by_fields_but_not_by_classes(wh, folder):
    meta = [{"kind": "p"}, {"kind": "q"}]
    write_run(folder, "a", [4, 4], {"gold_logprob": -1.0, "token": " a"}, meta=meta)
    spans = {"byte_start": [0, 2] * 2, "byte_end": [2, 4] * 2, "gold_logprob": [-1.0, -1, -5, -5]}
    write_run(folder, "b", [2, 2], spans, tokenizer_id="other")
    result = wh.query("compare_models", by="kind")
    assert (result["diff"] * np.log(2)).to_list() == pytest.approx([-0.5, 1.5])
    with pytest.raises(tailwh.TailwhError, match="different tokens"):
        wh.query("compare_models", by="token_class")


def test_a_row_without_a_value_is_not_counted(wh, folder):
    values = {"gold_logprob": [-1.0, None, -3.0, None], "sample_logprob": [-1.0, None, -3.0, None]}
    write_run(folder, "r", [2, 1, 1], values | {"entropy": [4.0, None, None, None]})
    assert wh.query("summary").select("tokens", "loss", "entropy").row(0) == (2, 2, 4)
    assert wh.query("tail_calibration")["gold_share"].to_list() == [0.5, 0.5]
    sql = "SELECT clustered_mean(a, 1).mean FROM (VALUES (1), (NULL), (3)) t(a)"
    assert wh.sql(sql).item() == 2


OWN = """WITH mine AS (SELECT run, doc, pos, entropy FROM tokens WHERE pos < 30),
clusters AS (
    SELECT run, subset, cluster_id, sum(entropy) AS total, count(entropy) AS n
    FROM sliced('mine'{}) GROUP BY ALL
)
SELECT run, subset, unnest(clustered_mean(total, n)) FROM clusters GROUP BY run, subset
ORDER BY ALL"""
MACRO = 'CREATE MACRO m(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE '


@pytest.mark.parametrize("text", [OWN.format(""), MACRO + OWN.format(', runs, "by", cluster')])
@pytest.mark.slow
def test_a_users_file_is_sliced_too(text, labelled, tmp_path):
    (tmp_path / "own.sql").write_text(text)
    frame = rows_of(labelled, "tokens", "b").filter(c("pos") < 30)
    statistic = mean(c("entropy"))
    whole = labelled.query(tmp_path / "own.sql", runs="b").row(0, named=True)
    assert interval(whole, "mean") == jackknife(frame, statistic)
    part = labelled.query(tmp_path / "own.sql", runs="b", by="genre", cluster="author")
    assert interval(part.row(0, named=True), "mean") == jackknife(
        frame.filter(c("doc") < 44), statistic, "author"
    )


@pytest.mark.catalog
@pytest.mark.slow
def test_unselected_runs_are_never_opened(wh, folder):
    for name in ("kept", "gone"):
        write_run(folder, name, [2], {"gold_logprob": -1.0, "token": " a"}, meta=[{"who": 1}])
    wh.query("summary")
    for path in folder.glob("parts/gone*/**/*.parquet"):
        path.write_bytes(b"junk")
    with duckdb.connect(folder / "tailwh.duckdb", read_only=True) as shell:
        for more in ("", """, "by" := 'token_class', cluster := 'who'"""):
            assert shell.sql(f"SELECT tokens FROM summary(['kept']{more})").fetchall() == [(2,)]
        with pytest.raises(duckdb.Error, match="Parquet"):
            shell.sql("FROM summary()").fetchall()


def test_an_excerpt_drops_split_characters(wh, folder):
    write_run(folder, "r", [1], {"gold_logprob": -1.0})
    text = "aé€🙂\nz🙂€é"
    size = len(text.encode())
    cuts = f"range({size}) l(low), range({size + 1}) h(high)"
    for low, high, excerpt in wh.sql(f"SELECT *, excerpt('{text}', low, high) FROM {cuts}").rows():
        assert excerpt == text.encode()[low:high].decode(errors="ignore")


@pytest.mark.parametrize(("runs", "titles"), [(["a"], {""}), (["a", "b"], {"x", "(no value)"})])
def test_a_picture_keeps_subsets_apart(runs, titles, labelled):
    frame, service = labelled.query("hill_numbers", runs=runs, by="genre"), labelled._service
    table = Table(frame.columns, frame.rows())
    figure = plots.figure(service.analysis("hill_numbers"), table, Inventory(service.store))
    assert {axes.get_title() for axes in figure.axes} == titles
    drawn = [list(line.get_ydata()) for axes in figure.axes for line in axes.lines]
    for _, rows in frame.group_by("run", "subset"):
        assert rows["diversity"].to_list() in drawn


def test_the_manuals_examples(labelled, tmp_path):
    page = (ROOT / "docs/own-analyses.md").read_text()
    excess = (c("gold_rank") > 10).cast(int) - (c("sample_rank") > 10).cast(int)
    frame = rows_of(labelled, "tokens", "a").filter(c("doc") < 44)
    examples = re.findall("```sql\n(.*?)```", page, re.DOTALL)
    for text, value in zip(examples, [excess, c("gold_logprob") < -10], strict=True):
        (tmp_path / "own.sql").write_text(text)
        result = labelled.query(tmp_path / "own.sql", runs="a", by="genre", cluster="author")
        row = result.filter(subset="x").row(0, named=True)
        assert interval(row, "mean") == jackknife(frame, mean(value), "author")
