"""Windows gathered into batches, and the rows that each batch gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.model.engine import Engine
from tailwh.ingest.model.tree import grow
from tailwh.ingest.score.prefixes import Branch
from tailwh.ingest.types import Ints, Window
from tailwh.warehouse.errors import TailwhError

# What one more forward pass costs, in padded tokens, as a share of the batch setting.
_PASS_COST = 1 / 48


class Batch(ABC):
    """A batch is the windows that share a forward pass. Most arrays have one entry per row."""

    def __init__(self, windows: list[Window], places: Ints) -> None:
        """`places` tells where the state of each input token is, window after window."""
        lengths, sizes = np.array([(w.length, len(w.scored)) for w in windows]).T
        ends = lengths.cumsum()
        owner = np.repeat(np.arange(len(windows)), sizes)
        scored = (ends - lengths)[owner] + np.concatenate([window.scored for window in windows])
        step = np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]
        self.doc, first_pos, first_row = np.array([(w.doc, w.pos, w.row) for w in windows])[owner].T
        self.pos, self.rows = first_pos + step, first_row + step
        self.gold = np.concatenate([window.tokens[1:] for window in windows])[scored]
        self.places = places[scored]

        self.closing_places = places[ends[[window.closes for window in windows]] - 1]
        closed = [w.row + len(w.scored) - 1 for w in windows if w.closes]
        self.closed_rows = np.array(closed, np.int64)

    @abstractmethod
    def read(self, engine: Engine, prefix: tuple[int, ...], chunks: list[Ints]) -> Iterator[Tensor]:
        """Gives the states at each chunk of places. The model's own prefix is put in first."""

    def _require_known(self, tokens: Ints, engine: Engine) -> None:
        if (highest := max(tokens.max(), self.gold.max(initial=0))) >= engine.width:
            raise TailwhError(
                f"The tokenizer of {engine.label} gives token {highest}, but the model has "
                f"only {engine.width}. Use the tokenizer that it was trained with."
            )


class PaddedBatch(Batch):
    """It has windows side by side, the longest first, padded on the right."""

    def __init__(self, windows: list[Window]) -> None:
        length = windows[0].length
        lengths = np.array([window.length for window in windows])[:, None]
        self._tokens = np.zeros((len(windows), length + 1), np.int64)
        self._tokens[np.arange(length + 1) <= lengths] = np.concatenate([w.tokens for w in windows])
        self._prefixed = np.array([window.prefixed for window in windows])
        super().__init__(windows, np.flatnonzero(np.arange(length) < lengths))

    def read(self, engine: Engine, prefix: tuple[int, ...], chunks: list[Ints]) -> Iterator[Tensor]:
        tokens = self._tokens.copy()
        tokens[self._prefixed, : len(prefix)] = prefix
        self._require_known(tokens, engine)
        return engine.read(tokens[:, :-1], chunks)


class TreeBatch(Batch):
    """It has windows that begin alike, with each shared token once."""

    def __init__(self, branches: list[Branch]) -> None:
        windows = [branch.window for branch in branches]
        self._tree, paths = grow([w.tokens[:-1] for w in windows], [b.shared for b in branches])
        own = [window.length - shared for window, shared in branches]
        self._prefixed = np.repeat([window.prefixed for window in windows], own)
        super().__init__(windows, np.concatenate(paths))

    def read(self, engine: Engine, prefix: tuple[int, ...], chunks: list[Ints]) -> Iterator[Tensor]:
        tokens, depths = self._tree.tokens.copy(), self._tree.depths
        replaced = self._prefixed & (depths < len(prefix))
        tokens[replaced] = np.array(prefix, np.int64)[depths[replaced]]
        self._require_known(tokens, engine)
        return engine.read_tree(self._tree._replace(tokens=tokens), chunks)


def plan_batches(windows: list[Window], batch_tokens: int) -> list[list[Window]]:
    """Batches the longest first, and starts a new batch where that is cheaper than padding."""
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
    """Gives the control's numbers in [0, 1): SplitMix64's finaliser over seed, doc and pos."""
    state = np.zeros(len(doc), np.uint64)
    for word in (np.uint64(seed), doc.astype(np.uint64), pos.astype(np.uint64)):
        state = state + word + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return (state >> np.uint64(11)).astype(np.float64) * 2.0**-53
