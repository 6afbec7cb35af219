"""The driver of workers that fill whole partitions. It hands those out, and sees no token."""

import math
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import Any

from tailwh.ingest import shift
from tailwh.ingest.backlog import Backlog, Count
from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.lots import Lot, deal
from tailwh.ingest.score.workers import Handle, Message, Relay, count_death, in_order
from tailwh.ingest.stages import Scores, Task
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.outputs import Output

_STOP_SECONDS = 120


def are_enough(lots: list[Lot], workers: int) -> bool:
    """With less than half a partition each, workers would mostly tokenise each other's text."""
    weight = sum(lot.weight for lot in lots)
    return len(lots) > 1 and 2 * weight >= workers * records.PARTITION_BYTES


def _balanced(lots: list[Lot], workers: int) -> list[Lot]:
    """Cut so that they can come out even, and the smallest last. Like ones stay in order."""
    return sorted(chain(*deal(lots, workers)), key=lambda lot: -round(2 * math.log2(lot.weight)))


class Probe:
    """A file by which workers know that their warehouse is the driver's."""

    def __init__(self, output: Output, stack: ExitStack) -> None:
        self._store, self.key = output.store, f"{output.folder}/{uuid.uuid4().hex}.tmp"
        stack.callback(self._remove)

    def place(self) -> None:
        """Again for each use, because upkeep deletes an old one."""
        self._store.write(self.key, b"probe")

    def _remove(self) -> None:
        with suppress(TailwhError, OSError):
            self._store.delete([self.key])


class Crew:
    def __init__(self, workers: list[Handle], probe: Probe, notify: Notify) -> None:
        self._workers, self._probe, self._notify = workers, probe, Relay(notify)
        self._asked: dict[Future[Any], Handle] = {}
        self._given: dict[Handle, list[Lot]] = {}  # to each worker that is on a shift
        self._deaths: Counter[object] = Counter()
        self.rows_scored = 0

    def count(self, partitions: list[Corpus], most: int) -> list[Count]:
        self._probe.place()
        messages = (partial(shift.count, partition, most) for partition in partitions)
        return list(in_order(self._workers, self._notify, messages))

    def score(self, tasks: Iterator[Task]) -> Iterator[Scores]:
        """For a driver that has to plan and write after all."""
        return in_order(self._workers, self._notify, tasks)

    def _ask(self, worker: Handle, message: Message) -> None:
        self._asked[worker.submit(message)] = worker

    def fill(self, backlog: Backlog, lots: list[Lot], on_progress: Callable[[int], None]) -> None:
        try:
            self._fill(backlog, deque(_balanced(lots, len(self._workers))), on_progress)
        finally:  # after an error or Ctrl-C, what the workers have scored is kept
            wait([worker.submit(shift.stop) for worker in self._given], _STOP_SECONDS)

    def _fill(
        self, backlog: Backlog, waiting: deque[Lot], on_progress: Callable[[int], None]
    ) -> None:
        starting = {worker.start(): worker for worker in self._workers}
        idle: list[Handle] = []
        while waiting or self._asked:
            while idle and waiting:
                worker, lot = idle.pop(), waiting.popleft()
                self._probe.place()
                self._given[worker] = [lot]
                self._ask(worker, partial(shift.begin, backlog.share(lot)))
            ready = wait([*self._asked, *starting], return_when=FIRST_COMPLETED).done.pop()
            if ready in starting:
                starting[ready].answer(ready)
                idle.append(starting.pop(ready))
                continue
            worker = self._asked.pop(ready)
            report: shift.Report | None = self._notify.result(worker.answer(ready))
            if report is None:
                lost = self._lost(backlog, self._given.pop(worker))
                waiting = deque(backlog.unfinished([*lost, *waiting]))
                starting[worker.start()] = worker
                continue
            self.rows_scored += report.rows
            backlog.counts |= report.counts
            on_progress(self.rows_scored)
            if report.is_over:
                del self._given[worker]
                idle.append(worker)
            elif not report.wants_share:
                self._ask(worker, shift.report)
            elif waiting:
                self._given[worker].append(lot := waiting.popleft())
                self._ask(worker, partial(shift.give, backlog.share(lot)))
            else:
                self._ask(worker, partial(shift.give, None))

    def _lost(self, backlog: Backlog, given: list[Lot]) -> list[Lot]:
        """Only the ledgers know what a dead worker had committed."""
        backlog.reload()
        lost = backlog.unfinished(given)
        count_death(self._deaths, tuple(map(backlog.missing, lost)), self._notify)
        return lost
