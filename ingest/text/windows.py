"""How a document is cut into the model's inputs, and the corpus's rows into work units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tailwh.ingest.stages import Ints
from tailwh.ingest.text.options import TextOptions
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ranges import Range

_SMALLEST_UNIT_BITS = 11
_LARGEST_UNIT_BITS = 20
_UNITS_PER_DOUBLING_BITS = 4


@dataclass(frozen=True)
class Windowing:
    context: int
    stride: int
    prefix: tuple[int, ...]  # the tokens before a document
    prefix_every_window: bool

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


def choose_windowing(
    tokenizer: Tokenizer, context: int, options: TextOptions, notify: Notify
) -> Windowing:
    if options.stride and options.stride > context:
        raise TailwhError(f"--stride cannot exceed the context, {context}.")
    label, start = tokenizer.label, tokenizer.start_id
    prefix = (start,) if options.bos and start is not None else ()
    if options.bos and not prefix:
        notify(f"{label} has no BOS or EOS token, so a document's first token gets no row.")
    every_window = bool(prefix) and tokenizer.adds_bos
    if every_window and context == 1:
        raise TailwhError(f"{label} starts every window with BOS: --context must be 2 or more.")
    stride = min(options.stride or context, context - every_window)
    return Windowing(context, stride, prefix, every_window)


def unit_of(row: int) -> tuple[int, int]:
    """The index and size of the work unit of a window that starts at this row.

    Units depend on nothing else, so any set of workers agrees on them. They start small, to
    spread a short run, and grow, to keep a long one in few files.
    """
    bits = row.bit_length() - 1 - _UNITS_PER_DOUBLING_BITS
    bits = min(max(bits, _SMALLEST_UNIT_BITS), _LARGEST_UNIT_BITS)
    return (row >> bits) + ((bits - _SMALLEST_UNIT_BITS) << _UNITS_PER_DOUBLING_BITS), 1 << bits
