"""Attention over a tree of tokens, in which each sees only the path that leads to it.

The model gets the tree as one long sequence with each node's depth as its position. All of it but
attention works on one token at a time, so only attention is replaced.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tailwh.ingest.model import devices
from tailwh.ingest.types import Ints, Tree

_NAME = "tailwh_tree"  # among transformers' kinds of attention
_TILE = 128  # queries that share a list of keys
_SCORES = 2**22  # for each head, at a time
_UNLIMITED = 2**24  # a window that no input fills

# Takes (batch, heads, length, size) three times and a mask. Gives (batch, length, heads, size).
Attention = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _tile_keys(tree: Tree) -> Iterator[Ints]:
    """Gives the keys of each tile of adjacent nodes: those above its first node, then its own."""
    above = np.empty(0, np.int64)
    for start in range(0, len(tree.ends), _TILE):
        end = min(start + _TILE, len(tree.ends))
        keys = np.concatenate([above, np.arange(start, end)])
        yield keys
        above = keys[tree.ends[keys] > end]


class Tiles:
    """A tree, cut into tiles that any masked attention can take as a batch."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        self.tree, self._device = tree, device

    @cached_property
    def _groups(self) -> list[tuple[Tensor, Tensor]]:
        """Each group has the nodes of some tiles' queries and keys.

        Nodes under no query pad the keys.
        """
        keys, count = list(_tile_keys(self.tree)), len(self.tree.ends)
        queries = np.arange(len(keys) * _TILE).clip(max=count - 1).reshape(-1, _TILE)
        size, groups = max(1, _SCORES // _TILE // max(map(len, keys))), []
        for first in range(0, len(keys), size):
            some = keys[first : first + size]
            padded = np.full((len(some), -(-max(map(len, some)) // 16) * 16), count)
            for row, own in zip(padded, some, strict=True):
                row[: len(own)] = own
            groups.append((self._upload(queries[first : first + size]), self._upload(padded)))
        return groups

    @cached_property
    def _depths_and_ends(self) -> Tensor:
        """Gives the nodes' depths and ends, with one more node, which pads."""
        return self._upload(np.pad([self.tree.depths, self.tree.ends], [(0, 0), (0, 1)]))

    def _upload(self, array: Ints) -> Tensor:
        return devices.upload(array, self._device)

    def attend(
        self, attention: Attention, query: Tensor, key: Tensor, value: Tensor, window: int
    ) -> Tensor:
        """Gives (1, nodes, heads, size). A query sees itself and window − 1 nodes above it."""
        depths, ends = self._depths_and_ends.to(query.device)
        count, pieces = query.shape[2], []
        for group in self._groups:
            queries, keys = (nodes.to(query.device) for nodes in group)
            i, j = queries[:, None, :, None], keys[:, None, None, :]
            sees = (j <= i) & (i < ends[j]) & (depths[i] - window < depths[j])
            mask = query.new_zeros(sees.shape).masked_fill_(~sees, torch.finfo(query.dtype).min)
            keys = keys.clamp(max=count - 1)
            tiled = _take(query, queries), _take(key, keys), _take(value, keys)
            pieces.append(attention(*tiled, mask).flatten(0, 1))
        return torch.cat(pieces)[None, :count]


def _take(states: Tensor, nodes: Tensor) -> Tensor:
    """Gathers (1, heads, nodes, size) into (tiles, heads, nodes of a tile, size)."""
    return states[0].transpose(0, 1)[nodes].transpose(1, 2)


class TreeMask(NamedTuple):
    """It stands in for a layer's mask. It is no tensor, so a model that would alter it fails."""

    tiles: Tiles
    window: int

    def attend(
        self, own: Attention, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        """`own` is the layer's attention. If that is the plain kind, `scale` is its scale."""
        if scale is not None and query.is_cpu:
            from tailwh.ingest.kernels.cpu import attention as cpu_attention

            if cpu_attention.takes(query, key, value):
                mixed = cpu_attention.attend(query, key, value, scale, self.window, self.tiles.tree)
                return mixed.transpose(1, 2)
        return self.tiles.attend(own, query, key, value, self.window)


# The tree in hand, and the kind of attention that the model usually has.
_reading: ContextVar[tuple[Tiles, str]] = ContextVar("reading")


def _mask(local_size: int | None = None, use_vmap: bool = False, **_: Any) -> TreeMask:
    if use_vmap:
        raise ValueError("its mask has rules of its own")
    return TreeMask(_reading.get()[0], local_size or _UNLIMITED)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: TreeMask, **options: Any
) -> tuple[Tensor, None]:
    scale = None
    if _reading.get()[1] == "eager":  # it may cap its scores or have sinks
        function = sys.modules[type(module).__module__].eager_attention_forward
    else:
        function = ALL_ATTENTION_FUNCTIONS["sdpa"]
        scale = options.get("scaling") or query.shape[3] ** -0.5

    def own(*tiled: Tensor) -> Tensor:
        mixed: Tensor = function(module, *tiled, **options)[0]
        return mixed

    return attention_mask.attend(own, query, key, value, scale), None


ALL_MASK_ATTENTION_FUNCTIONS.register(_NAME, _mask)
ALL_ATTENTION_FUNCTIONS.register(_NAME, _attend)


@contextmanager
def attending_to(tree: Tree, model: Any) -> Iterator[None]:
    """Makes the model attend along the tree. Enter it around the forward pass."""
    config = model.config.get_text_config()
    usual = config._attn_implementation
    if usual not in ("sdpa", "eager"):
        raise ValueError(f"its attention is {usual}")
    token = _reading.set((Tiles(tree, model.device), usual))
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = usual
        _reading.reset(token)
