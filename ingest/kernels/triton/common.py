"""What the Triton kernels share. One program reduces one row, a block of lanes at a time."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import triton
import triton.language as tl

Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK = tl.constexpr(1024)
INFINITY = tl.constexpr(float("inf"))
UNDERFLOW = tl.constexpr(-86.0)


def jit(function: Function) -> Function:
    return cast(Function, triton.jit(function))


def launched(function: Function) -> Function:
    """One binary serves every width, stride and offset, so the one that was checked always runs."""
    names = list(inspect.signature(function).parameters)
    return cast(Function, triton.jit(function, do_not_specialize=names))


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
    """The logit and id that follow (value, index) in descending order, lower ids first."""
    best = tl.full([BLOCK], -INFINITY, tl.float32)
    best_id = tl.zeros([BLOCK], tl.int32)
    for start in range(0, V, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        x = load_block(row, ids, V)
        better = ((x < value) | ((x == value) & (ids > index))) & (x > best)
        best, best_id = tl.where(better, x, best), tl.where(better, ids, best_id)
    top = tl.max(best)
    return top, tl.min(tl.where(best == top, best_id, V))


@jit
def power_sums(row: tl.tensor, top: tl.tensor, V: tl.tensor) -> tl.tensor:
    """The total of exp(logit − top), then E[logit − top], Σ √p, Σ p² and Σ p³. NaN if unusable."""
    zeros = tl.zeros([BLOCK], tl.float32)
    total, shift, roots, squares, cubes = zeros, zeros, zeros, zeros, zeros
    for start in range(0, V, BLOCK):
        x = load_block(row, start + tl.arange(0, BLOCK), V)
        weight = weigh(x, top)
        total += tl.where(x < INFINITY, weight, float("nan"))
        shift += weight * tl.maximum(x - top, UNDERFLOW)
        roots += tl.sqrt(weight)
        squares += weight * weight
        cubes += weight * weight * weight
    z = tl.where(top > -INFINITY, tl.sum(total), float("nan"))
    scale = 1 / z
    return (
        z,
        tl.sum(shift) * scale,
        tl.sum(roots) * tl.sqrt(scale),
        tl.sum(squares) * scale * scale,
        tl.sum(cubes) * scale * scale * scale,
    )
