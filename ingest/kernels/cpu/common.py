"""What the CPU kernels share. Sums run in float32 over a block, in float64 across blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.kernels.cpu.simd import (
    WIDTH,
    any_lane,
    ceiling,
    compiled,
    fused,
    inlined,
    lane_max,
    lane_sum,
    larger,
    load,
    ones_where,
    power_of_two,
    splat,
    store,
    where,
)

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

BLOCK = 512
# Under this, exp would be subnormal: slow on many CPUs, and 1e-37 of the largest probability.
UNDERFLOW = -86.0


@compiled
def aligned(size: int, value: float) -> Floats:
    """numba aligns to 32 bytes, so each vector of 64 could straddle two cache lines."""
    room = np.full(size + WIDTH, value, np.float32)
    first = (WIDTH - np.int64(room.ctypes.data) // 4 % WIDTH) % WIDTH
    return room[first : first + size]


@compiled
def scratch_row(width: int) -> Floats:
    """Gives a row padded to whole blocks with −inf, so that no later loop has a ragged end."""
    return aligned((width + BLOCK - 1) // BLOCK * BLOCK, -np.inf)


@inlined
def exp(x: Any) -> Any:
    """Gives exp(x) for x from −87 to 0, within about 2e-7, as 2ⁿ times a Taylor series."""
    n = ceiling(fused(x, 1.4426950408889634, -0.5))
    r = fused(n, 2.1219444005469057e-4, fused(n, -0.693359375, x))  # ln 2, in two pieces
    series = fused(fused(fused(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6)
    return fused(fused(fused(series, r, 0.5), r, 1), r, 1) * power_of_two(n)


@compiled
def take_row(source: Floats, width: int, logits: Floats, lanes: Floats) -> tuple[Any, Any, int]:
    """Copy a row to `logits`, and fill lanes[j] with the largest of logits[j::BLOCK].

    Returns the largest logit (NaN if the row is unusable), the least finite one and their count.
    """
    whole = width - width % WIDTH
    for j in range(0, whole, WIDTH):
        store(logits, j, load(source, j))
    for j in range(whole, width):
        logits[j] = source[j]
    lanes[:] = -np.inf
    count, usable, negated = splat(0), splat(0), splat(-np.inf)
    for start in range(0, len(logits), BLOCK):
        for lane in range(0, BLOCK, WIDTH):
            x = load(logits, start + lane)
            # Without the + 0, LLVM makes this a masked store, which is very slow on AMD.
            store(lanes, lane, larger(x, load(lanes, lane)) + 0)
            negated = larger(x * 0 - x, negated)  # −inf becomes NaN, which `larger` passes over
            count += ones_where(x > -np.inf)
            usable += ones_where(x < np.inf)
    top = splat(-np.inf)
    for lane in range(0, BLOCK, WIDTH):
        top = larger(load(lanes, lane), top)
    broken = lane_sum(count) == 0 or lane_sum(usable) < len(logits)
    return np.float32(np.nan) if broken else lane_max(top), -lane_max(negated), int(lane_sum(count))


@compiled
def exponentiate(
    logits: Floats, top: Any, weights: Floats, cumulative: Doubles
) -> tuple[float, float, float, float, float]:
    """Fill weights with exp(logit − top), and `cumulative` with their running total by block.

    Returns their total, then E[logit − top], Σ √p, Σ p² and Σ p³.
    """
    total = shift = roots = squares = cubes = 0.0
    for start in range(0, len(logits), BLOCK):
        for j in range(start, start + BLOCK, WIDTH):
            d = load(logits, j) - top
            store(weights, j, where(d > UNDERFLOW, exp(larger(d, UNDERFLOW) * 0.5), 0))
        s0 = s1 = s2 = s3 = s4 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            root = load(weights, j)
            weight = root * root
            store(weights, j, weight)
            normal = larger(weight, 1e-12)  # keeps the cube from going subnormal
            s0 += weight
            s1 = fused(weight, larger(load(logits, j) - top, UNDERFLOW), s1)
            s2 += root
            s3 += normal * normal
            s4 = fused(normal * normal, normal, s4)
        total, shift, roots = total + lane_sum(s0), shift + lane_sum(s1), roots + lane_sum(s2)
        squares, cubes = squares + lane_sum(s3), cubes + lane_sum(s4)
        cumulative[start // BLOCK] = total
    return total, shift / total, roots / np.sqrt(total), squares / total**2, cubes / total**3


@compiled
def _floor_for(count: int, lanes: Floats, top: Any) -> Any:
    """Finds a value that at least `count` logits reach, if any is near the top.

    A higher value would only be faster.
    """
    floor, step = np.float32(-np.inf), np.float32(16)
    guess = np.float32(top - 2 * step)
    for _ in range(10):
        reach = splat(0)
        for j in range(0, BLOCK, WIDTH):
            reach += where(load(lanes, j) >= guess, 1, 0)
        if lane_sum(reach) >= count:
            floor, guess = guess, guess + step
        elif floor == -np.inf:
            break
        else:
            guess -= step
        step *= np.float32(0.5)
    return floor


@compiled
def largest(logits: Floats, lanes: Floats, top: Any, ranked: Floats, ids: NDArray[np.int64]) -> int:
    """Fill in the largest finite logits and their ids, lower ids first on a tie. Gives a count."""
    bound = np.nextafter(_floor_for(len(ranked), lanes, top), np.float32(-np.inf))
    found = 0
    for start in range(0, len(logits), WIDTH):
        if not any_lane(load(logits, start) > bound):
            continue
        for j in range(start, start + WIDTH):
            x = logits[j]
            if x > bound:
                found = min(found + 1, len(ranked))
                at = found - 1
                while at > 0 and x > ranked[at - 1]:
                    ranked[at], ids[at] = ranked[at - 1], ids[at - 1]
                    at -= 1
                ranked[at], ids[at] = x, j
                if found == len(ranked):
                    bound = ranked[found - 1]
    return found
