"""Fills in the rows that outputs lack. Planning and writing overlap with scoring, on threads."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from typing import TypeVar

from tailwh.ingest.stages import Block, Engine, Measure, Observer, Scores, Task
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output

Item = TypeVar("Item")

_WRITES_IN_FLIGHT = 2
_UNLIMITED = 2**62


def _one_ahead(items: Iterator[Item], thread: ThreadPoolExecutor) -> Iterator[Item]:
    upcoming = thread.submit(lambda: next(items, None))
    while (item := upcoming.result()) is not None:
        upcoming = thread.submit(lambda: next(items, None))
        yield item


class Pipeline:
    def __init__(
        self,
        outputs: dict[Measure, Output],
        writers: dict[Measure, Writer],
        planner: Planner,
        shard: tuple[int, int],
        max_tokens: int | None,
        observer: Observer,
    ) -> None:
        self._ledgers = {measure: output.ledger for measure, output in outputs.items()}
        self._writers, self._planner, self._observer = writers, planner, observer
        self._shard, self._shards = shard
        self._label = " + ".join(dict.fromkeys(output.run for output in outputs.values()))
        self._limits = {
            measure: ledger.target(max_tokens) or _UNLIMITED
            for measure, ledger in self._ledgers.items()
        }
        self._missing = ranges.merge(chain(*self._wanted(0, _UNLIMITED).values()))
        self._unscored: deque[tuple[Block, Task]] = deque()
        self.rows_scored, self.seconds = 0, 0.0

    def _wanted(self, start: int, end: int) -> dict[Measure, list[ranges.Range]]:
        wanted = {}
        for measure, ledger in self._ledgers.items():
            if gaps := ranges.gaps(ledger.covered, start, min(end, self._limits[measure])):
                wanted[measure] = gaps
        return wanted

    def _resume_point(self) -> tuple[int, int]:
        """A document from which planning rebuilds the first block with work, whole."""
        block_rows = self._planner.block_rows
        window_start = max(0, self._missing[0][0] - self._planner.windowing.context)
        known = (
            (commit.summary["first_doc"], commit.summary["first_doc_row"])
            for ledger in self._ledgers.values()
            for commit in ledger.live
            if 0 < commit.start <= window_start // block_rows * block_rows
        )
        return max(known, default=(0, 0))

    def _tasks(self) -> Iterator[Task]:
        for block in self._planner.blocks(*self._resume_point()):
            if self._planner.corpus_rows is not None:
                for ledger in self._ledgers.values():
                    ledger.set_corpus_rows(self._planner.corpus_rows)
            task = Task(block.windows, self._wanted(block.start, block.end))
            if task.wanted and block.unit % self._shards == self._shard:
                self._unscored.append((block, task))
                yield task
            if block.end >= self._missing[-1][1]:
                return

    @property
    def estimated_rows(self) -> int | None:
        """Of a finished output."""
        end = min(self._planner.estimated_rows or _UNLIMITED, self._missing[-1][1])
        return None if end == _UNLIMITED else end

    def _report(self) -> None:
        end = self.estimated_rows or _UNLIMITED
        left = ranges.size((start, min(stop, end)) for start, stop in self._missing if start < end)
        total = None if end == _UNLIMITED else max(left // self._shards, self.rows_scored)
        self._observer.progress(self._label, self.rows_scored, total)

    def _write(self, block: Block, task: Task, scores: Scores) -> None:
        facts = {"devices": [scores.device], "batch_tokens": scores.batch_tokens}
        for measure, wanted in task.wanted.items():
            for start, end in wanted:
                values, extras = scores.values(measure, start, end), scores.extras.get(measure)
                self._writers[measure].add(block, start, end, values, extras, **facts)
        self.rows_scored += ranges.size(ranges.merge(chain(*task.wanted.values())))
        self._report()

    def _close(self) -> None:
        with ExitStack() as stack:
            for writer in self._writers.values():
                stack.callback(writer.committer.close)

    def run(self, start_engine: Callable[[ExitStack], Engine]) -> None:
        if not self._missing:
            return
        with ExitStack() as stack:
            # Runs last, also after an error or Ctrl-C: what was scored is kept.
            stack.callback(self._close)
            writer = stack.enter_context(ThreadPoolExecutor(1, "tailwh-writer"))
            reader = stack.enter_context(ThreadPoolExecutor(1, "tailwh-reader"))
            tasks = _one_ahead(self._tasks(), reader)
            # A bad corpus, or a shard with nothing to do, shows before any weights are loaded.
            if (first := next(tasks, None)) is None:
                return
            engine = start_engine(stack)
            began = time.monotonic()
            self._report()
            writes: deque[Future[None]] = deque()
            for scores in engine(chain([first], tasks)):
                writes.append(writer.submit(self._write, *self._unscored.popleft(), scores))
                while writes and (writes[0].done() or len(writes) > _WRITES_IN_FLIGHT):
                    writes.popleft().result()
            for write in writes:
                write.result()
            self._close()
            self.seconds = time.monotonic() - began
