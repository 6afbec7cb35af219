"""What runs in a worker's process. Its models load once, and it takes one call at a time."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.fill import Computation
from tailwh.ingest.types import Scores
from tailwh.warehouse.errors import Notices

Call = Callable[["Worker"], Any]

_REPORT_SECONDS = 0.5


class Report(NamedTuple):
    """What has happened since the last report, and the call's end if it has come."""

    notices: list[str]
    advanced: int
    is_done: bool = False
    result: Any = None
    error: BaseException | None = None


class Worker:
    """Calls and models each have a thread, so that a worker reports, and stops, while they run."""

    def __init__(self, computation: Computation, threads: int) -> None:
        tune_memory()
        os.environ.setdefault("RAYON_NUM_THREADS", str(threads))  # the tokenizer's
        self._notices: deque[str] = deque()
        self._advances: deque[int] = deque()
        self.notify = Notices(self._notices.append)
        self._calls = ThreadPoolExecutor(1, "tailwh-call")
        self._models = ThreadPoolExecutor(1, "tailwh-models", torch.set_num_threads, (threads,))
        self._stack = ExitStack()
        arguments = self._stack, self.notify, self._advances.append
        self._loading = self._models.submit(computation.load, *arguments)
        self._call: Future[Any] = Future()
        self._stopped: Future[None] = Future()

    def wait_for_models(self) -> None:
        """If they fail to load, the first task meets that error, and reports it."""
        wait([self._loading])

    def compute(self, task: Any) -> Scores:
        computing = self._models.submit(self._loading.result(), task)
        either: list[Future[Any]] = [computing, self._stopped]
        wait(either, return_when=FIRST_COMPLETED)
        if not computing.done():
            raise InterruptedError
        return computing.result()

    def begin(self, call: Call) -> Report:
        self._call = self._calls.submit(call, self)
        return self.report()

    def stop(self) -> Report:
        """The call commits what is finished, without waiting for the task in hand."""
        if not self._stopped.done():
            self._stopped.set_result(None)
        return self.report()

    def report(self) -> Report:
        is_done = bool(wait([self._call], _REPORT_SECONDS).done)
        notices = [self._notices.popleft() for _ in range(len(self._notices))]
        advanced = sum(self._advances.popleft() for _ in range(len(self._advances)))
        if not is_done:
            return Report(notices, advanced)
        error = self._call.exception()
        return Report(notices, advanced, True, None if error else self._call.result(), error)
