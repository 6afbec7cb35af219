"""Runs `fill` here, or with workers, and tells the user how far it has come."""

import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import Any, NamedTuple

from tailwh.ingest.fill import Computation, Job, fill
from tailwh.ingest.model import devices
from tailwh.ingest.types import Observer, Scores
from tailwh.ingest.workers.pool import Launcher, Pool
from tailwh.ingest.workers.processes import Processes
from tailwh.ingest.workers.worker import Worker
from tailwh.warehouse.errors import TailwhError, first_line, missing_extra


class Hardware(NamedTuple):
    """It says where the models will run. With workers, the device and the GPUs are those of one."""

    device: str
    gpus: list[devices.Gpu]
    launcher: Launcher | None = None


def choose_hardware(
    device: Any, workers: int | None, ray: str | None, stack: ExitStack, models: Sequence[Any] = ()
) -> Hardware:
    """`models` are as the user gave them. The first one that is in memory decides the device."""
    in_memory = [model for model in models if hasattr(model, "device")]
    if not (workers or ray):
        own = str(in_memory[0].device) if in_memory and device is None else None
        chosen = own or devices.choose_device(device)
        return Hardware(chosen, devices.gpus(chosen))
    if in_memory or any(map(callable, models)):
        raise TailwhError("Workers load models by name. Save the model and pass its folder.")
    launcher: Launcher
    imported = sys.modules.get("ray")
    has_joined = imported is not None and imported.is_initialized()
    if ray in (None, "local") and not has_joined:
        launcher = Processes(workers or 1, device and str(device))
    elif find_spec("ray"):
        from tailwh.ingest.workers.cluster import Cluster

        launcher = Cluster(ray, workers, device and str(device), stack)
    else:
        raise missing_extra("--ray", "ray")
    return Hardware(launcher.device, launcher.gpus(), launcher)


class Filled(NamedTuple):
    """It counts the rows that were made, and the seconds that they took after the models loaded."""

    rows: int = 0
    seconds: float = 0.0

    def plus(self, other: "Filled") -> "Filled":
        return Filled(self.rows + other.rows, self.seconds + other.seconds)


class _Progress:
    """It tracks the progress of one job. Any thread may advance it."""

    def __init__(self, job: Job, observer: Observer) -> None:
        self.job, self._observer, self._lock = job, observer, threading.Lock()
        self.began: float | None = None
        self._total: int | None = None
        self._done, self._estimated_at = 0, -1.0

    def advance(self, rows: int) -> None:
        with self._lock:
            now = time.monotonic()
            self.began, self._done = self.began or now, self._done + rows
            if now - self._estimated_at > 1:  # an estimate may visit every partition
                self._total, self._estimated_at = self.job.expected(), now
            total = None if self._total is None else max(self._total, self._done)
            self._observer.progress(self.job.label, self._done, total)


def _answer(task: Any, worker: Worker) -> Scores:
    return worker.compute(task).wait()


def _call(function: Callable[[], Any], _: Worker) -> Any:
    return function()


def _fill_alone(job: Job, probe: str, worker: Worker) -> int | str:
    """This runs in a worker. Returns the number of rows, or why it cannot reach the job's files."""
    store = job.outputs[0].store
    try:
        if not store.read_many([probe]):
            return f"It does not see the warehouse {store.root}"
        job.require_inputs()
    except (TailwhError, OSError) as error:
        return first_line(error).rstrip(".")
    return fill(job, partial(map, worker.compute), worker.notify)


class Filler:
    """Fills jobs that share one computation. It loads, or starts workers, only if there is work."""

    def __init__(
        self, computation: Computation, hardware: Hardware, observer: Observer, stack: ExitStack
    ) -> None:
        self._computation, self._launcher = computation, hardware.launcher
        self._observer, self._stack = observer, stack
        self._progress: _Progress | None = None
        self._loaded: Callable[[Any], Scores] | None = None
        self._pool: Pool | None = None

    def fill(self, job: Job) -> Filled:
        progress = self._progress = _Progress(job, self._observer)
        if self._launcher:
            rows = self._fill_with_workers(job, self._launcher.count)
        else:
            rows = fill(job, self._compute_here, self._observer.notice)
        return Filled(rows, time.monotonic() - progress.began if progress.began else 0.0)

    def map(self, functions: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        """Calls them on the workers, and gives their results in order."""
        return self._workers().map(partial(_call, function) for function in functions)

    def _advance(self, rows: int) -> None:
        if self._progress:
            self._progress.advance(rows)

    def _stored_rows(self) -> int:
        outputs = self._progress.job.outputs if self._progress else []
        return sum(output.reloaded().ledger.rows for output in outputs)

    def _compute_here(self, tasks: Iterator[Any]) -> Iterator[Scores]:
        if self._loaded is None:
            self._observer.stage("Loading weights")
            self._loaded = self._computation.load(self._stack, self._observer.notice, self._advance)
        self._advance(0)
        return map(self._loaded, tasks)

    def _workers(self) -> Pool:
        if self._pool:
            self._advance(0)
            return self._pool
        assert self._launcher
        self._observer.stage("Starting workers")
        told = self._observer.notice, self._advance, self._stored_rows
        self._pool = Pool(self._launcher, self._computation, *told)
        return self._stack.enter_context(closing(self._pool))

    def _compute_on_workers(self, tasks: Iterator[Any]) -> Iterator[Scores]:
        return self._workers().map(partial(_answer, task) for task in tasks)

    def _fill_with_workers(self, job: Job, count: int) -> int:
        """Workers fill parts of the job alone if they can. For the rest, they only compute."""
        results = self._fill_parts(job, iter(job.divide(count)))
        rows = sum(result for result in results if isinstance(result, int))
        obstacle = next((result for result in results if isinstance(result, str)), None)
        if results and not obstacle:
            return rows
        if obstacle and job.reads_warehouse:
            raise TailwhError(
                f"A worker cannot fill {job.label}. {obstacle}.\n"
                "Put the warehouse on a shared file system or on S3."
            )
        if obstacle:
            self._observer.notice(
                f"This process tokenises and writes for the workers, because one cannot do so "
                f"itself. {obstacle}."
            )
        return rows + fill(job, self._compute_on_workers, self._observer.notice)

    def _fill_parts(self, job: Job, parts: Iterator[Job]) -> list[int | str]:
        if (first := next(parts, None)) is None:
            return []
        # A copy of the warehouse lacks this file. Upkeep deletes an old one, so it is renewed.
        store, probe = job.outputs[0].store, f"{job.outputs[0].folder}/{uuid.uuid4().hex}.tmp"
        pool = self._workers()
        pool.before_call = partial(store.write, probe, b"probe")
        try:
            return list(pool.map(partial(_fill_alone, p, probe) for p in chain([first], parts)))
        finally:
            pool.before_call = lambda: None
            with suppress(TailwhError, OSError):
                store.delete([probe])
