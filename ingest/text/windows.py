"""How a document is cut into the model's inputs, and the corpus's rows into work units."""

from collections.abc import Iterator
from dataclasses import dataclass

_SMALLEST_UNIT_BITS = 11
_LARGEST_UNIT_BITS = 20
_UNITS_PER_DOUBLING_BITS = 4


@dataclass(frozen=True)
class Windowing:
    context: int
    stride: int
    start_token: bool
    start_every_window: bool

    def plan(self, length: int, first_scored: int) -> Iterator[tuple[int, int, int]]:
        """(input start, first target, end of targets) for a sequence, start token included.

        The input runs up to the last target, exclusive. Targets before `first_scored` are a
        prompt: they shape the windows like any others, but get no rows.
        """
        first, end = 1, min(self.context + 1, length)
        while first < end:
            if end > first_scored:
                yield max(0, end - 1 - self.context), max(first, first_scored), end
            first, end = end, min(end + self.stride, length)


def unit_of(row: int) -> tuple[int, int]:
    """The index and size of the work unit of a window that starts at this row.

    Units depend on nothing else, so any set of workers agrees on them. They start small, to
    spread a short run, and grow, to keep a long one in few files.
    """
    bits = row.bit_length() - 1 - _UNITS_PER_DOUBLING_BITS
    bits = min(max(bits, _SMALLEST_UNIT_BITS), _LARGEST_UNIT_BITS)
    return (row >> bits) + ((bits - _SMALLEST_UNIT_BITS) << _UNITS_PER_DOUBLING_BITS), 1 << bits
