"""Parts are encoded side by side, and committed in order."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailwh.ingest.write import committer
from tailwh.warehouse.storage import parts
from tailwh.warehouse.storage.outputs import Output, initialise
from tailwh.warehouse.storage.store import LocalStore

FACTS = {"documents": 0, "scored_documents": 0, "devices": [], "batch_tokens": 1}


@pytest.mark.parametrize("fails", [False, True])
def test_a_slow_part_is_not_overtaken_and_a_failed_one_leaves_no_gap(fails, tmp_path, monkeypatch):
    initialise(store := LocalStore(str(tmp_path)))
    output = Output(store, {"format": 2, "run": "r", "id": "a"}).claim()
    second_is_encoded, committed = threading.Event(), []

    def encode(tables):
        if tables["t"]["n"][0].as_py() == 0:
            assert second_is_encoded.wait(60)
            if fails:
                raise OSError("no room")
        second_is_encoded.set()
        return {}

    monkeypatch.setattr(committer, "_THREADS", 2)
    monkeypatch.setattr(committer, "encode_part", encode)
    monkeypatch.setattr(committer, "commit_encoded", lambda *given: committed.append(given[-1]))
    writer = committer.Committer(output)
    for n in range(2):
        writer.add({"t": pa.table({"n": [n]})}, {"start": n, "end": n + 1, **FACTS})
        writer.flush()
    if fails:
        with pytest.raises(OSError, match="no room"):
            writer.close()
    else:
        writer.close()
    assert [summary["start"] for summary in committed] == ([] if fails else [0, 1])


def test_rows_keep_their_lists_when_they_are_grouped_by_tier(monkeypatch):
    monkeypatch.setattr(parts, "_LIST_GROUP_ROWS", 7)
    rng = np.random.default_rng(0)
    lists = [rng.integers(99, size=rng.integers(4)).tolist() for _ in range(90)]
    whole = pa.table({"pos": range(90), "tier": rng.integers(3, size=90), "counts": lists})
    table = pa.concat_tables([whole[3:4], whole[4:4], whole[4:50], whole[55:]])
    file = pq.ParquetFile(pa.BufferReader(parts.encode_part({"spectra": table})["spectra"]))
    assert file.read().to_pylist() == sorted(table.to_pylist(), key=lambda row: row["tier"])
    for group in map(file.read_row_group, range(file.num_row_groups)):
        assert len(group) <= 7
        assert len(group["tier"].unique()) == 1
