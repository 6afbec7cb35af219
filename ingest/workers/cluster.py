"""Workers on a Ray cluster."""

import logging
import re
from contextlib import ExitStack
from typing import Any

import ray

from tailwh.ingest.fill import Computation
from tailwh.ingest.model import devices
from tailwh.ingest.workers.pool import Connection, Died, worker_device
from tailwh.ingest.workers.worker import Call, Worker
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
    """A worker, as Ray runs it."""

    def __init__(self, computation: Computation, threads: int) -> None:
        self._worker = Worker(computation, threads)

    def ask(self, call: Call) -> Any:
        return call(self._worker)


class _Remote:
    """A worker that is spoken to through Ray. The pool starts another if it dies."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def ask(self, call: Call) -> Any:
        try:
            return ray.get(self._actor.ask.remote(call))
        except ray.exceptions.RayError as error:
            # A call's own errors come back in its report, so these are about its code.
            is_task_error = isinstance(error, ray.exceptions.RayTaskError)
            if is_task_error or getattr(error, "actor_init_failed", False):
                raise _cannot_start(error) from None
            raise Died from None

    def kill(self) -> None:
        ray.kill(self._actor)


class Cluster:
    """Launches workers on Ray: one for each GPU, or without GPUs for each node."""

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

    def launch(self, index: int, computation: Computation) -> Connection:
        actor = ray.remote(**self._resources)(Actor)
        return _Remote(actor.remote(ray.put(computation), self._threads))
