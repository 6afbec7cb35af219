"""What the Triton kernels share. One program reduces one row, a block of lanes at a time."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import triton
import triton.language as tl

Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK = tl.constexpr(1024)
# A tile gives each thread one lane, so that a sum over its depth stays in the thread's registers.
DEPTH, LANES = tl.constexpr(8), tl.constexpr(256)
TILE = tl.constexpr(DEPTH.value * LANES.value)
INFINITY = tl.constexpr(float("inf"))
UNDERFLOW = tl.constexpr(-86.0)
LOG2_E = tl.constexpr(math.log2(math.e))


def jit(function: Function) -> Function:
    return cast(Function, triton.jit(function))


def launched(function: Function) -> Function:
    """One binary serves every width, stride and offset, so the one that was checked always runs."""
    names = list(inspect.signature(function).parameters)
    return cast(Function, triton.jit(function, do_not_specialize=names))


@triton.constexpr_function  # type: ignore[untyped-decorator]
def place_of(places: Any, name: str) -> int:
    """Older Tritons cannot compile `getattr` in a kernel."""
    return int(places[places._fields.index(name)])


@jit
def tile_ids(start: tl.tensor) -> tl.tensor:
    return start + tl.arange(0, DEPTH)[:, None] * LANES + tl.arange(0, LANES)[None, :]


@jit
def load_block(row: tl.tensor, ids: tl.tensor, V: tl.tensor) -> tl.tensor:
    return tl.load(row + ids, mask=ids < V, other=-INFINITY)


@jit
def weigh(x: tl.tensor, top: tl.tensor) -> tl.tensor:
    return tl.where(x - top > UNDERFLOW, tl.exp(tl.maximum(x - top, UNDERFLOW)), 0.0)


@jit
def sum_where(mask: tl.tensor, values: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(mask, values, 0.0))


@jit
def next_largest(row: tl.tensor, value: tl.tensor, index: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Gives the logit and id that follow (value, index) in descending order, lower ids first."""
    best = tl.full([BLOCK], -INFINITY, tl.float32)
    best_id = tl.zeros([BLOCK], tl.int32)
    for start in range(0, V, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        x = load_block(row, ids, V)
        better = ((x < value) | ((x == value) & (ids > index))) & (x > best)
        best, best_id = tl.where(better, x, best), tl.where(better, ids, best_id)
    top = tl.max(best)
    return top, tl.min(tl.where(best == top, best_id, V))
