"""Workers, and blocks dealt out to them. The driver commits those, so a death loses no row."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, Protocol

import torch

from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.score.scorer import Scorer, Setup, open_scorer
from tailwh.ingest.stages import Scores, Task
from tailwh.warehouse.errors import Notify, TailwhError

_FINISHED_PER_WORKER = 8  # results that may wait for an earlier block
_ATTEMPTS = 4
_ADVICE_CHARACTERS = 32

Answer = tuple[Any, list[str]]  # a result, and the worker's notices
Message = Task | Callable[["Worker"], Any]


class Worker:
    """What runs in a worker's process."""

    def __init__(self, setup: Setup, threads: int) -> None:
        tune_memory()
        os.environ.setdefault("RAYON_NUM_THREADS", str(threads))  # the tokenizer's
        self.setup = setup
        # The models have a thread of their own, so that messages are answered while they work.
        self.thread = ThreadPoolExecutor(1, "tailwh-scorer", torch.set_num_threads, (threads,))
        self.kept: Any = None  # by one message for the next
        self._stack = ExitStack()
        self._scorer: Scorer | None = None
        self._notices: deque[str] = deque()

    def notify(self, message: str) -> None:
        self._notices.append(message)

    def load(self) -> Scorer:
        if self._scorer is None:
            self._scorer = self._stack.enter_context(open_scorer(self.setup, self.notify))
        return self._scorer

    def _score(self, task: Task) -> Scores:
        return self.load().score(task).wait()

    def answer(self, message: Message) -> Answer:
        if isinstance(message, Task):
            result = self.thread.submit(self._score, message).result()
        else:
            result = message(self)
        return result, [self._notices.popleft() for _ in range(len(self._notices))]


class Handle(Protocol):
    depth: int  # the messages that it should hold at a time

    def start(self) -> Future[Any]:
        """Done when the worker is up, also after a death."""

    def submit(self, message: Message) -> Future[Any]: ...

    def answer(self, submitted: Future[Any]) -> Answer | None:
        """None if the worker died. For a start, it raises what keeps the worker from starting."""


class Relay:
    """Passes on what workers say, once. Each names its own record, so the ending tells a repeat."""

    def __init__(self, notify: Notify) -> None:
        self._notify, self._said = notify, set[str]()

    def __call__(self, message: str) -> None:
        self._notify(message)

    def result(self, answer: Answer | None) -> Any:
        result, notices = answer or (None, [])
        for notice in notices:
            if (advice := notice[-_ADVICE_CHARACTERS:]) not in self._said:
                self._said.add(advice)
                self._notify(notice)
        return result


def count_death(deaths: Counter[Any], work: object, notify: Notify) -> None:
    deaths[work] += 1
    if deaths[work] >= _ATTEMPTS:
        raise TailwhError(
            f"Workers died {_ATTEMPTS} times on the same rows, perhaps for lack of "
            "memory. Lower --workers or --batch-tokens, and run the command again."
        )
    notify("A worker died. Its work is being redone.")


def in_order(workers: list[Handle], notify: Relay, messages: Iterator[Message]) -> Iterator[Any]:
    """Results in the corpus's order, so that adjacent blocks are committed together."""
    # A worker takes messages once it is up, so none waits behind one that cannot start.
    starting = {worker.start(): worker for worker in workers}
    held: dict[Handle, dict[Future[Any], int]] = {}  # by each worker that is up, oldest first
    unanswered: dict[int, Message] = {}
    waiting: deque[int] = deque()
    finished: dict[int, Any] = {}
    deaths: Counter[int] = Counter()
    numbered = enumerate(messages)
    while True:
        room = sum(worker.depth - len(own) for worker, own in held.items())
        while len(waiting) <= room and len(unanswered) < _FINISHED_PER_WORKER * len(workers):
            if (upcoming := next(numbered, None)) is None:
                break
            unanswered[upcoming[0]] = upcoming[1]
            waiting.append(upcoming[0])
        if not unanswered:
            return
        for _ in range(min(room, len(waiting))):
            worker, number = min(held, key=lambda w: len(held[w]) - w.depth), waiting.popleft()
            held[worker][worker.submit(unanswered[number])] = number
        oldest = {next(iter(own)): worker for worker, own in held.items() if own}
        ready = wait([*oldest, *starting], return_when=FIRST_COMPLETED).done.pop()
        if ready in starting:
            starting[ready].answer(ready)
            held[starting.pop(ready)] = {}
            continue
        worker = oldest[ready]
        if (answer := worker.answer(ready)) is None:
            count_death(deaths, held[worker][ready], notify)
            waiting.extendleft(reversed(held.pop(worker).values()))
            starting[worker.start()] = worker
            continue
        finished[held[worker].pop(ready)] = notify.result(answer)
        while (first := next(iter(unanswered), None)) in finished:
            del unanswered[first]
            yield finished.pop(first)


def worker_device(asked: str | None, gpus: int) -> str:
    device = asked if asked and asked != "auto" else "cuda" if gpus else "cpu"
    if device not in ("cpu", "cuda"):
        raise TailwhError("With workers, --device is cpu or cuda. CUDA_VISIBLE_DEVICES picks GPUs.")
    return device
