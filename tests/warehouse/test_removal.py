"""rm, interrupted or beside an ingest, and other commands that end early."""

import json

import pytest
import tiny
from support import contents

from tailwh.ingest.score.scorer import Scorer
from tailwh.warehouse.storage.store import LocalStore


def leftovers(folder):
    return [path for name in ("parts", "manifests") for path in (folder / name).rglob("*.*")]


@pytest.mark.slow
@pytest.mark.parametrize("deleted", [0, 1, 5])
@pytest.mark.parametrize("later", ["rm", "verify", "compact", "ingest"])
def test_a_later_command_finishes_a_killed_rm(later, deleted, wh, cli, small, folder, monkeypatch):
    wh.ingest(small, ["some text"], name="gone")
    delete = LocalStore.delete

    def killed(self, keys):
        delete(self, list(keys)[:deleted])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "delete", killed)
        assert cli("rm", "gone").status
    assert cli("runs", "--format", "json").rows() == []
    arguments = {"rm": ["gone"], "ingest": ["--model", small, "--max-tokens", 1, "--name", "new"]}
    assert not cli(later, *arguments.get(later, [])).status
    assert not [path for path in leftovers(folder) if "gone" in str(path.relative_to(folder))]


def test_parts_without_a_manifest_can_be_removed(wh, cli, small, folder):
    wh.ingest(small, ["some text"], name="lost")
    for manifest in (folder / "manifests").iterdir():
        manifest.unlink()
    advice = cli("verify").out.partition("tailwh rm ")[2].partition(")")[0]
    assert not cli("rm", advice).status
    assert not leftovers(folder)


def test_an_ingest_whose_run_is_removed_says_so(cli, small, corpus, folder, monkeypatch):
    from tailwh.warehouse.storage.removal import remove_runs

    score, calls = Scorer.score, []

    def removing(self, task):
        if len(calls) == 1:
            remove_runs(LocalStore(str(folder)), ["doomed"])
        calls.append(task)
        return score(self, task)

    monkeypatch.setattr(Scorer, "score", removing)
    cli("ingest", "--model", small, "--corpus", corpus, "--name", "doomed").refused("was removed")
    assert not leftovers(folder)


def test_a_limit_bounds_the_work_beside_a_shards_rows(wh, small, corpus):
    wh.ingest(small, corpus, shard=(3, 4))
    before = len(contents(wh, "tokens"))
    wh.ingest(small, corpus, max_tokens=100)
    assert wh.sql("SELECT tokens, status FROM runs").row(0) == (before + 100, "partial")


@pytest.mark.parametrize("shard", ["0/1", "0/2"])
def test_a_refused_ingest_leaves_no_run(shard, cli, small, folder, tmp_path):
    (tmp_path / "a.jsonl").write_text("{broken\n")
    cli("ingest", "--model", small, "--corpus", "a.jsonl", "--shard", shard).refused("line 1")
    assert not leftovers(folder)


def test_a_crash_leaves_no_empty_run_either(wh, small, folder, monkeypatch):
    monkeypatch.setattr(Scorer, "score", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        wh.ingest(small, ["some text"])
    assert not leftovers(folder)


def test_the_only_manifest_is_damaged(wh, cli, small, folder):
    wh.ingest(small, ["some text"], name="x")
    (manifest,) = (path for path in (folder / "manifests").iterdir() if "+" not in path.name)
    manifest.write_text("{")
    cli("query", "summary").refused("is damaged", manifest.name)
    wh.ingest(small, ["some text"], name="x")
    assert not cli("verify").status


def test_a_stored_name_that_is_not_utf_8_breaks_no_query(wh, small, folder):
    wh.ingest(small, ["some text"], name="x")
    (manifest,) = (path for path in (folder / "manifests").iterdir() if "+" not in path.name)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"corpus": "caf\udce9.txt"}))
    assert wh.sql("SELECT DISTINCT corpus FROM tokens").item() == "caf\\udce9.txt"


def test_two_folders_with_the_same_weights_get_a_notice(cli, tmp_path):
    a, b, c = (tiny.save(tmp_path / name, tiny.make_model()) for name in "abc")
    assert "same weights" in cli("ingest", "--model", a, "--model", b, "--max-tokens", 5).err
    assert "same weights" in cli("ingest", "--model", c, "--max-tokens", 5).err
    assert len(cli("runs", "--format", "json").rows()) == 1
