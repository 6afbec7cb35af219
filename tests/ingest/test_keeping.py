"""--keep and --label, and what becomes of runs from format 1."""

import json
import shlex
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from support import ROOT, contents

from tailwh import TailwhError
from tailwh.warehouse.commands import refill_command
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import LocalStore, digest

FIXTURES = ROOT / "tests/fixtures"
INPUTS = FIXTURES / "format-1-inputs"


def keeps(wh, name):
    return wh.sql(f"SELECT keeps FROM runs WHERE run = '{name}'").item().to_list()


def rows(wh, view, name):
    return wh.sql(f"SELECT count(*) FROM {view} WHERE run = '{name}'").item()


@pytest.mark.slow
def test_a_run_gains_what_is_asked_and_changes_no_row(wh, small, corpus, folder):
    (name,) = wh.ingest(small, corpus, keep="none", max_tokens=50)
    wh.ingest(small, corpus, max_tokens=80)
    assert (keeps(wh, name), rows(wh, "spectra", name)) == ([], 0)
    before = contents(wh, "tokens")
    assert wh.ingest(small, corpus, keep=["spectrum", "states"], max_tokens=80) == [name]
    assert contents(wh, "tokens").equals(before)
    wh.ingest(small, corpus, max_tokens=99)
    assert (keeps(wh, name), rows(wh, "spectra", name)) == (["spectrum", "states"], 99)
    assert keeps(wh, wh.ingest(small, ["by default"])[0]) == ["spectrum"]


def test_labels_are_no_part_of_the_identity(cli, wh, small, other):
    (name, oracle) = wh.ingest(small, ["a text"], oracle=other, label={"step": 10, "kind": "a=b"})
    assert wh.ingest(small, ["a text"], label=["kind=it's"]) == [name]
    labels = dict(wh.sql("SELECT run, labels FROM runs").rows())
    assert json.loads(labels[name]) == {"step": 10, "kind": "it's"}
    assert json.loads(labels[oracle]) == {}
    cli("ingest", "--model", small, "--label", "step").refused("KEY=VALUE")
    cli("ingest", "--model", small, "--keep", "spectra").refused("Did you mean spectrum")


@pytest.fixture
def old(folder, wh, monkeypatch):
    """Repeats the ingest of the fixture's partial run."""
    shutil.copytree(FIXTURES / "format-1", folder)
    monkeypatch.chdir(INPUTS)
    return lambda **options: wh.ingest("pupil", "asked.jsonl", prompt_field="q", **options)


@pytest.mark.slow
def test_a_format_1_run_gains_nothing_unasked(old, wh, cli, folder):
    assert old(max_tokens=20) == ["old-name"]
    assert keeps(wh, "old-name") == []
    assert json.loads((folder / "warehouse.json").read_text()) == {"format": 1}
    before = contents(wh, "tokens")
    command = refill_command(Inventory(LocalStore(str(folder))).runs["old-name"], "spectrum")
    assert not cli(*shlex.split(command)[1:]).status
    assert contents(wh, "tokens").equals(before)
    assert rows(wh, "spectra", "old-name") == 20
    assert json.loads((folder / "warehouse.json").read_text()) == {"format": 2}


@pytest.mark.slow
def test_a_format_1_run_is_replayed_from_its_text(old, wh):
    old()
    manifest = Inventory(wh._service.store).runs["old-name"]
    moved = manifest.manifest | {"model_source": str(INPUTS / "pupil")}
    manifest.store.write(manifest.key, json.dumps(moved).encode())
    wh.derive("own", "old-name", lambda logprobs, gold: {"g": logprobs[range(len(gold)), gold]})
    both = wh.sql("FROM own JOIN tokens USING (run, doc, pos)")
    assert len(both) == 40
    assert both["g"].to_list() == pytest.approx(both["gold_logprob"].to_list(), abs=1e-5)


def falsify(folder, table, column, change):
    """As if the release had stored another value."""
    (part,) = (
        p
        for p in folder.glob(f"parts/old-name-*/*/*.{table}.parquet")
        if "teacher" not in str(p.relative_to(folder))
    )
    stored = pq.ParquetFile(part).read()
    values = pa.array(map(change, stored[column].to_pylist()), stored[column].type)
    with part.open("wb") as file:
        pq.write_table(stored.set_column(stored.column_names.index(column), column, values), file)
    commit = part.with_name(part.name.replace(f"{table}.parquet", "commit.json"))
    summary, data = json.loads(commit.read_text()), part.read_bytes()
    summary["files"][table] = {"size": len(data), "xxh3_128": xxhash.xxh3_128_hexdigest(data)}
    del summary["check"]
    commit.write_text(json.dumps(summary | {"check": digest(summary)}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "column", "change", "cause"),
    [
        ("documents", "text_id", str.upper, "document 0 was misread"),
        ("tokens", "token_id", lambda token: token + 1, "other tokens"),
        ("tokens", "gold_logprob", lambda value: value - 0.1, "stored log-probabilities"),
    ],
)
def test_a_wrong_format_1_run_is_never_extended(
    table, column, change, cause, old, wh, folder, cli, capsys
):
    falsify(folder, table, column, change)
    (fresh,) = old()
    assert cause in capsys.readouterr().err
    assert (rows(wh, "tokens", "old-name"), rows(wh, "tokens", fresh)) == (6, 40)
    assert "Score it again" in cli("query", "summary", "--run", "old-name").err
    with pytest.raises(TailwhError, match="is wrong"):
        old(name="old-name")
    assert not cli("rm", "old-name").status
    assert old() == [fresh]
