"""Windows gathered into padded batches, and the rows that each batch gives."""

import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.types import Window

# What one more forward pass costs, in padded tokens, as a share of the batch setting.
_PASS_COST = 1 / 48


class Batch:
    """Windows, the longest first, padded on the right. Most arrays have one entry per row."""

    def __init__(self, windows: list[Window]) -> None:
        length = windows[0].length
        self.tokens = np.zeros((len(windows), length + 1), np.int64)
        filled = np.arange(length + 1) < np.array([len(w.tokens) for w in windows])[:, None]
        self.tokens[filled] = np.concatenate([window.tokens for window in windows])
        self.prefixed = np.array([window.prefixed for window in windows])

        sizes = np.array([len(window.scored) for window in windows])
        owner = np.repeat(np.arange(len(windows)), sizes)
        place = np.concatenate([window.scored for window in windows])
        step = np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]
        self.doc, first_pos, first_row = np.array([(w.doc, w.pos, w.row) for w in windows])[owner].T
        self.pos, self.rows = first_pos + step, first_row + step
        self.gold = self.tokens[owner, place + 1]
        self.places = owner * length + place  # among the flattened (window, length) states

        closing = [(index, window) for index, window in enumerate(windows) if window.closes]
        self.closing_places = np.array([i * length + w.length - 1 for i, w in closing], np.int64)
        self.closed_rows = np.array([w.row + len(w.scored) - 1 for _, w in closing], np.int64)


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
