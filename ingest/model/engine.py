"""The seam for models. Windows of token ids go in, and chunks of logits come out.

A `Model` is what planning needs to know, and costs no weights. Loading it gives an `Engine`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor

from tailwh.ingest.model import devices
from tailwh.ingest.model.head import Head
from tailwh.ingest.model.precision import full_precision
from tailwh.ingest.model.sharing import Sharing
from tailwh.ingest.model.sweeps import own_name
from tailwh.ingest.types import Ints, Tree
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.identity import model_id


class Decoding(Protocol):
    """A decoding holds some sequences that are being continued."""

    states: Tensor  # for the token after each

    def select(self, rows: Ints, room: int, *, keep: bool = True) -> Self:
        """Gives these rows, with room for so many more tokens.

        Without `keep`, this one is used up.
        """


class Decoder(Protocol):
    """Runs an engine one token at a time."""

    engine: "Engine"

    def start(self, prompts: list[Ints], room: int) -> Any:
        """Gives a `Decoding`, which will grow by at most `room` tokens."""

    def advance(self, decoding: Any, tokens: Ints) -> Any:
        """Gives it one token longer."""

    def head_weight(self) -> Tensor:
        """Gives the head's weight, of shape (width, hidden size)."""


class Engine(ABC):
    """A loaded model. One without a separate `head` gives its logits as its states."""

    label: str
    device: torch.device
    width: int  # of the logits
    dtype: str
    arithmetic: str  # for `runs.arithmetic`
    activations: int  # about how many numbers a token takes in one layer, to size batches by
    path = "its own layers"  # in words, for `tailwh doctor`
    sharing = Sharing()
    head: Head | None = None  # with one, its states can be kept and replayed

    @abstractmethod
    def read(self, windows: Ints, chunks: list[Ints]) -> Iterator[Tensor]:
        """Gives the states at each chunk of places, in turn.

        `windows` is (batch, length), padded on the right. Places count through all of it.
        """

    def reads_trees(self) -> bool:
        """Says whether it can read the shared beginning of several windows once."""
        return False

    def read_tree(self, tree: Tree, chunks: list[Ints]) -> Iterator[Tensor]:
        """Works as `read` does, with the tree's nodes as the places."""
        raise NotImplementedError

    def logits(self, states: Tensor) -> Tensor:
        """Gives float32 logits of shape (rows, width)."""
        return self.head(states) if self.head else states.float()

    def weights(self) -> Iterator[Tensor]:
        """Gives the weights that take room on torch's devices."""
        return iter(())

    def decoder(self, stack: ExitStack, notify: Notify) -> Decoder:
        raise TailwhError(f"{self.label} can score text, but cannot generate it.")


@dataclass(kw_only=True)
class Model(ABC):
    """A model before it is loaded: its identity, its tokenizer and its limits."""

    engine: ClassVar[str] = "transformers"
    can_generate: ClassVar[bool] = True
    has_states: ClassVar[bool] = False  # which a run can keep
    takes_dtype: ClassVar[bool] = False  # whether its precision is ours to choose

    label: str
    version: str  # of its weights
    tokenizer: Any  # from transformers
    vocab_size: int
    parameters: int
    dtype: str = "float32"
    variations: dict[str, Any] = field(default_factory=dict)  # the rest of its identity: edits
    source: str | None = None  # from where it can be loaded again, in any dtype
    loaded_on: str | None = None  # the device of a model that is in memory already
    hidden_size: int = 0  # of the head's input
    cached_numbers: int = 0  # the keys and values that generation keeps for each token
    context_limit: int | None = None
    stated_limit: int | None = None  # without what scaled RoPE adds
    file_bytes: int | None = None  # of a GGUF file
    tokenizer_source: str | None = None  # where --tokenizer gave it one

    @property
    def id(self) -> str:
        """The id is equal for models that compute the same."""
        return model_id(self.version, self.dtype, self.variations)

    @property
    def name(self) -> str:
        return own_name(self.label).lower().removesuffix(".gguf") or "model"

    @property
    def stem(self) -> str:
        """Gives the model's part of its runs' names."""
        return self.name if self.dtype == "float32" else f"{self.name}-{self.dtype}"

    @property
    def weight_bytes(self) -> int:
        return devices.weight_bytes(self.parameters, self.dtype)

    @property
    def stays_on_cpu(self) -> bool:
        """Says whether some of it runs on the CPU whatever the device."""
        return False

    def end_ids(self) -> list[int]:
        """Gives the tokens with which its makers say that a sample may end."""
        return []

    @abstractmethod
    def load(
        self, placement: devices.Placement, context: int, stack: ExitStack, notify: Notify
    ) -> Engine:
        """Any change to a model in memory lasts until the stack closes."""


def placements(models: Sequence[Model], device: str) -> list[devices.Placement]:
    chosen = devices.place(device, [model.weight_bytes for model in models])
    for index, model in enumerate(models):
        # A model in memory stays on its GPU, unless it is the first and another was asked for.
        is_on_gpu = devices.kind_of(model.loaded_on or "") == devices.kind_of(device) == "cuda"
        if model.loaded_on and is_on_gpu and (index or device == "cuda"):
            chosen[index] = devices.Placement(model.loaded_on)
    return chosen


def load_models(
    models: Sequence[Model], device: str, context: int, stack: ExitStack, notify: Notify
) -> list[Engine]:
    """Loads the models side by side. Full precision lasts until the stack closes."""
    stack.enter_context(full_precision())
    placed = zip(models, placements(models, device), strict=True)
    return [model.load(placement, context, stack, notify) for model, placement in placed]
