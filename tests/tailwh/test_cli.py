import csv
import io
import json
import sys
from pathlib import Path

import polars as pl
import pytest
from rich.cells import cell_len
from support import DUCKDB, TAILWH, run

from tailwh.warehouse.sql import analyses

HOSTILE = "\x1b[31m<b>[red]|x"


@pytest.fixture
def filled(undisturbed, folder):
    import shutil

    shutil.copytree(undisturbed._service.store.root, folder)
    return folder


@pytest.mark.slow
@pytest.mark.catalog
def test_the_three_uses_on_a_real_model(folder):
    ingest = run(*TAILWH, "ingest", "--model", "gpt-neo-125m", "--max-tokens", 1500)
    assert "1,500 tokens" in ingest.stdout
    passing = ("tokens/s", "Compiling")  # the kernels, on a machine's first ingest
    notices = [line for line in ingest.stderr.splitlines() if not any(p in line for p in passing)]
    assert [line.split()[:2] for line in notices] == [["The", "demo"], ["Next:", "tailwh"]]
    query = run(*TAILWH, "query", "binned_gold_vs_expected", "--format", "json")
    rows = json.loads(query.stdout)
    assert sum(row["tokens"] for row in rows) == 1500
    shell = run(*DUCKDB, "-json", folder / "tailwh.duckdb", "FROM binned_gold_vs_expected()")
    assert [r["gap"] for r in json.loads(shell.stdout)] == pytest.approx([r["gap"] for r in rows])
    for table, most in (("tokens", 110), ("spectra", 300)):
        assert sum(p.stat().st_size for p in folder.rglob(f"*.{table}.parquet")) < most * 1500

    import tiny
    import transformers
    from float64 import token_record

    import tailwh

    name, stored = "EleutherAI/gpt-neo-125m", tailwh.connect()
    doc, text = stored.sql("SELECT doc, text FROM documents ORDER BY tokens DESC").row(0)
    records = stored.sql(f"FROM tokens WHERE doc = {doc} ORDER BY pos").rows(named=True)
    assert len(records) > 256  # past the local attention's window
    ids = [50256, *tiny.encode(transformers.AutoTokenizer.from_pretrained(name), text)]
    own = tiny.own_logits(transformers.AutoModelForCausalLM.from_pretrained(name), ids, 2048, 2048)
    for record, gold, (logits, _) in list(zip(records, ids[1:], own, strict=False))[::10]:
        expected = token_record(logits, gold, record["sample_id"])
        for column in ("gold_logprob", "entropy", "simpson"):
            assert record[column] == pytest.approx(expected[column], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["query", "sumary"], "Did you mean summary"),
        (["query", "summary", "--run", "smal-mixed"], "Did you mean small-mixed"),
        (["query", "confidence", "-p", "bin=3"], "Did you mean bins"),
        (["query", "confidence", "-p", "bins"], "KEY=VALUE"),
        (["query", "confidence", "-p", "bins=many"], "must be a number"),
        (["query", "confidence", "-p", "bins=0"], "whole number"),
        (["query", "binned_gold_vs_expected", "-p", "bins=2.5"], "whole number"),
        (
            ["query", "binned_gold_vs_expected", "-p", "bins=-1", "-p", "equal_count=true"],
            "whole number",
        ),
        (["query", "safe_zone", "-p", "c=5"], "4, 10 or 100"),
        (["query", "hypotheses", "-p", "tail=0.003"], "power of ten"),
        (["query", "summary", "-p", "by=knd"], "kind"),
        (["query", "summary", "-p", "by=x'); DROP VIEW runs; --"], "No document has the field"),
        (["query", "smoothing", "--run", "other-mixed"], "--oracle"),
        (["query", "summary", "--format", "xml"], "csv"),
        (["query", "summary", "-o", "a.xlsx"], ".parquet"),
        (["query", "summary", "-o", "no/a.csv"], "does not exist"),
        (["query", "by_token", "--plot", "a.png"], "no picture"),
        (["query", "none.sql"], "No such file"),
        (["sql", "SELECT gold_prb FROM tokens"], "gold_prob"),
        (["rm", "small"], "small-mixed"),
        (["show", "small-mixed", 999], "no document 999"),
        (["show", "small-mixed", 1, "--cut", "top-p"], "top_p"),
        (["ingest"], "--model"),
        (["ingest", "--model", "gpt neo 125m"], "Did you mean gpt-neo-125m"),
        (["ingest", "--model", "./none"], "does not exist"),
        (["ingest", "--model", "gpt2", "--corpus", "wikitxt"], "Did you mean wikitext"),
        (["ingest", "--model", "gpt2", "--max-tokens", 0], "--max-tokens"),
        (["ingest", "--model", "gpt2", "--shard", "2/2"], "--shard"),
        (["runs", "--warehouse", "gs://a"], "s3://"),
    ],
)
@pytest.mark.slow
def test_mistakes_get_a_short_error(arguments, phrase, cli, filled):
    cli(*arguments).refused(phrase)


def test_mistakes_that_need_the_model(cli, small):
    cli("ingest", "--model", small, "--context", 65).refused("at most 64")
    cli("ingest", "--model", small, "--stride", 65).refused("--stride")
    cli("ingest", "--model", small, "--device", "quantum").refused("not available")
    cli("ingest", "--model", small, "--oracle", small).refused("itself")
    cli("ingest", "--model", small, "--corpus", "-").refused("no tokens")
    assert cli("runs", "--format", "json").rows() == []


@pytest.mark.catalog
def test_an_empty_warehouse(cli, folder):
    for command in (["query", "summary"], ["sql", "FROM tokens"], ["report"], ["shell"]):
        cli(*command).refused("no runs", "tailwh ingest")
    assert "binned_gold_vs_expected" in cli("queries").out
    assert cli("--version").out.startswith("tailwh 0.")
    assert not folder.exists()


@pytest.mark.parametrize(
    ("module", "arguments"), [("ray", ["--ray", "auto"]), ("s3fs", ["--warehouse", "s3://b/p"])]
)
def test_a_missing_extra_is_named(module, arguments, cli, small, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    cli("ingest", "--model", small, *arguments).refused(f"[{module[:3].rstrip('f')}]")


@pytest.mark.slow
@pytest.mark.long
def test_every_table_fits_100_columns(cli, filled):
    classes = ["-p", "label=meta.kind", "-p", "positive=a"]
    commands = [
        ["query", name, *(classes if one.group == "detection" else [])]
        for name, one in analyses.built_in().items()
    ]
    for command in [
        *commands,
        ["runs"],
        ["queries"],
        ["sql", "FROM tokens NATURAL JOIN documents LIMIT 9"],
    ]:
        result = cli(*command)
        assert not result.status, result.err
        assert 10 < max(map(cell_len, result.out.splitlines())) <= 100, command


def test_other_formats_keep_full_precision(cli, filled, wh):
    gaps = wh.query("by_context")["gap"].to_list()
    for suffix, read in [
        ("csv", pl.read_csv),
        ("json", pl.read_json),
        ("parquet", pl.read_parquet),
    ]:
        assert cli("query", "by_context", "-o", f"out.{suffix}").out == ""
        assert read(f"out.{suffix}")["gap"].to_list() == pytest.approx(gaps, rel=1e-12)
    assert (
        "| 0.3333333333333333 |" in cli("sql", "-", "--format", "markdown", stdin=b"SELECT 1/3").out
    )
    assert cli("sql", "SELECT 1/0 AS x, 2::HUGEINT AS y", "--format", "json").rows() == [
        {"x": "Infinity", "y": 2}
    ]


def test_a_failed_query_leaves_the_old_file(cli, filled):
    Path("out.csv").write_text("old")
    assert cli(
        "sql",
        "SELECT CASE WHEN range = 900000 THEN error('late') END FROM range(1000000)",
        "-o",
        "out.csv",
    ).status
    assert Path("out.csv").read_text() == "old"


def test_text_stays_text(cli, filled):
    sql = f"SELECT '{HOSTILE}' AS \"{HOSTILE}\", ' the' AS b, '=1+1' AS c, -1.5 AS d"
    table = cli("sql", sql).out
    assert table.count("\\x1b[31m<b>[red]|x") == 2
    assert "␣the" in table
    assert "\\<b\\>\\[red\\]\\|x" in cli("sql", sql, "--format", "markdown").out
    assert cli("sql", sql, "--format", "json").rows() == [
        {HOSTILE: HOSTILE, "b": " the", "c": "=1+1", "d": -1.5}
    ]
    guarded, exact = (cli("sql", sql, "--format", "csv", *flag) for flag in ([], ["--exact"]))
    assert list(csv.reader(io.StringIO(guarded.out)))[1] == [HOSTILE, " the", "'=1+1", "-1.5"]
    assert "--exact" in guarded.err
    assert (list(csv.reader(io.StringIO(exact.out)))[1][2], exact.err) == ("=1+1", "")


@pytest.mark.slow
@pytest.mark.catalog
def test_users_own_analyses(cli, filled):
    files = {
        "longest.sql": "\ufeff-- How long?\r\n"
        "SELECT run, max(pos) AS runs FROM tokens GROUP BY run; -- end",
        "rare.sql": "create macro rare(runs := NULL, under := 0.5, word := 'a,b') as table\n"
        "select count(*) as n, word as w from tokens, longest() where gold_prob < under",
        "typo.sql": "SELEC 1",
        "unbound.sql": "SELECT nothing FROM tokens",
        "greedy.sql": "DROP VIEW tokens",
        "summary.sql": "SELECT 1",
        "range.sql": "SELECT 1",
    }
    (filled / "queries").mkdir()
    for name, text in files.items():
        (filled / "queries" / name).write_text(text)
    listing = cli("queries")
    assert "* longest How long?" in " ".join(listing.out.split())
    assert listing.err.count("left out") == 5
    assert cli("query", "rare", "-p", "under=0", "-p", "word=007", "--format", "json").rows() == [
        {"n": 0, "w": "007"}
    ]
    cli("query", "typo").refused("typo.sql")
    cli("query", "unbound").refused("nothing")
    assert len(cli("query", "summary", "--format", "json").rows()) == 2
    expected = cli(
        "query", filled / "queries/longest.sql", "--run", "other-mixed", "--format", "json"
    ).rows()
    assert [row["run"] for row in expected] == ["other-mixed"]
    sql = "FROM longest(runs := ['other-mixed'])"
    assert json.loads(run(*DUCKDB, "-json", filled / "tailwh.duckdb", sql).stdout) == expected
    Path("copy.sql").write_text(cli("query", "confidence", "--show-sql").out)
    assert cli("query", "copy.sql", "-p", "bins=1", "--format", "json").rows()[0]["bin_high"] == 1


@pytest.mark.slow
@pytest.mark.catalog
def test_the_shell_has_the_analyses_and_keeps_tables(filled):
    made = run(*TAILWH, "shell", input="CREATE TABLE mine AS FROM summary();")
    assert made.stdout == made.stderr == ""
    assert run(*TAILWH, "shell", "-csv", "-c", "SELECT count(*) AS n FROM mine").stdout == "n\n2\n"
