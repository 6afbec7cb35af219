"""Gathers scored blocks into parts, and commits them often enough that a crash costs little."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import combine_summaries, commit_part

COMMIT_SECONDS = 10
_COMMIT_ROWS = 2**20


class Committer:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._tables: list[dict[str, pa.Table]] = []
        self._summaries: list[dict[str, Any]] = []
        self._last_commit = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "tailwh-commit")
        self._commit: Future[None] | None = None

    def add(self, tables: dict[str, pa.Table], summary: dict[str, Any]) -> None:
        if self._commit and self._commit.done():
            self._await_commit()
        if self._summaries and self._summaries[-1]["end"] != summary["start"]:
            self.flush()
        self._tables.append(tables)
        self._summaries.append(summary)
        overdue = time.monotonic() - self._last_commit >= COMMIT_SECONDS
        if overdue or summary["end"] - self._summaries[0]["start"] >= _COMMIT_ROWS:
            self.flush()

    def flush(self) -> None:
        """Start a commit. It runs beside the next blocks, or a GPU would wait for Parquet."""
        self._await_commit()
        pending, summaries, self._tables, self._summaries = self._tables, self._summaries, [], []
        if pending:
            tables = {name: pa.concat_tables(p[name] for p in pending) for name in pending[0]}
            where = self._output.store, self._output.folder
            summary = combine_summaries(summaries)
            self._commit = self._thread.submit(commit_part, *where, tables, summary)
        self._last_commit = time.monotonic()

    def _await_commit(self) -> None:
        commit, self._commit = self._commit, None
        if commit:
            commit.result()

    def close(self) -> None:
        with self._thread:
            self.flush()
            self._await_commit()
