"""Plans, scores and writes shares of a corpus. Each step has a thread, so they overlap."""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from typing import TypeVar

from tailwh.ingest.backlog import Share
from tailwh.ingest.stages import Block, Engine, Measure, Scores, Task
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.storage import ranges

Item = TypeVar("Item")

_WRITES_IN_FLIGHT = 3  # one on the device, one on its way, and one being written


def _one_ahead(items: Iterator[Item], thread: ThreadPoolExecutor) -> Iterator[Item]:
    upcoming = thread.submit(lambda: next(items, None))
    while (item := upcoming.result()) is not None:
        upcoming = thread.submit(lambda: next(items, None))
        yield item


def _spare_the_collector(stack: ExitStack) -> None:
    """Short documents make many objects, and each full collection would visit all of torch's."""
    if not gc.get_freeze_count():
        gc.freeze()
        stack.callback(gc.unfreeze)


class Pipeline:
    def __init__(
        self,
        writers: dict[Measure, Writer],
        planner: Planner,
        marks: dict[str, int],
        on_progress: Callable[[int], None] = lambda _: None,
        on_corpus_end: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`marks` go into every commit."""
        self._writers, self._planner, self._marks = writers, planner, marks
        self._on_progress, self._on_corpus_end = on_progress, on_corpus_end
        self._unscored: deque[tuple[Block, Task]] = deque()
        self._downloading = ThreadPoolExecutor(1, "tailwh-download")
        self._writing = ThreadPoolExecutor(1, "tailwh-writer")
        self._closing = threading.Lock()
        self.rows_scored, self.seconds = 0, 0.0
        self.counts: dict[int, int] = {}  # the rows of partitions that were planned to their end

    def _tasks(self, share: Share) -> Iterator[Task]:
        last = max(gaps[-1][1] for gaps in share.wanted.values())
        for block in share.blocks(self._planner):
            if self._planner.corpus_rows is not None:
                self._on_corpus_end(self._planner.corpus_rows)
            if block.end > block.rows_end:
                self.counts[share.lot.partition] = block.rows_end - block.origin
            here = {m: ranges.within(g, block.start, block.end) for m, g in share.wanted.items()}
            task = Task(block.windows, {measure: gaps for measure, gaps in here.items() if gaps})
            if task.wanted and share.lot.has(block.unit):
                self._unscored.append((block, task))
                yield task
            if block.end >= last:
                return

    def _write(self, block: Block, task: Task, downloading: Future[Scores]) -> None:
        scores = downloading.result()
        for measure, wanted in task.wanted.items():
            for start, end in wanted:
                self._writers[measure].add(block, start, end, scores, self._marks)
        written = ranges.merge(chain(*task.wanted.values()))
        self.rows_scored += ranges.size(ranges.within(written, block.start, block.rows_end))
        self._on_progress(self.rows_scored)

    def close(self) -> None:
        """Commits every block that has been scored. Another thread may call it, to end a run."""
        with self._closing, ExitStack() as stack:
            for writer in self._writers.values():
                stack.callback(writer.committer.close)
            self._writing.shutdown()
            self._downloading.shutdown()

    def run(self, shares: Iterable[Share], start_engine: Callable[[ExitStack], Engine]) -> None:
        with ExitStack() as stack:
            reader = stack.enter_context(ThreadPoolExecutor(1, "tailwh-reader"))
            # Also after an error or Ctrl-C, and without waiting for the reader.
            stack.callback(self.close)
            tasks = _one_ahead(chain.from_iterable(map(self._tasks, shares)), reader)
            # A bad corpus, or a shard with nothing to do, shows before any weights are loaded.
            if (first := next(tasks, None)) is None:
                return
            engine = start_engine(stack)
            _spare_the_collector(stack)
            began = time.monotonic()
            self._on_progress(0)
            writes: deque[Future[None]] = deque()
            for scores in engine(chain([first], tasks)):
                block, task = self._unscored.popleft()
                downloading = self._downloading.submit(scores.wait)
                writes.append(self._writing.submit(self._write, block, task, downloading))
                while writes and (writes[0].done() or len(writes) > _WRITES_IN_FLIGHT):
                    writes.popleft().result()
            for write in writes:
                write.result()
            self.close()
            self.seconds = time.monotonic() - began
