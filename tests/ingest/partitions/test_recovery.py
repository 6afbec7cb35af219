"""A run in partitions is made whole after an interrupt, lost commits or a damaged part."""

import random

import pytest
from partitioned_runs import assert_like_unsplit, commits, runs, status
from polars.testing import assert_frame_equal
from support import contents

from tailwh.ingest import shards
from tailwh.ingest.score.scorer import Scorer
from tailwh.ingest.write import committer
from tailwh.warehouse.storage.outputs import Inventory

slow = pytest.mark.slow


@slow
def test_ctrl_c_keeps_every_scored_block(wh, small, path, unsplit, monkeypatch):
    monkeypatch.setattr(shards, "_PARTITION_UNIT_BITS", 8)
    score, scored, allowed = Scorer.score, [], 0

    def interrupted(self, task):
        if len(scored) >= allowed:
            raise KeyboardInterrupt
        scored.append(sum(len(window.scored) for window in task.windows))
        return score(self, task)

    monkeypatch.setattr(Scorer, "score", interrupted)
    for allowed in (4, 21, 24):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            wh.ingest(small, path, keep="none")
        assert status(wh) == [("partial", sum(scored), None)]
    allowed = 1000
    wh.ingest(small, path)
    assert status(wh)[0][1] == sum(scored)
    assert_like_unsplit(wh, unsplit)


@slow
def test_whatever_a_kill_loses_is_made_again_bit_for_bit(wh, folder, small, path, monkeypatch):
    monkeypatch.setattr(shards, "_PARTITION_UNIT_BITS", 8)
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    wh.ingest(small, path, max_tokens=5000)
    before = [contents(wh, view) for view in ("tokens", "documents")]
    files = sorted(folder.rglob("*.commit.json"))
    for lost in random.Random(0).sample(files, len(files) // 3):
        lost.unlink()
    assert status(wh)[0][0] == "partial"
    wh.ingest(small, path, max_tokens=5000)
    for view, rows in zip(("tokens", "documents"), before, strict=True):
        assert_frame_equal(contents(wh, view), rows, check_exact=True)
    assert {output.ledger.rows for output in Inventory(wh._service.store).outputs} == {5000}


@slow
def test_upkeep(wh, cli, folder, small, path, unsplit, monkeypatch):
    monkeypatch.setattr(shards, "_PARTITION_UNIT_BITS", 9)
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    (name,) = wh.ingest(small, path, keep="none")
    before = len(commits(wh))
    assert not cli("compact").status
    assert before > len(commits(wh)) == runs(wh)[name].manifest["partitions"]
    (folder / commits(wh)[-2].key("tokens")).write_bytes(b"cut")
    assert cli("verify").status
    assert status(wh)[0][0] == "partial"
    wh.ingest(small, path)
    assert not cli("verify").status
    assert_like_unsplit(wh, unsplit)
    assert not cli("rm", name).status
    assert not list(folder.rglob("*.parquet"))
