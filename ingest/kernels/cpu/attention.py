"""Causal attention for x86 CPUs, where torch's kernel reaches at most half the rate of a matmul.

Vectors run across a tile of queries, so the softmax needs no sums across lanes, and both
products are the same loop over twelve accumulators. The tokens form a `Tree`, of which a plain
sequence is the simplest.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tailwh.ingest.kernels.cpu import CPU_ATTENTION_FROM
from tailwh.ingest.kernels.cpu.common import Floats, aligned, exp
from tailwh.ingest.kernels.cpu.processor import has_avx
from tailwh.ingest.kernels.cpu.reducer import threads
from tailwh.ingest.kernels.cpu.simd import (
    WIDTH,
    compiled,
    fused,
    inlined,
    larger,
    load,
    splat,
    store,
    threaded,
    where,
)
from tailwh.ingest.types import Ints, Tree

_TILE = 3 * WIDTH  # queries at a time
_KEYS = 64  # keys at a time: their scores and values fit the first cache
_NEGLIGIBLE = -40.0  # weights under exp of this change no float32 sum
_LANES = np.arange(_TILE, dtype=np.float32)


@inlined
def _add_products(
    left: Floats,
    origin: int,
    across: int,
    along: int,
    right: Floats,
    count: int,
    out: Floats,
    at: int,
) -> None:
    """out[at + r, :] += Σᵢ left[origin + r·across + i·along] · right[i, :], for r from 0 to 3."""
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = splat(0)
    for i in range(count):
        x, y = load(right, i * _TILE), load(right, i * _TILE + WIDTH)
        z, j = load(right, i * _TILE + 2 * WIDTH), origin + i * along
        w = splat(left[np.uint64(j)])
        a0, a1, a2 = fused(w, x, a0), fused(w, y, a1), fused(w, z, a2)
        w = splat(left[np.uint64(j + across)])
        b0, b1, b2 = fused(w, x, b0), fused(w, y, b1), fused(w, z, b2)
        w = splat(left[np.uint64(j + 2 * across)])
        c0, c1, c2 = fused(w, x, c0), fused(w, y, c1), fused(w, z, c2)
        w = splat(left[np.uint64(j + 3 * across)])
        d0, d1, d2 = fused(w, x, d0), fused(w, y, d1), fused(w, z, d2)
    j = at * _TILE
    for total in (a0, a1, a2, b0, b1, b2, c0, c1, c2, d0, d1, d2):
        store(out, j, load(out, j) + total)
        j += WIDTH


@inlined
def _next_keys(
    depths: Ints, ends: Ints, start: int, first: int, end: int, least_depth: int
) -> tuple[int, int]:
    """Finds the start and count of the next adjacent keys that these queries may see."""
    while start < first and (ends[start] <= first or depths[start] < least_depth):
        start = ends[start] if ends[start] <= first else start + 1
    stop = start
    while stop < min(end, start + _KEYS) and ends[stop] > first:
        stop += 1
    return start, stop - start


@compiled
def _attend_head(
    q: Floats,
    k: Floats,
    v: Floats,
    scale: float,
    window: int,
    depths: Ints,
    ends: Ints,
    out: Floats,
) -> None:
    length, size = q.shape
    keys, values = np.zeros((length + 4) * size, np.float32), np.empty(length * size, np.float32)
    for t in range(length):
        for d in range(size):
            keys[t * size + d], values[t * size + d] = k[t, d], v[t, d]
    queries, mixed = aligned(size * _TILE, 0.0), aligned(size * _TILE, 0.0)
    scores = aligned(_KEYS * _TILE, 0.0)
    top, total = np.empty(_TILE, np.float32), np.empty(_TILE, np.float32)
    positions = np.zeros(_TILE, np.float32)
    for first in range(0, length, _TILE):
        end = min(first + _TILE, length)
        for t in range(first, end):
            positions[t - first] = depths[t]
            for d in range(size):
                queries[d * _TILE + t - first] = q[t, d] * scale
        mixed[:], top[:], total[:] = 0, -3e38, 0
        least_depth, deepest = depths[first:end].min() - window + 1, depths[first:end].max()
        start, count = _next_keys(depths, ends, 0, first, end, least_depth)
        while count:
            scores[:] = 0
            for key in range(0, count, 4):
                _add_products(keys, (start + key) * size, size, 1, queries, size, scores, key)
            last = start + count - 1
            at_an_edge = last >= first or ends[last] < end or deepest - depths[start] >= window
            for lane in range(0, _TILE, WIDTH):
                old = new = load(top, lane)
                for key in range(count):
                    score = load(scores, key * _TILE + lane)
                    if at_an_edge:
                        node = load(_LANES, lane) + first
                        distance = load(positions, lane) - depths[start + key]
                        score = where(node >= start + key, score, -np.inf)
                        score = where(node < ends[start + key], score, -np.inf)
                        score = where(distance < window, score, -np.inf)
                        store(scores, key * _TILE + lane, score)
                    new = larger(score, new)
                shrink, weights = exp(larger(_NEGLIGIBLE, old - new)), splat(0)
                for j in range(lane, count * _TILE, _TILE):
                    gap = load(scores, j) - new
                    weight = where(gap < _NEGLIGIBLE, 0, exp(larger(_NEGLIGIBLE, gap)))
                    store(scores, j, weight)
                    weights += weight
                shrink = where(old - new < _NEGLIGIBLE, 0, shrink)
                store(top, lane, new)
                store(total, lane, load(total, lane) * shrink + weights)
                for j in range(lane, size * _TILE, _TILE):
                    store(mixed, j, load(mixed, j) * shrink)
            for d in range(0, size, 4):
                _add_products(values, start * size + d, 1, size, scores, count, mixed, d)
            start, count = _next_keys(depths, ends, start + count, first, end, least_depth)
        for t in range(first, end):
            for d in range(size):
                out[t, d] = mixed[d * _TILE + t - first] / total[t - first]


@threaded
def _attend(
    q: Floats,
    k: Floats,
    v: Floats,
    scale: float,
    window: int,
    depths: Ints,
    ends: Ints,
    out: Floats,
) -> None:
    heads, sharing = q.shape[1], q.shape[1] // k.shape[1]
    for job in numba.prange(len(q) * heads):
        b, h = np.int64(job) // heads, np.int64(job) % heads
        own = h // sharing
        _attend_head(q[b, h], k[b, own], v[b, own], scale, window, depths, ends, out[b, :, h])


@cache
def _kernel() -> Any:
    """One compiled version, for any strides, serves every model."""
    kernel: Any = _attend
    states = "f4[:,:,:,:], " * 3
    kernel.compile(f"void({states} f8, i8, i8[::1], i8[::1], f4[:,:,:,::1])")
    kernel.disable_compile()
    return kernel


def takes(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return (
        query.is_cpu
        and query.dtype == torch.float32
        and query.dim() == 4
        and key.shape == value.shape
        and query.shape[2:] == key.shape[2:]
        and query.shape[3] % 4 == 0
        and has_avx()
    )


def applies(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Says whether it gains on torch's kernel for a plain sequence."""
    return takes(query, key, value) and query.shape[2] >= CPU_ATTENTION_FROM


def attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, window: int, tree: Tree | None = None
) -> Tensor:
    """All tensors are (batch, heads, length, size).

    A query sees itself and window − 1 keys before.
    """
    out, length = query.new_empty(query.transpose(1, 2).shape), query.shape[2]
    shape = (tree.depths, tree.ends) if tree else (np.arange(length), np.full(length, length))
    threads()
    _kernel()(query.numpy(), key.numpy(), value.numpy(), scale, window, *shape, out.numpy())
    return out.transpose(1, 2)


class CausalAttention(TorchFunctionMode):
    """Within this, torch's plain causal attention runs on the kernel above."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if (
            func is torch.nn.functional.scaled_dot_product_attention
            and len(args) == 3
            and options.get("is_causal")
            and options.get("attn_mask") is None
            and applies(*args)
        ):
            _, _, length, size = args[0].shape
            return attend(args[0], args[1], args[2], options.get("scale") or size**-0.5, length)
        return func(*args, **options)
