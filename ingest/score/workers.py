"""Scoring on several workers. Planning and commits stay here, so a lost worker loses no row."""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from typing import Any, Protocol

import torch

from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.score.scorer import Scorer, Setup, open_scorer
from tailwh.ingest.stages import Scores, Task
from tailwh.warehouse.errors import Notify, TailwhError

_FINISHED_PER_WORKER = 8  # results that may wait for an earlier block
_ATTEMPTS = 4

Answer = tuple[Scores, list[str]]


class Worker:
    """What runs in a worker's process."""

    def __init__(self, threads: int) -> None:
        tune_memory()
        torch.set_num_threads(threads)
        self._stack = ExitStack()
        self._scorer: Scorer | None = None
        self._notices: list[str] = []

    def load(self, setup: Setup) -> Scorer:
        if self._scorer is None:
            self._scorer = self._stack.enter_context(open_scorer(setup, self._notices.append))
        return self._scorer

    def score(self, setup: Setup, task: Task) -> Answer:
        scores = self.load(setup).score(task)
        scores.wait()
        return scores, self._notices


class Handle(Protocol):
    def start(self) -> Future[Any]:
        """Done when the worker is up, also after a death."""

    def submit(self, task: Task) -> Future[Any]: ...

    def answer(self, submitted: Future[Any]) -> Answer | None:
        """None if the worker died."""


def in_order(workers: list[Handle], notify: Notify, tasks: Iterator[Task]) -> Iterator[Scores]:
    """Results in the corpus's order, so that adjacent blocks are committed together."""
    # A worker takes tasks once it is up, so none waits behind one that cannot start.
    starting = {worker.start(): worker for worker in workers}
    free: deque[Handle] = deque()
    running: dict[Future[Any], tuple[Handle, int]] = {}
    unanswered: dict[int, Task] = {}
    waiting: deque[int] = deque()
    finished: dict[int, Scores] = {}
    failures: Counter[int] = Counter()
    said: set[str] = set()
    numbered = enumerate(tasks)
    while True:
        while len(waiting) <= len(free) and len(unanswered) < _FINISHED_PER_WORKER * len(workers):
            if (upcoming := next(numbered, None)) is None:
                break
            unanswered[upcoming[0]] = upcoming[1]
            waiting.append(upcoming[0])
        if not unanswered:
            return
        while free and waiting:
            worker, number = free.popleft(), waiting.popleft()
            running[worker.submit(unanswered[number])] = worker, number
        ready = wait([*running, *starting], return_when=FIRST_COMPLETED).done.pop()
        if ready in starting:
            free.append(starting.pop(ready))
            continue
        worker, number = running.pop(ready)
        if (answer := worker.answer(ready)) is None:
            failures[number] += 1
            if failures[number] >= _ATTEMPTS:
                raise TailwhError(
                    f"Workers died {_ATTEMPTS} times on the same rows, perhaps for lack of "
                    "memory. Lower --workers or --batch-tokens, and run the command again."
                )
            notify("A worker died. Its work is being redone.")
            waiting.appendleft(number)
            starting[worker.start()] = worker
            continue
        free.append(worker)
        finished[number], notices = answer
        for notice in notices:
            if notice not in said:
                said.add(notice)
                notify(notice)
        while (first := next(iter(unanswered), None)) in finished:
            del unanswered[first]
            yield finished.pop(first)


def worker_device(asked: str | None, gpus: int) -> str:
    device = asked if asked and asked != "auto" else "cuda" if gpus else "cpu"
    if device not in ("cpu", "cuda"):
        raise TailwhError("With workers, --device is cpu or cuda. CUDA_VISIBLE_DEVICES picks GPUs.")
    return device
