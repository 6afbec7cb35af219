"""Finds the windows that begin alike, and gathers them into batches that are read as trees."""

from collections.abc import Iterator
from typing import NamedTuple

from tailwh.ingest.types import Window

_LEAST_SHARED = 8  # tokens
_LEAST_SHARE = 0.2  # of a window, since attention over a tree costs more than the plain kind
_LEAST_SAVED = 64  # tokens, which pay for one more forward pass


class Branch(NamedTuple):
    """A window, and how many tokens of its input it shares with the branch before it."""

    window: Window
    shared: int


def _shared(before: Window, window: Window) -> int:
    """Counts the tokens that two windows share, or gives 0 if they are too few to gain by."""
    if before.prefixed != window.prefixed:
        return 0
    if before.tokens[:_LEAST_SHARED].tobytes() != window.tokens[:_LEAST_SHARED].tobytes():
        return 0
    length = min(before.length, window.length)
    differs = before.tokens[:length] != window.tokens[:length]
    return int(differs.argmax()) if differs.any() else length


def _families(windows: list[Window]) -> Iterator[list[Branch]]:
    """Sorting puts each window next to the one with which it shares most."""
    long = (window for window in windows if window.length >= _LEAST_SHARED)
    family: list[Branch] = []
    for window in sorted(long, key=lambda w: (w.prefixed, w.tokens[:-1].tobytes())):
        shared = _shared(family[-1].window, window) if family else 0
        if not shared:
            yield family
            family = []
        family.append(Branch(window, shared))
    yield family


def _gains(family: list[Branch]) -> bool:
    later = sum(branch.window.length for branch in family[1:])
    return later > 0 and sum(branch.shared for branch in family) >= _LEAST_SHARE * later


def find_branches(windows: list[Window]) -> tuple[list[Branch], list[Window]]:
    """Gives the windows that gain from a tree, in its order, and then the others in theirs."""
    branches = [branch for family in filter(_gains, _families(windows)) for branch in family]
    if sum(branch.shared for branch in branches) < _LEAST_SAVED:
        return [], windows
    taken = {id(branch.window) for branch in branches}
    return branches, [window for window in windows if id(window) not in taken]


def plan_trees(branches: list[Branch], batch_tokens: int) -> list[list[Branch]]:
    """Each tree reads its first window whole, and at most `batch_tokens` other tokens."""
    trees: list[list[Branch]] = []
    room = -1
    for window, shared in branches:
        if window.length - shared > room:
            trees.append([Branch(window, 0)])
            # A prompt that fills a batch by itself must still be shared.
            room = max(batch_tokens - window.length, batch_tokens // 8)
        else:
            trees[-1].append(Branch(window, shared))
            room -= window.length - shared
    return trees
