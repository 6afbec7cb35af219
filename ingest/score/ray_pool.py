"""Scoring on Ray workers. Planning and commits stay here, so a lost worker loses no row."""

import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self, cast
from unittest import mock

import torch

from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.model import devices
from tailwh.ingest.pipeline import Engine, Job
from tailwh.ingest.request import Request
from tailwh.ingest.score.batches import Task
from tailwh.ingest.score.scorer import Scorer, Scores, Setup, open_scorer
from tailwh.warehouse.errors import Notify, TailwhError, first_line, missing_extra

_FINISHED_PER_WORKER = 8  # results that may wait for an earlier block
_ATTEMPTS = 4


class Worker:
    """Ray warns of constructor arguments in its store, so each call brings the setup's reference.

    It comes in a list, or Ray would fetch and unpickle the tokenizers for every call.
    """

    def __init__(self, threads: int) -> None:
        tune_memory()
        torch.set_num_threads(threads)
        self._stack = ExitStack()
        self._scorer: Scorer | None = None
        self._notices: list[str] = []

    def answer(self) -> None:
        """Does nothing, so it is safe to retry without end."""

    def load(self, stored_setup: list[Any]) -> None:
        """Not in the constructor, whose errors Ray would report as a crash."""
        if self._scorer is None:
            import ray

            setup = ray.get(stored_setup[0])
            self._scorer = self._stack.enter_context(open_scorer(setup, self._notices.append))

    def score(self, stored_setup: list[Any], task: Task) -> tuple[Scores, list[str]]:
        self.load(stored_setup)
        assert self._scorer
        scores = self._scorer.score(task)
        for event in scores.copied:
            event.synchronize()
        return replace(scores, copied=[]), self._notices


def without_api_server() -> AbstractContextManager[Any]:
    """Ray's API server asks cloud metadata addresses where it runs, even with reporting off."""
    return mock.patch("ray._private.node.Node.start_api_server")


def _when_up(worker: Any) -> Any:
    """Ray fails calls to a restarting worker at once, and a restart can take any time."""
    return worker.answer.options(max_task_retries=-1).remote()


class RayPool:
    def __init__(self, request: Request, notify: Notify) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if not request.ray:  # despite its name, this keeps a local Ray on loopback everywhere
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        try:
            import ray
        except ImportError:
            raise missing_extra("--ray" if request.ray else "--workers", "ray") from None
        self._ray: Any = ray
        self._request, self._notify = request, notify
        self._started_here = not ray.is_initialized()
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        request, ray = self._request, self._ray
        if self._started_here:
            local = {
                "address": "local",
                "num_cpus": max(torch.get_num_threads(), request.workers or 1),
                "include_dashboard": False,
                "object_store_memory": 2**30,
            }
            where = {"address": request.ray} if request.ray else local
            try:
                with without_api_server():
                    ray.init(**where, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise TailwhError(
                    f"Cannot reach Ray at {where['address']}: {first_line(error)}"
                ) from None
        try:
            self._divide_resources()
        except TailwhError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._started_here:
            self._ray.shutdown()

    def _divide_resources(self) -> None:
        request = self._request
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        asked = request.device if request.device != "auto" else None
        self.device = devices.kind_of(asked or ("cuda" if gpus else "cpu"))
        if self.device not in ("cpu", "cuda") or (asked and asked != self.device):
            raise TailwhError(
                "With workers, --device is cpu or cuda. CUDA_VISIBLE_DEVICES picks GPUs."
            )
        on_gpus = self.device == "cuda"
        self._count = request.workers or (gpus if on_gpus else len(cores))
        most, kind = (gpus, "GPUs") if on_gpus else (sum(cores), "cores")
        if not 0 < self._count <= most:
            raise TailwhError(f"Ray has {most} {kind}, too few for {self._count or 1} workers.")
        # The most threads each with which all workers still fit on the nodes.
        fitting = (
            n
            for n in range(max(cores, default=0), 0, -1)
            if sum(c // n for c in cores) >= self._count
        )
        self._threads = next(fitting, 1)
        self._resources = {"num_gpus": 1, "num_cpus": 0} if on_gpus else {"num_cpus": self._threads}

    @contextmanager
    def engine(self, setup: Setup) -> Iterator[Engine]:
        remote = self._ray.remote(**self._resources, max_restarts=-1)(Worker)
        stored_setup = [self._ray.put(setup)]
        workers = [remote.remote(self._threads) for _ in range(self._count)]
        try:
            # Only the first is awaited: a busy cluster may have no room yet for the others.
            self._ray.wait([worker.load.remote(stored_setup) for worker in workers])
            yield lambda jobs: self._in_order(jobs, workers, stored_setup)
        finally:
            for worker in workers:
                self._ray.kill(worker)

    def _result(self, reference: Any) -> Scores | None:
        """None if the worker died."""
        try:
            scores, notices = self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, TailwhError):
                raise error.cause from None
            raise
        except self._ray.exceptions.RayError:
            return None
        for notice in notices:
            if notice not in self._said:
                self._said.add(notice)
                self._notify(notice)
        return cast(Scores, scores)

    def _in_order(
        self, jobs: Iterator[Job], workers: list[Any], stored_setup: list[Any]
    ) -> Iterator[tuple[Job, Scores]]:
        """Results in the corpus's order, so that adjacent blocks are committed together."""
        # A worker takes tasks once it has answered, so none waits behind one that cannot start.
        starting = {_when_up(worker): worker for worker in workers}
        free: deque[Any] = deque()
        running: dict[Any, tuple[Any, int]] = {}
        open_jobs: dict[int, Job] = {}
        finished: dict[int, Scores] = {}
        failures: dict[int, int] = {}
        redo: deque[int] = deque()
        numbered, exhausted = enumerate(jobs), False
        while open_jobs or not exhausted:
            while free and (
                redo or (not exhausted and len(open_jobs) < _FINISHED_PER_WORKER * len(workers))
            ):
                if not redo:
                    if (upcoming := next(numbered, None)) is None:
                        exhausted = True
                        break
                    open_jobs[upcoming[0]] = upcoming[1]
                    redo.append(upcoming[0])
                worker, number = free.popleft(), redo.popleft()
                running[worker.score.remote(stored_setup, open_jobs[number][1])] = worker, number
            if not open_jobs and exhausted:
                return
            (ready,), _ = self._ray.wait([*running, *starting])
            if ready in starting:
                free.append(starting.pop(ready))
                continue
            worker, number = running.pop(ready)
            if (scores := self._result(ready)) is None:
                failures[number] = failures.get(number, 0) + 1
                if failures[number] >= _ATTEMPTS:
                    raise TailwhError(
                        f"Workers died {_ATTEMPTS} times on the same rows, perhaps for lack of "
                        "memory. Lower --workers or --batch-tokens, and run the command again."
                    )
                self._notify("A worker died. Its work is being redone.")
                redo.append(number)
                starting[_when_up(worker)] = worker
                continue
            free.append(worker)
            finished[number] = scores
            while open_jobs and (first := next(iter(open_jobs))) in finished:
                yield open_jobs.pop(first), finished.pop(first)
