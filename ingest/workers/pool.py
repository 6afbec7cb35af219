"""Hands calls to workers, and repeats those of a worker that dies. The ledger makes that safe."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from queue import PriorityQueue
from typing import Any, Protocol

from tailwh.ingest.fill import Computation
from tailwh.ingest.model.devices import Gpu
from tailwh.ingest.types import Advance
from tailwh.ingest.workers.worker import Call, Report, Worker
from tailwh.warehouse.errors import Notify, TailwhError

_AHEAD = 8  # calls for each worker that may wait for an earlier one's result
_ATTEMPTS = 4
_STOP_SECONDS = 120


class Died(Exception):
    """The worker's process is gone."""


class Connection(Protocol):
    """The way to one worker."""

    def ask(self, call: Call) -> Any:
        """Runs it there and waits for its result, or raises Died."""

    def kill(self) -> None: ...


class Launcher(Protocol):
    """Starts workers, on this machine or on a cluster."""

    device: str
    count: int

    def gpus(self) -> list[Gpu]:
        """Gives the GPUs of one worker.

        They decide the dtype, which is part of a run's identity.
        """

    def launch(self, index: int, computation: Computation) -> Connection:
        """It does not wait for the worker to be up."""


@dataclass(order=True)
class _Waiting:
    """A call that no worker has taken. The earliest goes first, also when it is repeated."""

    number: int
    call: Call | None = field(compare=False)  # none tells a worker's thread to end
    result: Future[Any] = field(compare=False, default_factory=Future)


def worker_device(asked: str | None, gpus: int) -> str:
    if asked in (None, "auto"):
        return "cuda" if gpus else "cpu"
    if asked not in ("cpu", "cuda"):
        raise TailwhError("With workers, --device is cpu or cuda. CUDA_VISIBLE_DEVICES picks GPUs.")
    return asked


class Pool:
    """A thread looks after each worker. It takes calls only while that worker is up."""

    def __init__(
        self,
        launcher: Launcher,
        computation: Computation,
        notify: Notify,
        advance: Advance,
        stored: Callable[[], int],
    ) -> None:
        """`stored` counts committed rows: deaths add up only while that stands still."""
        self._launcher, self._computation = launcher, computation
        self._notify, self._advance, self._stored = notify, advance, stored
        self.before_call: Callable[[], None] = lambda: None
        self._waiting: PriorityQueue[_Waiting] = PriorityQueue()
        self._numbers, self._deaths = count(), Counter[object]()
        self._failure: Future[None] = Future()
        self._is_closing = False
        self._connections: dict[int, Connection] = {}
        self._busy = [threading.Lock() for _ in range(launcher.count)]
        for index in range(launcher.count):
            threading.Thread(target=self._look_after, args=[index], daemon=True).start()

    def map(self, calls: Iterable[Call]) -> Iterator[Any]:
        """Gives the results in order, so that adjacent rows are committed together."""
        pending: deque[Future[Any]] = deque()
        try:
            for call in calls:
                waiting = _Waiting(next(self._numbers), call)
                pending.append(waiting.result)
                self._waiting.put(waiting)
                while pending and (pending[0].done() or len(pending) > _AHEAD * len(self._busy)):
                    yield self._result(pending.popleft())
        except TailwhError:  # a broken record does not cost the rows before it
            if not self._failure.done():
                yield from map(self._result, pending)
            raise
        yield from map(self._result, pending)

    def _result(self, future: Future[Any]) -> Any:
        # Once polars is imported, Ctrl-C does not end a wait that has no timeout.
        while not wait([future, self._failure], 1, FIRST_COMPLETED).done:
            continue
        return future.result() if future.done() else self._failure.result()

    def _look_after(self, index: int) -> None:
        try:
            while not self._is_closing:
                with self._busy[index]:
                    if self._is_closing:
                        return
                    self._connections[index] = self._launcher.launch(index, self._computation)
                self._serve(index)
        except BaseException as error:
            with suppress(InvalidStateError):  # only the first is told
                self._failure.set_exception(error)

    def _serve(self, index: int) -> None:
        """Serves one worker until it dies or the pool closes."""
        connection, taken = self._connections[index], None
        try:
            connection.ask(Worker.wait_for_models)
            self._advance(0)
            while (taken := self._waiting.get()).call:
                with self._busy[index]:
                    if self._is_closing:
                        return
                    taken.result.set_result(self._run(connection, taken.call))
        except Died:
            connection.kill()
            if not self._is_closing:
                self._count_death(taken.number if taken else f"the start of {index}")
                if taken:
                    self._waiting.put(taken)

    def _run(self, connection: Connection, call: Call) -> Any:
        self.before_call()
        report: Report = connection.ask(partial(Worker.begin, call=call))
        while True:
            for notice in report.notices:
                self._notify(notice)
            if report.advanced:
                self._advance(report.advanced)
            if report.error:
                raise report.error
            if report.is_done:
                return report.result
            report = connection.ask(Worker.stop if self._is_closing else Worker.report)

    def _count_death(self, during: object) -> None:
        self._deaths[key := (during, self._stored())] += 1
        if self._deaths[key] >= _ATTEMPTS:
            raise TailwhError(
                f"Workers died {_ATTEMPTS} times on the same rows, perhaps for lack of "
                "memory. Lower --workers or --batch-tokens, and run the command again."
            )
        self._notify(f"A worker died ({self._deaths.total()} so far). Its work is being redone.")

    def close(self) -> None:
        """After an error or Ctrl-C, each worker first commits what it has finished."""
        self._is_closing = True
        for _ in self._busy:
            self._waiting.put(_Waiting(-1, None))
        try:
            for busy in self._busy:
                if busy.acquire(timeout=_STOP_SECONDS):
                    busy.release()
        finally:
            for connection in self._connections.values():
                connection.kill()
