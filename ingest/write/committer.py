"""Gathers scored blocks into parts, and commits them often enough that a crash costs little."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

import pyarrow as pa

from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import combine_summaries, commit_part

COMMIT_SECONDS = 10
_COMMIT_BYTES = 2**28


class Committer:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._tables: list[dict[str, pa.Table]] = []
        self._summaries: list[dict[str, Any]] = []
        self._bytes, self._last_commit = 0, time.monotonic()
        self._thread = ThreadPoolExecutor(1, "tailwh-commit")
        self._commit: Future[None] | None = None

    def add(self, tables: dict[str, pa.Table], summary: dict[str, Any]) -> None:
        if self._commit and self._commit.done():
            self._await_commit()
        if self._summaries and not ranges.joins(self._summaries[-1]["end"], summary["start"]):
            self.flush()
        self._tables.append(tables)
        self._summaries.append(summary)
        self._bytes += sum(table.nbytes for table in tables.values())
        overdue = time.monotonic() - self._last_commit >= COMMIT_SECONDS
        if overdue or self._bytes >= _COMMIT_BYTES:
            self.flush()

    def flush(self) -> None:
        """Start a commit. It runs beside the next blocks, or a GPU would wait for Parquet."""
        self._await_commit()
        pending, summaries, self._tables, self._summaries = self._tables, self._summaries, [], []
        if pending:
            self._commit = self._thread.submit(self._write, pending, combine_summaries(summaries))
        self._bytes, self._last_commit = 0, time.monotonic()

    def _write(self, pending: list[dict[str, pa.Table]], summary: dict[str, Any]) -> None:
        if not self._output.exists():
            raise self._output.was_removed()
        tables = {
            name: pa.concat_tables(piece[name] for piece in pending if name in piece)
            for name in dict.fromkeys(chain(*pending))
        }
        commit_part(self._output.store, self._output.folder, tables, summary)

    def _await_commit(self) -> None:
        commit, self._commit = self._commit, None
        if commit:
            commit.result()

    def close(self) -> None:
        with self._thread:
            self.flush()
            self._await_commit()
