"""Half-open ranges of row numbers. A run's rows are numbered in corpus order, from 0."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

Range = tuple[int, int]

PARTITION_ROWS = 2**36  # the numbers that each partition of a large corpus has to itself


def of_partition(index: int) -> Range:
    return index * PARTITION_ROWS, (index + 1) * PARTITION_ROWS


def joins(end: int, start: int) -> bool:
    """Says whether two parts may become one. None spans partitions, so that each can be counted."""
    return end == start and start % PARTITION_ROWS != 0


def merge(ranges: Iterable[Range]) -> list[Range]:
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def gaps(covered: Sequence[Range], start: int, end: int) -> list[Range]:
    """Gives the parts of [start, end) outside `covered`, which is sorted and disjoint."""
    missing = []
    for index in range(bisect_right(covered, start, key=lambda r: r[1]), len(covered)):
        low, high = covered[index]
        if low >= end:
            break
        if low > start:
            missing.append((start, low))
        start = high
    return [*missing, (start, end)] if start < end else missing


def within(covered: Sequence[Range], start: int, end: int) -> list[Range]:
    """Gives the parts of [start, end) inside `covered`, which is sorted and disjoint."""
    return gaps(gaps(covered, start, end), start, end)


def size(ranges: Iterable[Range]) -> int:
    return sum(end - start for start, end in ranges)


def best_cover(ranges: Sequence[Range]) -> list[int]:
    """Gives the indices of disjoint ranges that cover the most rows.

    On a tie it takes the fewest ranges, and then the first.
    """
    order = sorted(range(len(ranges)), key=lambda index: ranges[index][1])
    ends = [ranges[index][1] for index in order]
    best = [(0, 0)]  # (rows, minus ranges used) with the first n of `order` to choose from
    for index in order:
        start, end = ranges[index]
        rows, used = best[bisect_right(ends, start)]
        best.append(max(best[-1], (rows + end - start, used - 1)))
    chosen, n = [], len(order)
    while n:
        if best[n] == best[n - 1]:
            n -= 1
        else:
            chosen.append(order[n - 1])
            n = bisect_right(ends, ranges[order[n - 1]][0])
    return chosen[::-1]
