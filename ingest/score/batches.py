"""What a scorer is asked to do, and how it batches it. All of it travels to remote workers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwh.warehouse.storage.ranges import Range

# What one more forward pass costs, in padded tokens, as a share of the batch setting.
_PASS_COST = 1 / 48


class Window(NamedTuple):
    tokens: NDArray[np.int64]  # the input, then the last target
    targets: int  # how many of the last tokens are scored
    starts: bool  # whether the model's start token replaces the first
    doc: int
    pos: int  # of the first target
    row: int  # of the first target

    @property
    def length(self) -> int:
        return len(self.tokens) - 1


class Output(NamedTuple):
    """One model's records or, with an oracle, its pairs. Both are indices of models."""

    model: int
    oracle: int | None = None


@dataclass
class Task:
    windows: list[Window]
    wanted: dict[Output, list[Range]]


def plan_batches(windows: list[Window], batch_tokens: int) -> list[list[Window]]:
    """Longest first, starting a new batch where that is cheaper than padding the rest."""
    by_length: dict[int, list[Window]] = {}
    for window in sorted(windows, key=lambda window: -window.length):
        by_length.setdefault(window.length, []).append(window)
    lengths = np.array(list(by_length))
    before = np.cumsum([0, *map(len, by_length.values())])
    cost, cut = np.zeros(len(lengths) + 1), [0] * (len(lengths) + 1)
    for end in range(1, len(lengths) + 1):
        options = cost[:end] + lengths[:end] * (before[end] - before[:end])
        cut[end] = int(options.argmin())
        cost[end] = options[cut[end]] + batch_tokens * _PASS_COST
    ordered = [window for group in by_length.values() for window in group]
    batches: list[list[Window]] = []
    end = len(lengths)
    while end:
        group = ordered[before[cut[end]] : before[end]]
        count = -(-len(group) // max(1, batch_tokens // group[0].length))
        size = -(-len(group) // count)
        batches[:0] = [group[first : first + size] for first in range(0, len(group), size)]
        end = cut[end]
    return batches


def uniforms(seed: int, doc: NDArray[np.int64], pos: NDArray[np.int64]) -> NDArray[np.float64]:
    """The control's random numbers in [0, 1): SplitMix64's finaliser over seed, doc and pos."""
    state = np.zeros(len(doc), np.uint64)
    for word in (np.uint64(seed), doc.astype(np.uint64), pos.astype(np.uint64)):
        state = state + word + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return (state >> np.uint64(11)).astype(np.float64) * 2.0**-53
