"""Partitions dealt out evenly: whole where there are enough, and else unit by unit."""

from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over 0 to 1, however few they are
_SLACK = 1 / 16  # of a hand: what may be given up to keep a partition whole


class Lot(NamedTuple):
    """The work units of one partition that fall between `low` and `high`."""

    partition: int
    weight: float  # about how many bytes of text that is
    low: float = 0.0
    high: float = 1.0
    shard: tuple[int, int] = (0, 1)  # and of those, every so many

    def has(self, unit: int) -> bool:
        return self.low <= unit * _GOLDEN % 1 < self.high and unit % self.shard[1] == self.shard[0]

    def cut(self, start: float, end: float) -> "Lot":
        low, high = (self.low * (1 - at) + self.high * at for at in (start, end))
        return self._replace(weight=self.weight * (end - start), low=low, high=high)


def deal(lots: list[Lot], hands: int) -> list[list[Lot]]:
    """Each hand gets one stretch of the corpus, so it shares at most two partitions."""
    edges = [0.0, *accumulate(lot.weight for lot in lots)]
    each = edges[-1] / hands

    def place(at: float) -> tuple[int, float]:
        index = bisect_right(edges, at) - 1
        before, after = at - edges[index], edges[index + 1] - at
        if min(before, after) <= _SLACK * each:
            return index + (after < before), 0.0
        return index, before / (before + after)

    places = [(0, 0.0), *(place(each * hand) for hand in range(1, hands)), (len(lots), 0.0)]
    return [
        [
            lots[index].cut(start if index == first else 0.0, end if index == last else 1.0)
            for index in range(first, last + (end > 0))
        ]
        for (first, start), (last, end) in pairwise(places)
    ]
