"""--keep and --label, and what becomes of runs from format 1."""

import json
import shlex
import shutil

import pytest
from support import ROOT, contents

from tailwh.warehouse.commands import refill_command
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import LocalStore
from tailwh.warehouse.version import FORMAT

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
    """The fixture's partial run."""
    shutil.copytree(FIXTURES / "format-1", folder)
    monkeypatch.chdir(INPUTS)
    return Inventory(LocalStore(str(folder))).runs["old-name"]


@pytest.mark.slow
def test_the_command_that_gives_a_format_1_run_spectra_makes_a_new_one(old, wh, cli, folder):
    before = contents(wh, "tokens")
    command = refill_command(old, "spectrum")
    assert json.loads((folder / "warehouse.json").read_text()) == {"format": 1}
    assert not cli(*shlex.split(command)[1:]).status
    (new,) = set(wh.runs()["run"]) - set(before["run"])
    assert contents(wh, "tokens", f"run <> '{new}'").equals(before)
    assert (keeps(wh, "old-name"), keeps(wh, new)) == ([], ["spectrum"])
    assert json.loads((folder / "warehouse.json").read_text()) == {"format": FORMAT}


@pytest.mark.slow
def test_a_format_1_run_is_replayed_from_its_text(old, wh):
    moved = old.manifest | {"model_source": str(INPUTS / "pupil")}
    old.store.write(old.key, json.dumps(moved).encode())
    wh.derive("own", "old-name", lambda logprobs, gold: {"g": logprobs[range(len(gold)), gold]})
    both = wh.sql("FROM own JOIN tokens USING (run, doc, pos)")
    assert len(both) == 6
    assert both["g"].to_list() == pytest.approx(both["gold_logprob"].to_list(), abs=1e-5)


def test_a_format_1_run_keeps_its_warnings(old, cli):
    halved = old.manifest | {"dtype": "bfloat16"}
    old.store.write(old.key, json.dumps(halved).encode())
    assert "rounded logits to bfloat16" in cli("query", "summary", "--run", "old-name").err
    old.ledger.add_notes(retired="document 0 was misread")  # as release 0.2 marked it
    assert "document 0 was misread" in cli("query", "summary", "--run", "old-name").err
