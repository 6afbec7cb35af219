"""A second engine, with no transformers model in it: each token's logits are a row of a table."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import tiny
import torch

from tailwh.ingest.model.engine import Engine, Model

WIDTH = 400


def table(seed):
    return 2 * torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(seed))


class BigramEngine(Engine):
    device, width, activations = torch.device("cpu"), WIDTH, WIDTH
    dtype = arithmetic = "float32"

    def __init__(self, model):
        self.label, self._model, self._table = model.label, model, table(model.seed)
        self._batches = 0

    def read(self, windows, chunks):
        self._batches += 1
        if self._batches == 3 and self._model.mishap:
            self._model.mishap()
        for places in chunks:
            yield self._table[windows.reshape(-1)[places]]


@dataclass(kw_only=True)
class Bigram(Model):
    seed: int
    mishap: object = None  # called at an engine's third batch
    log: Path | None = None  # gets the id of each process that loads it

    def load(self, placement, context, stack, notify):
        if self.log:
            with self.log.open("a") as file:
                print(os.getpid(), file=file)
        return BigramEngine(self)


def bigram(seed=0, kind=Bigram, **extra):
    names = {"label": f"bigram{seed}", "version": str(seed), "tokenizer": tiny.byte_tokenizer()}
    sizes = {"vocab_size": WIDTH, "parameters": 10**8, "context_limit": 64, "stated_limit": 64}
    return kind(seed=seed, **names, **sizes, **extra)


def die(marker=None):
    """With a marker, only the first process to get here does."""
    try:
        if marker:
            marker.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt(process):
    """As Ctrl-C does, during a batch that takes long."""
    os.kill(process, signal.SIGINT)
    time.sleep(60)
