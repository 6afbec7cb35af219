"""A distribution of the user's own, as a function from token ids to logits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.fingerprint import fingerprint
from tailwh.ingest.model.devices import Placement
from tailwh.ingest.model.engine import Decoder, Engine, Model
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import Notify, TailwhError, first_line
from tailwh.warehouse.hashing import digest

_PROBE_LENGTH = 8
_ROUNDING = 1e-3  # in total variation


def _call(function: Callable[[Tensor], Any], ids: Ints, label: str) -> Tensor:
    try:
        with torch.no_grad():
            result = function(torch.tensor(ids))
    except IndexError as error:
        raise TailwhError(
            f"{label} must take any ids of its tokenizer, but failed on {ids.shape[1]} of up to "
            f"{ids.max()}: {first_line(error)}"
        ) from error
    if not isinstance(result, Tensor | np.ndarray) or result.shape[:-1] != ids.shape:
        found = getattr(result, "shape", type(result).__name__)
        raise TailwhError(
            f"{label} must return logits of shape (batch, length, vocabulary), not {found}."
        )
    return torch.as_tensor(result)


def _require_causal(
    function: Callable[[Tensor], Any], ids: Ints, cuts: Iterable[int], size: int, label: str
) -> None:
    """Other tokens from each cut on must leave the logits before it as they were."""
    whole = _call(function, ids[None], label)[0].float()
    for cut in cuts:
        changed = np.r_[ids[:cut], (ids[cut:] + size // 2) % size]
        logits = _call(function, changed[None], label)[0].float()
        distances = (logits[:cut].softmax(1) - whole[:cut].softmax(1)).abs().sum(1) / 2
        if (distances > _ROUNDING).any():
            raise TailwhError(
                f"{label} looks at later tokens, or is random. At each place it must give the "
                "logits of the next token, from the ids up to that place."
            )


def _require_logits(values: Tensor, label: str) -> None:
    sums = values.sum(-1)
    if (values >= 0).all() and torch.allclose(sums, torch.ones_like(sums), atol=0.01):
        raise TailwhError(
            f"{label} returns probabilities, which as logits would be nearly uniform. "
            "Return their logarithm."
        )


@dataclass
class _Sequences:
    """The sequences are padded on the right, and read again whole for each new token."""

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
        self._tokens, self._checked_length = len(model.tokenizer), _PROBE_LENGTH

    def read(self, windows: Ints, chunks: list[Ints]) -> Iterator[Tensor]:
        if (length := windows.shape[1]) > self._checked_length:  # it may look ahead only late
            cuts = [(self._checked_length + length) // 2, length - 1]
            _require_causal(self._function, windows[0], cuts, self._tokens, self.label)
            self._checked_length = length
        logits = _call(self._function, windows, self.label).flatten(0, 1)
        missing = (0, self.width - logits.shape[1])  # tokens without a logit are impossible
        own = (logits[torch.from_numpy(places)].float().cpu() for places in chunks)
        return (torch.nn.functional.pad(some, missing, value=-torch.inf) for some in own)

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
    """Its identity is its code with all that this holds."""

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
    ids = np.random.default_rng(0).integers(len(tokenizer), size=_PROBE_LENGTH)
    logits = _call(function, ids[None], label).float()
    _require_logits(logits, label)
    _require_causal(function, ids, range(1, _PROBE_LENGTH), len(tokenizer), label)
    if logits.shape[-1] < len(tokenizer):
        version = digest([version, len(tokenizer)])
    return Function(
        label=label,
        version=version,
        tokenizer=tokenizer,
        vocab_size=max(logits.shape[-1], len(tokenizer)),
        parameters=0,
        function=function,
    )
