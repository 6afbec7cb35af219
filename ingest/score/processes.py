"""Workers on this machine. Plain subprocesses: multiprocessing would rerun the user's script."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import torch

from tailwh.ingest.model import devices
from tailwh.ingest.score.scorer import Setup
from tailwh.ingest.score.workers import Answer, Handle, Worker, worker_device
from tailwh.ingest.stages import Task
from tailwh.warehouse.errors import TailwhError

_DEATH = (EOFError, OSError, pickle.UnpicklingError)


class _Process:
    def __init__(self, setup: Setup, threads: int, environment: dict[str, str]) -> None:
        self._greeting, self._environment = (setup, threads), environment
        self._thread = ThreadPoolExecutor(1, "tailwh-worker")
        self._child: Any = None

    def _ask(self, message: Any) -> Any:
        pickle.dump(message, self._child.stdin)
        self._child.stdin.flush()
        return pickle.load(self._child.stdout)

    def start(self) -> Future[Any]:
        self.stop()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,  # Ctrl-C is the driver's
        )
        return self._thread.submit(self._ask, self._greeting)

    def submit(self, task: Task) -> Future[Any]:
        return self._thread.submit(self._ask, task)

    def answer(self, submitted: Future[Any]) -> Answer | None:
        if isinstance(submitted.exception(), _DEATH):
            return None
        answer: Answer | Exception = submitted.result()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()


class ProcessPool:
    def __init__(self, count: int, device: str | None) -> None:
        gpus = torch.cuda.device_count()
        self.device, self._count = worker_device(device, gpus), count
        if self.device == "cuda" and count > gpus:
            raise TailwhError(f"This machine has {gpus} GPUs, too few for {count} workers.")

    def gpu_memories(self) -> list[int]:
        return devices.gpu_memories(self.device)[:1]

    def workers(self, setup: Setup, stack: ExitStack) -> list[Handle]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        threads = max(1, torch.get_num_threads() // self._count)
        handles: list[Handle] = []
        for index in range(self._count):
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            if self.device == "cuda":
                gpu = visible.split(",")[index] if visible else str(index)
                environment["CUDA_VISIBLE_DEVICES"] = gpu
            handles.append(process := _Process(setup, threads, environment))
            stack.callback(process.stop)
        return handles


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a model's code prints must not reach the answers
    setup, threads = pickle.load(sys.stdin.buffer)
    worker = Worker(threads)
    answer: Any = None
    with suppress(Exception):  # the first task meets the same error, and reports it
        worker.load(setup)
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        task = pickle.load(sys.stdin.buffer)
        try:
            answer = worker.score(setup, task)
        except Exception as error:
            answer = error


if __name__ == "__main__":
    with suppress(*_DEATH):  # the driver has gone
        _serve()
