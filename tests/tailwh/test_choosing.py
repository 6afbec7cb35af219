"""Choosing runs and rows, and sharing only those."""

import json
import shutil

import duckdb
import polars as pl
import pytest
import tiny
from support import DUCKDB, contents, run

import tailwh
from tailwh import TailwhError

pytestmark = pytest.mark.slow

approx, c = pytest.approx, pl.col


@pytest.fixture
def filled(folder, undisturbed):
    shutil.copytree(undisturbed._service.store.root, folder)


def small_rows(warehouse):
    kinds = warehouse.sql("SELECT DISTINCT doc, meta ->> '$.meta.kind' AS kind FROM documents")
    return contents(warehouse, "tokens", "run = 'small-mixed'").join(kinds, on="doc")


@pytest.mark.catalog
def test_where_and_patterns_everywhere(filled, wh, cli, folder, tmp_path):
    condition = "context > 20 AND meta ->> '$.meta.kind' = 'a'"
    expected = approx(small_rows(wh).filter(c("context") > 20, kind="a")["entropy"].mean())
    ask = ["--run", "sm*", "-p", f"where={condition}", "--format", "json"]
    assert [row["entropy"] for row in cli("query", "summary", *ask).rows()] == [expected]
    for source in ("tokens", "sliced('tokens')"):
        (tmp_path / "own.sql").write_text(f"SELECT avg(entropy) AS h FROM {source}")
        assert cli("query", "own.sql", *ask).rows() == [{"h": expected}]
    assert not cli("runs").status
    sql = f"""SELECT entropy FROM summary(['sm*'], "where" := $${condition}$$)"""
    shown = run(*DUCKDB, "-json", folder / "tailwh.duckdb", sql).stdout
    assert json.loads(shown) == [{"entropy": expected}]


def test_a_comparison_picks_the_first_runs_rows(undisturbed):
    ours, theirs = (contents(undisturbed, "tokens", f"run LIKE '{n}%'") for n in ("small", "other"))
    found = undisturbed.query("compare_models", runs=["s*", "o*"], where="entropy < 5.4")
    picked = ours["entropy"] < 5.4
    assert 0 < picked.mean() < 1
    means = [side["entropy"].filter(picked).mean() for side in (ours, theirs)]
    assert found.filter(metric="entropy").select("mean_a", "mean_b").row(0) == approx(means)


def test_several_fields_and_the_context(undisturbed):
    found = undisturbed.query("summary", runs="small-mixed", by="meta.kind, context")
    bands = ["1", "2", "3-4", "5-8", "9-16", "17-32", "33-64"]
    assert found["subset"].to_list() == [f"{kind}, {band}" for kind in "ab" for band in bands]
    rows = small_rows(undisturbed).filter(c("context").is_between(9, 16), kind="b")
    assert found.filter(subset="b, 9-16")["entropy"].item() == approx(rows["entropy"].mean())


def test_a_field_may_have_a_comma_in_its_name(wh, small):
    wh.ingest(small, [{"text": "a name", "genre, main": value} for value in ("x", "y, z")])
    assert wh.query("summary", by="genre, main")["subset"].to_list() == ["x", "y, z"]


@pytest.mark.parametrize(
    ("condition", "is_biased"),
    [("gold_rank > 1", True), ("token = ' the'", True), ("meta ->> 'token' IS NULL", False)],
)
def test_a_condition_on_the_gold_token_gets_no_verdict(condition, is_biased, undisturbed):
    found = undisturbed.query("gold_vs_expected", where=condition)
    assert set(found["verdict"] == "not testable") == {is_biased}
    assert set(found["warning"].fill_null("").str.contains("perfect model")) == {is_biased}


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("where=contxt > 3", "Did you mean context"),
        ("where=context >", "syntax error"),
        ("where=true) OR (false", "syntax error"),
        ("where=context", "true or false"),
        ("where=sum(context) > 1", "aggregate"),
        ("where=token::INTEGER > 1", "Could not convert"),
        ("by=meta.kind,kin", "Their fields: meta.kind"),
        ("exact=maybe", "true or false"),
        ("c=some", "c must be"),
    ],
)
def test_a_bad_value_gets_one_line(setting, said, filled, cli):
    name = "safe_zone" if setting.startswith("c=") else "tail_calibration"
    result = cli("query", name, "-p", setting)
    result.refused(said)
    assert len(result.err[result.err.index("Error: ") :].splitlines()) == 1


def test_labels_and_rm_take_patterns(wh, cli, small):
    wh.generate(small, ["A"], sampler=["top_p=0.9", "top_k=3"], new_tokens=2, name="s")
    assert "s-top_k=3, s-top_p=0.9." in cli("label", "s-top*", "step=10", "note=a=b").out
    assert not cli("label", "s-top_p=0.9", "step=20").status
    wh.label("s-top_k=?", size=3)
    labels = [json.loads(text) for text in wh.runs()["labels"]]
    assert labels == [{"step": "10", "note": "a=b", "size": 3}, {"step": "20", "note": "a=b"}]
    cli("label", "s-top_p=0.8", "step=1").refused("Unknown run")
    cli("label", "s-top*").refused("KEY=VALUE")
    cli("rm", "t*").refused("No run matches")
    assert not cli("rm", "*_k=*").status
    assert wh.runs()["run"].to_list() == ["s-top_p=0.9"]


@pytest.fixture(scope="module")
def private(tmp_path_factory, small, other):
    """Samples, beside their prompts' secret replies, a judge, a derived view and a user's SQL."""
    path = tmp_path_factory.mktemp("private")
    records = (json.dumps({"q": text, "text": " SECRET"}) for text in tiny.sentences(5, 4))
    (path / "asked.jsonl").write_text("\n".join(records))
    warehouse = tailwh.connect(path / "warehouse")
    options = {"prompt_field": "q", "new_tokens": 9, "judge": other, "oracle": other}
    warehouse.generate(small, path / "asked.jsonl", name="gen", **options)
    warehouse.derive("secret_view", "gen-real", lambda _, gold: {"id": gold})
    (path / "warehouse/queries").mkdir()
    (path / "warehouse/queries/mine.sql").write_text(
        "SELECT count(*) FROM tokens WHERE run <> 'SECRET'"
    )
    return warehouse


def everything_in(path):
    with duckdb.connect(path, read_only=True) as shell:
        tables = shell.sql("SELECT table_name FROM duckdb_tables()").fetchall()
        rows = [shell.sql(f"SELECT t::VARCHAR FROM stored.{t} t").fetchall() for (t,) in tables]
        macros = shell.sql("SELECT macro_definition FROM duckdb_functions() WHERE NOT internal")
        return str([tables, rows, macros.fetchall()])


@pytest.mark.catalog
def test_an_export_holds_only_what_was_asked_for(private, small, tmp_path, capsys):
    root = str(tmp_path.parent)
    assert small.startswith(root)
    private.export(path := tmp_path / "gen.duckdb", runs="gen")
    said = capsys.readouterr().err
    assert "45 tokens of gen, with their text" in said and "gen-judge-other" in said
    held = everything_in(path)
    assert "asked.jsonl" in held
    for secret in ("secret", root.lower(), "gen-real", "gen-judge", "gen-oracle"):
        assert secret not in held.lower()
    private.export(path, runs="gen*", analysis="mine")
    held = everything_in(path)
    assert " SECRET" in held and "'SECRET'" in held and root not in held
    with pytest.raises(TailwhError, match="Did you mean mine"):
        private.export(path, runs="gen", analysis="mien")


def test_so_does_a_report(private, cli, tmp_path):
    assert not cli("report", "--run", "gen", "--warehouse", private._service.store.root).status
    page = (tmp_path / "report.html").read_text()
    assert "45 tokens of gen," in page
    for secret in ("SECRET", str(tmp_path.parent), "gen-real", "gen-judge", "gen-oracle"):
        assert secret not in page
