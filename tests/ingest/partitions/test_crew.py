"""Worker processes fill partitions, and keep their rows when one dies or is interrupted."""

import os
import shutil

import pytest
import tiny
from partitioned import jsonl
from partitioned_runs import status
from support import assert_same_rows

from tailwh.ingest import crew, filling, shift
from tailwh.ingest.corpus import records
from tailwh.ingest.write.writer import Writer

slow = pytest.mark.slow


@slow
def test_workers_fill_their_own_partitions_and_outlive_a_death(
    wh, folder, small, other, path, split, tokenised, monkeypatch, capfd
):
    wh.ingest(small, path, oracle=other, max_tokens=500)
    ask, killed = crew.Crew._ask, []

    def kill_one_at_its_second_share(self, worker, message):
        if getattr(message, "func", None) is shift.give and not killed:
            killed.append(worker._child.kill())
        ask(self, worker, message)

    monkeypatch.setattr(crew.Crew, "_ask", kill_one_at_its_second_share)
    monkeypatch.setattr(filling, "_COUNTED_HERE", 0)
    monkeypatch.setattr(Writer, "add", lambda *_, **__: pytest.fail("the driver wrote rows"))
    tokenised.clear()
    wh.ingest(small, path, oracle=other, workers=2, max_tokens=10**6)
    assert capfd.readouterr().err.count("A worker died") == 1
    assert not tokenised
    assert not list(folder.rglob("*.tmp"))
    assert_same_rows(wh, split)


@slow
def test_ctrl_c_makes_workers_commit(wh, small, tmp_path, monkeypatch):
    (path := tmp_path / "long.jsonl").write_text(jsonl([tiny.PROSE] * 40))
    monkeypatch.setattr(records, "PARTITION_BYTES", os.path.getsize(path) // 2)
    fill, reported = crew.Crew.fill, []

    def interrupt(rows):
        if rows:
            reported.append(rows)
            raise KeyboardInterrupt

    monkeypatch.setattr(crew.Crew, "fill", lambda self, *work: fill(self, *work[:2], interrupt))
    with pytest.raises(KeyboardInterrupt):
        wh.ingest(small, path, workers=1, keep="none")
    assert status(wh)[0][1] >= reported[0]


@slow
def test_a_worker_that_sees_only_a_copy_is_served_by_the_driver(
    wh, folder, small, other, path, split, tmp_path, monkeypatch, capfd
):
    brief, copy = filling.Brief, tmp_path / "copy"

    def elsewhere(**fields):
        shutil.copytree(folder, copy)
        return brief(**fields | {"warehouse": str(copy)})

    monkeypatch.setattr(filling, "Brief", elsewhere)
    wh.ingest(small, path, oracle=other, workers=1)
    assert "does not see the warehouse" in capfd.readouterr().err
    assert not list(copy.rglob("*.parquet"))
    assert_same_rows(wh, split)
