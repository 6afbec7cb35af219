"""Workers on a Ray cluster."""

import logging
import re
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, cast

import ray

from tailwh.ingest.model import devices
from tailwh.ingest.score.scorer import Setup
from tailwh.ingest.score.workers import Answer, Handle, Message, Worker, worker_device
from tailwh.warehouse.errors import TailwhError, first_line

_ERROR_LINE = re.compile(r"^\w[\w.]*Error: .*", re.MULTILINE)


def _cannot_start(error: Exception) -> TailwhError:
    """Ray quotes the worker's traceback, whose last error is the cause."""
    cause = [first_line(error), *_ERROR_LINE.findall(str(error))][-1]
    return TailwhError(
        f"A Ray worker cannot start: {cause}\n"
        "Install this version of tailwh, with the same libraries, on every node."
    )


class Actor:
    """Ray warns of stored arguments to a constructor, and would unpickle a bare one every call."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._worker: Worker | None = None

    def up(self) -> None:
        """Does nothing, so it is safe to retry without end."""

    def answer(self, stored_setup: list[Any], message: Message) -> Answer:
        self._worker = self._worker or Worker(ray.get(stored_setup[0]), self._threads)
        return self._worker.answer(message)


class _Remote:
    depth = 2  # the next block crosses the network while this one is scored

    def __init__(self, actor: Any, stored_setup: list[Any]) -> None:
        self._actor, self._stored_setup = actor, stored_setup
        self._started: Future[Any] = Future()

    def start(self) -> Future[Any]:
        # Ray fails calls to a restarting worker at once, and a restart can take any time.
        up = self._actor.up.options(max_task_retries=-1).remote()
        self._started = cast(Future[Any], up.future())
        return self._started

    def submit(self, message: Message) -> Future[Any]:
        return cast(Future[Any], self._actor.answer.remote(self._stored_setup, message).future())

    def answer(self, submitted: Future[Any]) -> Answer | None:
        try:
            return cast(Answer, submitted.result())
        except ray.exceptions.RayError as error:
            if submitted is self._started:  # a death would have been retried
                raise _cannot_start(error) from None
            if not isinstance(error, ray.exceptions.RayTaskError):
                return None
            if isinstance(error.cause, TailwhError):
                raise error.cause from None
            if isinstance(error.cause, ImportError | ray.exceptions.RaySystemError):
                raise _cannot_start(error) from None
            raise


class RayPool:
    def __init__(
        self, address: str | None, count: int | None, device: str | None, stack: ExitStack
    ) -> None:
        if not ray.is_initialized():
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise TailwhError(f"Cannot reach Ray at {address}: {first_line(error)}") from None
            stack.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        self.device = worker_device(device, gpus)
        on_gpus = self.device == "cuda"
        self.count = count or (gpus if on_gpus else len(cores))
        most, kind = (gpus, "GPUs") if on_gpus else (sum(cores), "cores")
        if not 0 < self.count <= most:
            raise TailwhError(f"Ray has {most} {kind}, too few for {self.count or 1} workers.")
        # The most threads each with which all workers still fit on the nodes.
        sizes = range(1, max(cores, default=0) + 1)
        fitting = (n for n in sizes if sum(c // n for c in cores) >= self.count)
        self._threads = max(fitting, default=1)
        self._resources = {"num_gpus": 1, "num_cpus": 0} if on_gpus else {"num_cpus": self._threads}

    def gpus(self) -> list[devices.Gpu]:
        if self.device != "cuda":
            return []
        ask = ray.remote(**self._resources)(devices.gpus)
        try:
            return list(ray.get(ask.remote(self.device)))
        except ray.exceptions.RayError as error:
            raise _cannot_start(error) from None

    def workers(self, setup: Setup, stack: ExitStack) -> list[Handle]:
        remote = ray.remote(**self._resources, max_restarts=-1)(Actor)
        stored_setup = [ray.put(setup)]
        actors = [remote.remote(self._threads) for _ in range(self.count)]
        for actor in actors:
            stack.callback(ray.kill, actor)
        return [_Remote(actor, stored_setup) for actor in actors]
