"""Workers on this machine. Plain subprocesses: multiprocessing would rerun the user's script."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Any

import torch

from tailwh.ingest.fill import Computation
from tailwh.ingest.model import devices
from tailwh.ingest.workers.pool import Connection, Died, worker_device
from tailwh.ingest.workers.worker import Call, Worker
from tailwh.warehouse.errors import TailwhError

_BROKEN_PIPE = (EOFError, OSError, ValueError, pickle.UnpicklingError)


class _Process:
    """A worker that is spoken to through its standard input and output."""

    def __init__(self, computation: Computation, threads: int, environment: dict[str, str]) -> None:
        self._greeting = pickle.dumps((computation, threads))
        self._child: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the process that the user started
        )

    def ask(self, call: Call) -> Any:
        message, self._greeting = self._greeting + pickle.dumps(call), b""
        try:
            self._child.stdin.write(message)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        except _BROKEN_PIPE:
            raise Died from None

    def kill(self) -> None:
        with suppress(OSError), self._child:
            self._child.kill()


class Processes:
    """Launches workers here, each with one GPU or a share of the cores."""

    def __init__(self, count: int, device: str | None) -> None:
        gpus = torch.cuda.device_count()
        self.device, self.count = worker_device(device, gpus), count
        if self.device == "cuda" and count > gpus:
            raise TailwhError(f"This machine has {gpus} GPUs, too few for {count} workers.")
        self._threads = max(1, torch.get_num_threads() // count)

    def gpus(self) -> list[devices.Gpu]:
        return devices.gpus(self.device)[:1]

    def launch(self, index: int, computation: Computation) -> Connection:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        if self.device == "cuda":
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = (
                visible.split(",")[index] if visible else str(index)
            )
        return _Process(computation, self._threads, environment)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a model's code prints must not reach the answers
    worker = Worker(*pickle.load(sys.stdin.buffer))
    while True:
        call = pickle.load(sys.stdin.buffer)
        pickle.dump(call(worker), answers)
        answers.flush()


if __name__ == "__main__":
    try:
        with suppress(*_BROKEN_PIPE):
            _serve()
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(0)  # no thread must go on without the process that started it
