"""How work is divided. Rows fall into units, and a shard takes whole units.

Units depend only on row numbers, so any set of shards or workers agrees on them.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ranges import Range

_SMALLEST_UNIT_BITS, _LARGEST_UNIT_BITS = 11, 20
_FEWEST_SAMPLES_BITS, _MOST_SAMPLES_BITS = 5, 10
_UNITS_PER_DOUBLING_BITS = 4
_PARTITION_UNIT_BITS = 17
_UNITS_PER_PARTITION = 17  # about; it only staggers them
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over 0 to 1, however few they are
_PARTS_PER_WORKER = 8  # about; with more than one, a slow worker does not hold up the end
_SLACK = 1 / 16  # of a shard's work: what may be given up to keep a partition whole


def _growing_unit(number: int, least_bits: int, most_bits: int) -> tuple[int, int]:
    """Units start small, to spread a short run, and grow, to keep a long one in few files."""
    bits = number.bit_length() - 1 - _UNITS_PER_DOUBLING_BITS
    bits = min(max(bits, least_bits), most_bits)
    return (number >> bits) + ((bits - least_bits) << _UNITS_PER_DOUBLING_BITS), 1 << bits


def unit_of(row: int) -> tuple[int, int]:
    """Gives the index and size of the unit of a window that starts at this row.

    After the first partition, all units have one size, which fills a GPU.
    """
    partition, offset = divmod(row, ranges.PARTITION_ROWS)
    if partition:
        unit = partition * _UNITS_PER_PARTITION + (offset >> _PARTITION_UNIT_BITS)
        return unit, 1 << _PARTITION_UNIT_BITS
    return _growing_unit(row, _SMALLEST_UNIT_BITS, _LARGEST_UNIT_BITS)


class Shard(NamedTuple):
    """A shard is share `number` of `of`, counted from 0. It takes every so many units."""

    number: int = 0
    of: int = 1

    def has(self, unit: int) -> bool:
        return unit % self.of == self.number

    def divide(self, count: int) -> list["Shard"]:
        return [Shard(self.number + self.of * n, self.of * count) for n in range(count)]

    def samples(self, count: int) -> list[Range]:
        """Gives its share of so many samples, with units counted in samples and not in rows."""
        own, start = [], 0
        while start < count:
            unit, size = _growing_unit(start, _FEWEST_SAMPLES_BITS, _MOST_SAMPLES_BITS)
            if self.has(unit):
                own.append((start, min(start + size, count)))
            start += size
        return ranges.merge(own)


class Portion(NamedTuple):
    """A portion is some units of one partition.

    Shards take these, so as to tokenise few partitions.
    """

    partition: int
    weight: float  # about how many bytes of text it is
    low: float = 0.0  # each unit has a place from 0 to 1, and it takes those from here
    high: float = 1.0
    shard: Shard = Shard()  # of those

    def has(self, unit: int) -> bool:
        return self.low <= unit * _GOLDEN % 1 < self.high and self.shard.has(unit)

    def cut(self, start: float, end: float) -> "Portion":
        """Gives the part of the portion between these two fractions of it."""
        low = self.low * (1 - start) + self.high * start
        high = self.low * (1 - end) + self.high * end
        return self._replace(weight=self.weight * (end - start), low=low, high=high)


def deal(portions: list[Portion], count: int) -> Iterator[list[Portion]]:
    """Deals the portions into `count` stretches of about equal weight.

    Each shares at most two partitions with others.
    """
    edges = [0.0, *accumulate(portion.weight for portion in portions)]
    each = edges[-1] / count

    def place(weight: float) -> tuple[int, float]:
        """Gives a portion's index, and the fraction of it that lies before this much weight."""
        index = bisect_right(edges, weight) - 1
        before, after = weight - edges[index], edges[index + 1] - weight
        if min(before, after) > _SLACK * each:
            return index, before / (before + after)
        return (index + 1 if after < before else index), 0.0

    cuts = [(0, 0.0), *(place(each * n) for n in range(1, count)), (len(portions), 0.0)]
    for (first, start), (last, end) in pairwise(cuts):
        stretch = []
        for index in range(first, last + 1 if end else last):
            low = start if index == first else 0.0
            high = end if index == last else 1.0
            stretch.append(portions[index].cut(low, high))
        yield stretch


def divide(portions: list[Portion], workers: int) -> list[list[Portion]]:
    """Gives parts that workers take in turn. The smallest come last, and like ones stay in order.

    A partition that is cut is tokenised twice, so cuts are only made to even the workers out.
    """
    size = math.ceil(len(portions) / (workers * _PARTS_PER_WORKER))
    stretches = deal(portions, workers)
    parts = [own[n : n + size] for own in stretches for n in range(0, len(own), size)]
    return sorted(parts, key=lambda part: -round(2 * math.log2(sum(p.weight for p in part))))
