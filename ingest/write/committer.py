"""Gathers scored blocks into parts, and commits them often enough that a crash costs little."""

import os
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import combine_summaries, commit_encoded, encode_part

COMMIT_SECONDS = 10
_COMMIT_BYTES = 2**28
_THREADS = min(6, os.cpu_count() or 1)  # each holds a part while it encodes that


class Rows(NamedTuple):
    """It holds some rows of one output, ready to be committed."""

    output: Output
    tables: dict[str, pa.Table]
    summary: dict[str, Any]
    at_once: bool = False  # whether they must be stored before any rows that follow


class Committer:
    """Holds one output's rows until a part is due."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._tables: list[dict[str, pa.Table]] = []
        self._summaries: list[dict[str, Any]] = []
        self._bytes, self._last_commit = 0, time.monotonic()
        self._threads = ThreadPoolExecutor(_THREADS, "tailwh-commit")
        self._commits: deque[Future[None]] = deque()

    def add(self, tables: dict[str, pa.Table], summary: dict[str, Any]) -> None:
        self._await_commits(_THREADS)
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
        self._await_commits(_THREADS - 1)
        pending, summaries, self._tables, self._summaries = self._tables, self._summaries, [], []
        if pending:
            summary, before = combine_summaries(summaries), list(self._commits)[-1:]
            self._commits.append(self._threads.submit(self._write, pending, summary, before))
        self._bytes, self._last_commit = 0, time.monotonic()

    def _write(
        self,
        pending: list[dict[str, pa.Table]],
        summary: dict[str, Any],
        before: list[Future[None]],
    ) -> None:
        """Parts are encoded side by side, but committed in order, so a crash leaves no gap."""
        files = encode_part(
            {
                name: pa.concat_tables(piece[name] for piece in pending if name in piece)
                for name in dict.fromkeys(chain(*pending))
            }
        )
        for commit in before:
            commit.result()
        if not self._output.exists():
            raise self._output.was_removed()
        commit_encoded(self._output.store, self._output.folder, files, summary)

    def _await_commits(self, left: int) -> None:
        """Waits until only so many commits are under way.

        It raises the error of any that has failed.
        """
        while self._commits and (len(self._commits) > left or self._commits[0].done()):
            self._commits.popleft().result()

    def commit(self) -> None:
        """Returns once all that was added is stored."""
        self.flush()
        self._await_commits(0)

    def close(self) -> None:
        with self._threads:
            self.commit()
