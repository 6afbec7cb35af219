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
from tailwh.ingest.score.workers import Answer, Handle, Message, Worker, worker_device
from tailwh.warehouse.errors import TailwhError

WORKER_MODULE = __name__
_DEATH = (EOFError, OSError, pickle.UnpicklingError)


class _Process:
    depth = 1  # a pipe is quick

    def __init__(self, setup: Setup, threads: int, environment: dict[str, str]) -> None:
        self._greeting, self._environment = (setup, threads), environment
        self._thread = ThreadPoolExecutor(1, "tailwh-worker")
        self._child: Any = None
        self._started: Future[Any] | None = None  # until it is known to be dead

    def _ask(self, message: Any) -> Any:
        pickle.dump(message, self._child.stdin)
        self._child.stdin.flush()
        return pickle.load(self._child.stdout)

    def start(self) -> Future[Any]:
        if self._started:
            return self._started
        self.stop()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER_MODULE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,  # Ctrl-C is the driver's
        )
        self._started = self._thread.submit(self._ask, self._greeting)
        return self._started

    def submit(self, message: Message) -> Future[Any]:
        return self._thread.submit(self._ask, message)

    def answer(self, submitted: Future[Any]) -> Answer | None:
        if isinstance(submitted.exception(), _DEATH):
            self._started = None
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
        self.device, self.count = worker_device(device, gpus), count
        if self.device == "cuda" and count > gpus:
            raise TailwhError(f"This machine has {gpus} GPUs, too few for {count} workers.")

    def gpus(self) -> list[devices.Gpu]:
        return devices.gpus(self.device)[:1]

    def workers(self, setup: Setup, stack: ExitStack) -> list[Handle]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        threads = max(1, torch.get_num_threads() // self.count)
        handles: list[Handle] = []
        for index in range(self.count):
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
    worker = Worker(*pickle.load(sys.stdin.buffer))
    answer: Any = None
    # If loading fails, the first task meets the same error, and reports it.
    worker.thread.submit(worker.load).exception()
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        message = pickle.load(sys.stdin.buffer)
        try:
            answer = worker.answer(message)
        except Exception as error:
            answer = error


def main() -> None:
    with suppress(*_DEATH):
        _serve()
    os._exit(0)  # the driver has gone, and no thread must go on without it


if __name__ == "__main__":
    main()
