"""How a document is cut into the model's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailwh.ingest.text.chat import Chat
from tailwh.ingest.text.options import TextOptions
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ranges import Range

_CLOSING_LENGTH = 128


@dataclass(frozen=True)
class Windowing:
    """A windowing says how one model's documents become its inputs."""

    context: int
    stride: int
    prefix: tuple[int, ...]  # the tokens before a document
    prefix_every_window: bool
    special_tokens: bool = False
    separator: str = ""
    chat: Chat | None = None
    turn_ends: tuple[int, ...] = ()
    vocab_size: int | None = None  # given ids lie under it
    disputed: tuple[str, ...] = ()  # special strings that a model and its oracle read differently
    variations: dict[str, Any] = field(default_factory=dict)  # further parts of a run's identity

    def plan(self, length: int, intervals: list[Range]) -> Iterator[tuple[int, int, Ints]]:
        """Gives the start and end of each window of a sequence, and the indices of its targets.

        A window's last token is only a target. Tokens outside the intervals, such as a prompt,
        shape the windows like any others, but get no rows.
        """
        first, end = 1, min(self.context + 1, length)
        while first < end:
            inside = [np.arange(*part) for part in ranges.within(intervals, first, end)]
            if inside:
                yield max(0, end - 1 - self.context), end, np.concatenate(inside)
            first, end = end, min(end + self.stride, length)

    @property
    def closing_length(self) -> int:
        """Gives the input that predicts what follows a document, where its last window is full.

        It gives at least the context that a row gets, and adds little to a long document's cost.
        """
        least = max(_CLOSING_LENGTH, self.context - self.stride + 1)
        return min(self.context, least)


def _choose_prefix(
    tokenizer: Tokenizer, options: TextOptions, notify: Notify
) -> tuple[tuple[int, ...], bool]:
    """Gives the tokens before a document, and whether they begin every window."""
    label, start = tokenizer.label, tokenizer.start_id
    if not options.bos:
        return (), False
    if tokenizer.own_prefix:
        return tokenizer.own_prefix, True
    if start is not None:
        return (start,), options.bos_every_window
    if options.bos_every_window:
        raise TailwhError(f"{label} has no BOS or EOS token. Leave out --bos-every-window.")
    notify(f"{label} has no BOS or EOS token, so a document's first token gets no row.")
    return (), False


def _variations(
    tokenizer: Tokenizer, prefix: tuple[int, ...], options: TextOptions
) -> dict[str, Any]:
    variations: dict[str, Any] = {}
    if len(prefix) > 1:
        variations["prefix"] = list(prefix)
    if options.special_tokens:
        variations["special_tokens"] = digest(sorted(tokenizer.added.items()))[:16]
    if options.prompt_separator:
        variations["prompt_separator"] = options.prompt_separator
    return variations


def choose_windowing(
    tokenizer: Tokenizer, context: int, options: TextOptions, notify: Notify
) -> Windowing:
    if options.stride and options.stride > context:
        raise TailwhError(f"--stride cannot exceed the context, {context}.")
    prefix, every_window = _choose_prefix(tokenizer, options, notify)
    room = context - len(prefix) * every_window
    if room < 1:
        raise TailwhError(
            f"{tokenizer.label} starts every window with BOS: "
            f"--context must be {len(prefix) + 1} or more."
        )
    return Windowing(
        context,
        min(options.stride or context, room),
        prefix,
        every_window,
        special_tokens=options.special_tokens,
        separator=options.prompt_separator or "",
        variations=_variations(tokenizer, prefix, options),
    )
