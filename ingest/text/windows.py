"""How a document is cut into the model's inputs, and the corpus's rows into work units."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailwh.ingest.stages import Ints
from tailwh.ingest.text.chat import Chat
from tailwh.ingest.text.options import TextOptions
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ranges import Range
from tailwh.warehouse.storage.store import digest

_CLOSING_LENGTH = 128
_SMALLEST_UNIT_BITS = 11
_LARGEST_UNIT_BITS = 20
_UNITS_PER_DOUBLING_BITS = 4
_PARTITION_UNIT_BITS = 17
_UNITS_PER_PARTITION = 17  # about; it only staggers them


@dataclass(frozen=True)
class Windowing:
    """How one model's documents become its inputs."""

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
        """The start and end of each window of a sequence, and the indices of its targets.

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
        """The input that predicts what follows a document, where its last window is full.

        It gives at least the context that a row gets, and adds little to a long document's cost.
        """
        least = max(_CLOSING_LENGTH, self.context - self.stride + 1)
        return min(self.context, least)


def _choose_prefix(
    tokenizer: Tokenizer, options: TextOptions, notify: Notify
) -> tuple[tuple[int, ...], bool]:
    """The tokens before a document, and whether they begin every window."""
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
    if tokenizer.samples:
        variations["corrected_dropout"] = "its tokenizer cut the text at random"
    if options.bos and tokenizer.own_prefix and not tokenizer.adds_bos:
        spelt = tokenizer.spell(np.array(prefix))[0].tobytes().decode(errors="replace")
        variations["corrected_prefix"] = f"its windows did not all begin with {spelt}"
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


def unit_of(row: int) -> tuple[int, int]:
    """The index and size of the work unit of a window that starts at this row.

    Units depend on nothing else, so any set of workers agrees on them. They start small, to
    spread a short run, and grow, to keep a long one in few files. After the first partition
    they all have one size, which fills a GPU.
    """
    partition, offset = divmod(row, ranges.PARTITION_ROWS)
    if partition:
        unit = partition * _UNITS_PER_PARTITION + (offset >> _PARTITION_UNIT_BITS)
        return unit, 1 << _PARTITION_UNIT_BITS
    bits = row.bit_length() - 1 - _UNITS_PER_DOUBLING_BITS
    bits = min(max(bits, _SMALLEST_UNIT_BITS), _LARGEST_UNIT_BITS)
    return (row >> bits) + ((bits - _SMALLEST_UNIT_BITS) << _UNITS_PER_DOUBLING_BITS), 1 << bits
