"""A distribution of the user's own, as a function from token ids to logits."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.behaviour import summarise
from tailwh.ingest.fingerprint import fingerprint
from tailwh.ingest.model.devices import Placement
from tailwh.ingest.model.engine import Decoder, Engine, Model
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import Notify, TailwhError

_PROBE_LENGTH = 8


def _call(function: Callable[[Tensor], Any], ids: Ints, label: str) -> Tensor:
    with torch.no_grad():
        result = function(torch.tensor(ids))
    if not isinstance(result, Tensor | np.ndarray) or result.shape[:-1] != ids.shape:
        found = getattr(result, "shape", type(result).__name__)
        raise TailwhError(
            f"{label} must return logits of shape (batch, length, vocabulary), not {found}."
        )
    return torch.as_tensor(result)


@dataclass
class _Sequences:
    """Padded on the right, and read again whole for each new token."""

    ids: Ints
    lengths: Ints
    states: Tensor

    def select(self, rows: Ints, room: int, *, keep: bool = True) -> "_Sequences":
        return _Sequences(self.ids[rows], self.lengths[rows], self.states[rows])


class FunctionEngine(Engine):
    """It is its own decoder."""

    device = torch.device("cpu")
    dtype = arithmetic = "float32"
    path = "its own function"

    def __init__(self, model: "Function") -> None:
        self.label, self._function, self.engine = model.label, model.function, self
        self.width = self.activations = model.vocab_size

    def read(self, windows: Ints, chunks: list[Ints]) -> Iterator[Tensor]:
        logits = _call(self._function, windows, self.label).flatten(0, 1)
        return (logits[torch.from_numpy(places)].float().cpu() for places in chunks)

    def decoder(self, stack: ExitStack, notify: Notify) -> Decoder:
        return self  # type: ignore[return-value]

    def _after(self, ids: Ints, lengths: Ints) -> _Sequences:
        (states,) = self.read(ids, [np.arange(len(ids)) * ids.shape[1] + lengths - 1])
        return _Sequences(ids, lengths, states)

    def start(self, prompts: list[Ints], room: int) -> _Sequences:
        lengths = np.array(list(map(len, prompts)))
        padded = [np.pad(prompt, (0, lengths.max() - len(prompt))) for prompt in prompts]
        return self._after(np.stack(padded), lengths)

    def advance(self, decoding: _Sequences, tokens: Ints) -> _Sequences:
        ids = np.pad(decoding.ids, ((0, 0), (0, 1)))
        ids[np.arange(len(ids)), decoding.lengths] = tokens
        return self._after(ids, decoding.lengths + 1)

    def head_weight(self) -> Tensor:
        raise TailwhError(f"basis_aware needs an output head, and {self.label} is a function.")


@dataclass(kw_only=True)
class Function(Model):
    """Its identity is its code with all that this holds, and what it gives on a probe."""

    engine = "function"

    function: Callable[[Tensor], Any]

    def load(self, placement: Placement, context: int, stack: ExitStack, notify: Notify) -> Engine:
        return FunctionEngine(self)


def is_function(model: Any) -> bool:
    return callable(model) and not hasattr(model, "config")


def from_function(function: Any, tokenizer: Any) -> Function:
    label = str(getattr(function, "__name__", type(function).__name__)).strip("<>")
    if tokenizer is None:
        raise TailwhError(f"{label} is a function, so it needs tokenizer=.")
    version = fingerprint(function, label)[:32]
    ids = np.random.default_rng(0).integers(len(tokenizer), size=(2, _PROBE_LENGTH))
    half = _PROBE_LENGTH // 2
    ids[1, :half] = ids[0, :half]
    logits = _call(function, ids, label).float()
    first, second = logits[:, :half].softmax(-1)
    if not torch.allclose(first, second, atol=1e-4, equal_nan=True):
        raise TailwhError(
            f"{label} looks at later tokens, or is random. At each place it must give the logits "
            "of the next token, from the ids up to that place."
        )
    return Function(
        label=label,
        version=version,
        tokenizer=tokenizer,
        vocab_size=logits.shape[-1],
        parameters=0,
        probe=summarise(logits[0]),
        function=function,
    )
