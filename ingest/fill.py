"""The one loop that fills outputs: plan the missing rows, compute them, write them.

Planning, downloading and writing each have a thread, so the models wait for none of them.
"""

import gc
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any, NamedTuple, Protocol

from tailwh.ingest.types import Advance, Scores
from tailwh.ingest.write.committer import Committer, Rows
from tailwh.warehouse.errors import Notify
from tailwh.warehouse.storage.outputs import Output

Compute = Callable[[Iterator[Any]], Iterator[Scores]]  # answers tasks, in their order

_WRITES_IN_FLIGHT = 3  # one on the device, one on its way, and one being written


class Work(NamedTuple):
    """A task for the models, which may go to another process, and what makes rows of its scores."""

    task: Any
    rows: Callable[[Scores], Iterable[Rows]]


class Computation(Protocol):
    """What answers a job's tasks. It can be sent to a worker, which loads it once."""

    def load(self, stack: ExitStack, notify: Notify, advance: Advance) -> Callable[[Any], Scores]:
        """The models stay until the stack closes."""


class Job(ABC):
    """The rows that some outputs lack, within one shard."""

    label: str
    outputs: list[Output]
    reads_warehouse = False  # whether its computation does, so that workers must see that too

    @abstractmethod
    def plan(self, notify: Notify) -> Iterator[Work]:
        """Plans from the current ledgers, so that planning again is safe after any failure."""

    @abstractmethod
    def expected(self) -> int | None:
        """Says about how far its computation will advance, for the progress bar."""

    def divide(self, workers: int) -> Iterable["Job"]:
        """Gives smaller jobs that workers can fill alone. With none, workers only compute."""
        return ()

    def require_inputs(self) -> None:  # noqa: B027
        """Raises an error if this machine cannot read what planning needs."""


class _Writing:
    """Turns scores into committed rows, in the order in which they are added."""

    def __init__(self) -> None:
        self._downloading = ThreadPoolExecutor(1, "tailwh-download")
        self._writing = ThreadPoolExecutor(1, "tailwh-writer")
        self._writes: deque[Future[None]] = deque()
        self._committers: dict[str, Committer] = {}
        self.rows = 0

    def add(self, work: Work, scores: Scores) -> None:
        downloading = self._downloading.submit(scores.wait)
        self._writes.append(self._writing.submit(self._write, work, downloading))
        self.wait(_WRITES_IN_FLIGHT)

    def wait(self, left: int) -> None:
        while self._writes and (self._writes[0].done() or len(self._writes) > left):
            self._writes.popleft().result()

    def _write(self, work: Work, downloading: Future[Scores]) -> None:
        counts: Counter[str] = Counter()
        for rows in work.rows(downloading.result()):
            folder = rows.output.folder
            if folder not in self._committers:
                self._committers[folder] = Committer(rows.output)
            self._committers[folder].add(rows.tables, rows.summary)
            if rows.at_once:
                self._committers[folder].commit()
            counts[folder] += rows.summary["rows"]
        self.rows += max(counts.values(), default=0)

    def close(self) -> None:
        """Commits all that has been computed."""
        self._writing.shutdown()
        self._downloading.shutdown()
        with ExitStack() as stack:
            for committer in self._committers.values():
                stack.callback(committer.close)


def _one_ahead(works: Iterator[Work], thread: ThreadPoolExecutor) -> Iterator[Work]:
    upcoming = thread.submit(lambda: next(works, None))
    while (work := upcoming.result()) is not None:
        upcoming = thread.submit(lambda: next(works, None))
        yield work


def _spare_the_collector(stack: ExitStack) -> None:
    """Short documents make many objects, and each full collection would visit all of torch's."""
    if not gc.get_freeze_count():
        gc.freeze()
        stack.callback(gc.unfreeze)


def fill(job: Job, compute: Compute, notify: Notify) -> int:
    """Returns the number of rows. After an error or Ctrl-C, what was computed is committed."""
    with ExitStack() as stack:
        planning = stack.enter_context(ThreadPoolExecutor(1, "tailwh-planner"))
        writing = stack.enter_context(closing(_Writing()))
        works = _one_ahead(job.plan(notify), planning)
        # A bad corpus, or a shard with nothing to do, shows before any weights are loaded.
        if (first := next(works, None)) is None:
            return 0
        unanswered: deque[Work] = deque()

        def tasks() -> Iterator[Any]:
            for work in chain([first], works):
                unanswered.append(work)
                yield work.task

        answers = compute(tasks())
        _spare_the_collector(stack)
        for scores in answers:
            writing.add(unanswered.popleft(), scores)
        writing.wait(0)
    return writing.rows
