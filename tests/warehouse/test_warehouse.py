"""Runs, limits, shards, damage, compaction and the catalog."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest
from polars.testing import assert_frame_equal
from support import DUCKDB, assert_same_rows, contents, run

import tailwh
from tailwh.ingest.score.scorer import Scorer
from tailwh.ingest.write import committer
from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.sql import analyses


@pytest.fixture
def fill(wh, small, other, corpus, monkeypatch):
    """The ingest of `undisturbed`, with a part for each block. Returns the rows that it scored."""
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    scored, score = [], Scorer.score

    def counting(self, task):
        scored.extend(rows for wanted in task.wanted.values() for rows in wanted)
        return score(self, task)

    def ingest(**options):
        scored.clear()
        wh.ingest(small, corpus, **{"oracle": other} | options)
        return sorted(scored)

    monkeypatch.setattr(Scorer, "score", counting)
    return ingest


def parts(folder, pattern="small-mixed-*/*/*.tokens.parquet"):
    return sorted((folder / "parts").glob(pattern))


def in_shell(folder, sql):
    return json.loads(run(*DUCKDB, "-json", folder / "tailwh.duckdb", sql, cwd="/").stdout)


@contextmanager
def open_shell(folder, sql, *flags):
    command = [*DUCKDB, *flags, "-csv", "-noheader", str(folder / "tailwh.duckdb")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as shell:
        print(f"{sql}; SELECT 'ready';", file=shell.stdin, flush=True)
        assert shell.stdout.readline().strip() == "ready"
        yield


@pytest.mark.slow
def test_the_same_command_again_does_nothing(fill, wh, undisturbed):
    assert fill()
    assert fill() == []
    assert_same_rows(wh, undisturbed)


def test_counts_agree_across_views(undisturbed, corpus):
    counts = undisturbed.sql("""
        SELECT tokens, (SELECT count(*) FROM tokens t WHERE t.run = r.run),
            (SELECT sum(tokens)::BIGINT FROM documents d WHERE d.run = r.run), documents
        FROM runs r""").rows()
    lines = len(Path(corpus).read_text().splitlines())
    assert counts == [(counts[0][0],) * 3 + (lines,)] * 2


@pytest.mark.slow
def test_a_limit_gives_the_first_rows_and_raising_it_extends_the_run(fill, wh, undisturbed):
    whole, before = contents(undisturbed, "tokens", "run = 'small-mixed'"), 0
    for limit in (1, 777, 5000, 9001):
        assert fill(max_tokens=limit)[0][0] == before
        assert_frame_equal(
            contents(wh, "tokens", "run = 'small-mixed'"), whole[:limit], check_exact=True
        )
        assert wh.sql("SELECT DISTINCT status, tokens FROM runs").rows() == [("complete", limit)]
        assert wh.sql("SELECT sum(tokens) FROM documents").item() == 2 * limit
        before = limit
    assert fill(max_tokens=10) == []
    fill()
    assert_same_rows(wh, undisturbed)


@pytest.mark.slow
def test_pairs_are_added_to_runs_that_exist(fill, wh, other, corpus, undisturbed):
    fill(oracle=None)
    wh.ingest(other, corpus, context=64, max_tokens=3000)
    fill()
    assert_same_rows(wh, undisturbed)


@pytest.mark.slow
def test_shards_fill_one_run_in_any_order(fill, wh, undisturbed, cli):
    work = fill(shard=(2, 3))
    assert "is partial" in cli("query", "summary").err
    work += fill(shard=(0, 3))
    assert set(wh.sql("SELECT status FROM runs")["status"]) == {"partial"}
    work += fill(shard=(1, 3))
    assert len(work) == 7 * len(set(work))  # two runs of three outputs, and their pairs
    assert_same_rows(wh, undisturbed)


@pytest.mark.slow
def test_a_run_begun_by_shards_is_finished_with_other_batches(fill, wh, undisturbed):
    fill(shard=(1, 2))
    fill(batch_tokens=100)
    columns = ["run", "doc", "pos", "context", "token_id", "gold_logprob", "entropy"]
    ours, theirs = (contents(w, "tokens").select(columns) for w in (wh, undisturbed))
    assert_frame_equal(ours, theirs, abs_tol=1e-4)


@pytest.mark.slow
def test_other_settings_never_join_a_run(wh, small, other, cli):
    texts = ["one two three four five"]
    variants = [{}, {"seed": 1}, {"context": 4}, {"stride": 2}, {"bos": False}]
    names = [wh.ingest(small, texts, **options)[0] for options in variants]
    assert len({*names, *wh.ingest(small, ["another text"])}) == 6
    assert wh.ingest(small, texts, seed=1, batch_tokens=8) == names[1:2]
    with pytest.raises(tailwh.TailwhError, match="differs in: seed"):
        wh.ingest(small, texts, seed=2, name=names[0])
    assert wh.ingest([small, other], texts, name="x") == ["x-small", "x-other"]
    wh.ingest(small, texts, oracle=other)
    with pytest.raises(tailwh.TailwhError, match="--support-floor 1e-07"):
        wh.ingest(small, texts, oracle=other, support_floor=1e-3)


def test_a_changed_file_is_another_run(cli, small):
    for text in ("first text", "other text"):
        Path("a.txt").write_text(text)
        os.utime("a.txt", (0, 0))
        result = cli("ingest", "--model", small, "--corpus", "a.txt")
    assert "differs in: corpus" in result.err
    assert (
        len(cli("sql", "SELECT DISTINCT run, text FROM documents", "--format", "json").rows()) == 2
    )


def test_rows_before_a_broken_record_are_kept(cli, small, corpus):
    Path("a.jsonl").write_text(Path(corpus).read_text() + "{broken\n")
    assert not cli("ingest", "--model", small, "--corpus", "a.jsonl", "--max-tokens", 100).status
    cli("ingest", "--model", small, "--corpus", "a.jsonl").refused("line 95")
    (stored,) = cli("runs", "--format", "json").rows()
    assert stored["status"] == "partial"
    assert stored["tokens"] > 5000


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def miscount(part):
    record = Path(str(part).replace("tokens.parquet", "commit.json"))
    record.write_text(record.read_text().replace('"first_doc": ', '"first_doc": 1'))


DAMAGE = {
    "is missing": Path.unlink,
    "bytes instead of": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "was altered": flip_a_byte,
    "is unreadable": miscount,
    "commit.json is missing": lambda path: Path(
        str(path).replace("tokens.parquet", "commit.json")
    ).unlink(),
}


@pytest.mark.slow
@pytest.mark.parametrize("finding", DAMAGE)
@pytest.mark.catalog
@pytest.mark.long
def test_damage_is_found_and_only_it_is_recomputed(finding, fill, wh, folder, cli, undisturbed):
    fill()
    assert not cli("verify").status
    victim = parts(folder)[3]
    DAMAGE[finding](victim)
    for _ in range(2):
        result = cli("verify")
        assert result.status
        assert finding in result.out
    assert "small-mixed is partial" in cli("query", "summary").err
    assert "partial" not in cli("query", "summary", "--run", "other-mixed").err
    assert in_shell(folder, "SELECT count(DISTINCT run) AS n FROM tokens") == [{"n": 2}]
    assert fill() == [tuple(map(int, victim.name.split("-")[:2]))]
    assert not cli("verify").status
    assert_same_rows(wh, undisturbed)


@pytest.mark.slow
@pytest.mark.catalog
@pytest.mark.parametrize("large", [0, 10**9])
@pytest.mark.long
def test_selecting_a_run_reads_none_of_the_others(large, fill, folder, monkeypatch):
    monkeypatch.setattr("tailwh.warehouse.sql.scans._ROWS_FOR_OWN_SCAN", large)
    fill()
    for path in parts(folder):
        path.write_bytes(bytes(path.stat().st_size))
    with duckdb.connect(folder / "tailwh.duckdb") as shell:
        for name, analysis in analyses.built_in().items():
            more = ", label := 'meta.kind', positive := 'a'" * (analysis.group == "detection")
            shell.execute(f"FROM {name}(runs := ['other-mixed']{more})").fetchall()
        with pytest.raises(duckdb.Error, match="parquet"):
            shell.execute("FROM summary()").fetchall()


@pytest.mark.slow
@pytest.mark.catalog
def test_compaction_changes_no_row(fill, wh, folder, cli, undisturbed):
    fill()
    assert len(parts(folder)) > 3
    assert "7 now" in cli("compact").out
    assert len(parts(folder)) == 1
    assert_same_rows(wh, undisturbed)
    assert in_shell(folder, "SELECT count(*) AS n FROM pairs") == [
        {"n": len(contents(wh, "pairs"))}
    ]
    assert fill() == []


@pytest.mark.slow
def test_overlapping_commits_never_double_a_row(
    fill, wh, folder, tmp_path, small, other, corpus, undisturbed
):
    fill(max_tokens=5000)
    rival = tailwh.connect(tmp_path / "rival")
    for limit in (3000, None):
        rival.ingest(small, corpus, oracle=other, max_tokens=limit)
    shutil.copytree(tmp_path / "rival/parts", folder / "parts", dirs_exist_ok=True)
    fill()
    assert_same_rows(wh, undisturbed)


@pytest.mark.slow
@pytest.mark.catalog
def test_removing_a_run_removes_its_pairs(fill, wh, folder, cli):
    fill(max_tokens=50)
    assert not cli("rm", "other-mixed").status
    assert wh.sql("SELECT (SELECT count(*) FROM pairs), (SELECT count(*) FROM tokens)").row(0) == (
        0,
        50,
    )
    assert len(list((folder / "parts").iterdir())) == 3  # tokens, spectra and boundaries
    cli("rm", "small-mixed")
    assert in_shell(folder, "SELECT count(*) AS n FROM summary()") == [{"n": 0}]


@pytest.mark.catalog
def test_the_catalog_has_every_column_with_its_comment(fill, folder):
    fill(max_tokens=50)
    found = in_shell(folder, "SELECT table_name, column_name, comment FROM duckdb_columns()")
    for view, columns in VIEWS.items():
        stored = [(c["column_name"], c["comment"]) for c in found if c["table_name"] == view]
        assert stored == [(column.name, column.meaning) for column in columns]


@pytest.mark.slow
@pytest.mark.catalog
def test_an_open_shell_blocks_nothing_and_loses_nothing(fill, wh, folder, cli):
    fill(max_tokens=50)
    with open_shell(folder, "CREATE TABLE mine AS SELECT 42 AS x; CREATE VIEW v AS FROM runs"):
        fill(max_tokens=80)
        result = cli("query", "summary", "--format", "json")
        assert result.rows()[0]["tokens"] == 80
        assert "stale" in result.err
    assert "stale" not in cli("runs").err
    assert in_shell(folder, "SELECT DISTINCT x, tokens FROM mine, v") == [{"x": 42, "tokens": 80}]
    with open_shell(folder, "SET threads = 1", "-readonly"):
        fill(max_tokens=90)
        assert in_shell(folder, "SELECT DISTINCT x, tokens FROM mine, v") == [
            {"x": 42, "tokens": 90}
        ]


@pytest.mark.slow
@pytest.mark.catalog
def test_a_table_left_in_a_crashed_shells_log_survives(fill, folder):
    fill(max_tokens=50)
    with duckdb.connect(folder / "tailwh.duckdb") as shell:
        shell.execute("PRAGMA disable_checkpoint_on_shutdown; CREATE TABLE mine AS SELECT 42 AS x")
    assert (folder / "tailwh.duckdb.wal").exists()
    fill(max_tokens=60)
    assert in_shell(folder, "SELECT DISTINCT x, tokens FROM mine, runs") == [
        {"x": 42, "tokens": 60}
    ]


@pytest.mark.slow
@pytest.mark.catalog
def test_a_moved_or_read_only_warehouse(fill, folder, tmp_path, monkeypatch):
    fill(max_tokens=50)
    moved = folder.rename(tmp_path / "moved")
    before = {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    with monkeypatch.context() as patch:  # file modes would not stop root
        patch.setattr(os, "access", lambda *_: False)
        assert tailwh.connect(moved).query("summary")["tokens"].to_list() == [50, 50]
    assert before == {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    tailwh.connect(moved).query("summary", runs="small-mixed")
    assert in_shell(moved, "SELECT count(*) AS n FROM tokens") == [{"n": 100}]


def test_a_newer_format_is_refused_by_name(fill, folder, cli, small):
    fill(max_tokens=5)
    (folder / "warehouse.json").write_text('{"format": 7}')
    for command in (["runs"], ["verify"], ["rm", "small-mixed"], ["ingest", "--model", small]):
        cli(*command).refused("format version 7", "Upgrade")
