"""Fills in the rows that runs lack. Planning and writing overlap with scoring, on threads."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from typing import TypeVar

from tailwh.ingest.model.checkpoint import Checkpoint
from tailwh.ingest.request import Observer, Request
from tailwh.ingest.score.batches import Output, Task
from tailwh.ingest.score.scorer import Scores
from tailwh.ingest.text.planner import Block, Planner
from tailwh.ingest.write.committer import Committer
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Entry

Item = TypeVar("Item")
Job = tuple[Block, Task]
Engine = Callable[[Iterator[Job]], Iterator[tuple[Job, Scores]]]

_WRITES_IN_FLIGHT = 2
_UNLIMITED = 2**62


def _one_ahead(items: Iterator[Item], thread: ThreadPoolExecutor) -> Iterator[Item]:
    def advance() -> Item | None:
        return next(items, None)

    upcoming = thread.submit(advance)
    while (item := upcoming.result()) is not None:
        upcoming = thread.submit(advance)
        yield item


class Pipeline:
    def __init__(
        self,
        entries: dict[Output, Entry],
        checkpoints: list[Checkpoint],
        planner: Planner,
        request: Request,
        observer: Observer,
    ) -> None:
        self._ledgers = {output: entry.ledger for output, entry in entries.items()}
        self._committers = {
            output: Committer(entry, output, checkpoints[output.model])
            for output, entry in entries.items()
        }
        self._planner, self._request, self._observer = planner, request, observer
        self._label = " + ".join(entry.run for entry in entries.values() if not entry.oracle_run)
        self._limits = {
            output: ledger.target(ledger.limit) or _UNLIMITED
            for output, ledger in self._ledgers.items()
        }
        self._missing = ranges.merge(
            gap
            for output, ledger in self._ledgers.items()
            for gap in ranges.gaps(ledger.covered, 0, self._limits[output])
        )
        self.rows_scored, self.seconds = 0, 0.0

    def _resume_point(self) -> tuple[int, int]:
        """A document from which planning rebuilds the first block with work, whole."""
        block_rows = self._planner.block_rows
        window_start = max(0, self._missing[0][0] - self._planner.windowing.context)
        known = (
            (commit.record["first_doc"], commit.record["first_doc_row"])
            for ledger in self._ledgers.values()
            for commit in ledger.live
            if 0 < commit.start <= window_start // block_rows * block_rows
        )
        return max(known, default=(0, 0))

    def _jobs(self) -> Iterator[Job]:
        shard, shards = self._request.shard
        last_limit = max(ledger.limit or _UNLIMITED for ledger in self._ledgers.values())
        for block in self._planner.blocks(*self._resume_point()):
            if self._planner.corpus_rows is not None:
                for ledger in self._ledgers.values():
                    ledger.set_corpus_rows(self._planner.corpus_rows)
            wanted = {
                output: gaps
                for output, ledger in self._ledgers.items()
                if (
                    gaps := ranges.gaps(
                        ledger.covered, block.start, min(block.end, self._limits[output])
                    )
                )
            }
            if wanted and block.unit % shards == shard:
                yield block, Task(block.windows, wanted)
            if block.end >= min(last_limit, self._missing[-1][1]):
                return

    def _report(self) -> None:
        end = min(self._planner.estimated_rows or _UNLIMITED, self._missing[-1][1])
        left = ranges.size((start, min(stop, end)) for start, stop in self._missing if start < end)
        total = None if end == _UNLIMITED else max(left // self._request.shard[1], self.rows_scored)
        self._observer.progress(self._label or "pairs", self.rows_scored, total)

    def _write(self, job: Job, scores: Scores) -> None:
        block, task = job
        for output, wanted in task.wanted.items():
            for rows in wanted:
                self._committers[output].add(block, rows, scores)
        self.rows_scored += ranges.size(ranges.merge(chain(*task.wanted.values())))
        self._report()

    def _close(self) -> None:
        with ExitStack() as stack:
            for committer in self._committers.values():
                stack.callback(committer.close)

    def run(self, start_engine: Callable[[ExitStack], Engine]) -> None:
        if not self._missing:
            return
        with ExitStack() as stack:
            # Runs last, also after an error or Ctrl-C: what was scored is kept.
            stack.callback(self._close)
            writer = stack.enter_context(ThreadPoolExecutor(1, "tailwh-writer"))
            reader = stack.enter_context(ThreadPoolExecutor(1, "tailwh-reader"))
            jobs = _one_ahead(self._jobs(), reader)
            # A bad corpus, or a shard with nothing to do, shows before any weights are loaded.
            if (first := next(jobs, None)) is None:
                return
            engine = start_engine(stack)
            began = time.monotonic()
            self._report()
            writes: deque[Future[None]] = deque()
            for job, scores in engine(chain([first], jobs)):
                writes.append(writer.submit(self._write, job, scores))
                while writes and (writes[0].done() or len(writes) > _WRITES_IN_FLIGHT):
                    writes.popleft().result()
            for write in writes:
                write.result()
            self._close()
            self.seconds = time.monotonic() - began
