"""Gathers scored blocks into parts, and commits them often enough that a crash costs little."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from tailwh.ingest.kernels.layout import PAIR_LAYOUT, TOKEN_LAYOUT
from tailwh.ingest.model.checkpoint import Checkpoint
from tailwh.ingest.model.split import broken_logits
from tailwh.ingest.score.batches import Output
from tailwh.ingest.score.scorer import Scores
from tailwh.ingest.text.planner import Block
from tailwh.ingest.write import tables as records
from tailwh.warehouse.storage.outputs import Entry
from tailwh.warehouse.storage.parts import combine_records, commit_part
from tailwh.warehouse.storage.ranges import Range

COMMIT_SECONDS = 10
_COMMIT_ROWS = 2**20


class Committer:
    def __init__(self, entry: Entry, output: Output, checkpoint: Checkpoint) -> None:
        self._entry, self._output, self._checkpoint = entry, output, checkpoint
        self._pending: list[tuple[dict[str, pa.Table], dict[str, Any]]] = []
        self._last_commit = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "tailwh-commit")
        self._commit: Future[None] | None = None

    def add(self, block: Block, rows: Range, scores: Scores) -> None:
        start, end = rows
        if self._commit and self._commit.done():
            self._await_commit()
        if self._pending and self._pending[-1][1]["end"] != start:
            self.flush()
        values = scores.records(self._output, start, end)
        is_pair = self._output.oracle is not None
        broken = np.isnan(values[:, (PAIR_LAYOUT if is_pair else TOKEN_LAYOUT).index["entropy"]])
        if broken.any():
            doc = records.keys(block, start, end)["doc"][broken.argmax()]
            label = self._entry.label if is_pair else self._checkpoint.label
            raise broken_logits(label, self._checkpoint.dtype, f"in document {doc}")
        if is_pair:
            tables = records.pair_tables(block, start, end, values)
        else:
            tables = records.run_tables(block, start, end, values, self._checkpoint.tokenizer)
        record = records.commit_record(block, start, end)
        record |= {"devices": [scores.device], "batch_tokens": scores.batch_tokens}
        self._pending.append((tables, record))
        overdue = time.monotonic() - self._last_commit >= COMMIT_SECONDS
        if overdue or end - self._pending[0][1]["start"] >= _COMMIT_ROWS:
            self.flush()

    def flush(self) -> None:
        """Start a commit. It runs beside the next blocks, or a GPU would wait for Parquet."""
        self._await_commit()
        pending, self._pending = self._pending, []
        if pending:
            tables = {kind: pa.concat_tables(p[kind] for p, _ in pending) for kind in pending[0][0]}
            record = combine_records([record for _, record in pending])
            store, folder = self._entry.store, self._entry.folder
            self._commit = self._thread.submit(commit_part, store, folder, tables, record)
        self._last_commit = time.monotonic()

    def _await_commit(self) -> None:
        commit, self._commit = self._commit, None
        if commit:
            commit.result()

    def close(self) -> None:
        with self._thread:
            self.flush()
            self._await_commit()
