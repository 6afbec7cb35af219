"""The fused CPU kernel for one model: every column from a row of logits while it is in cache."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.kernels.cpu.common import (
    BLOCK,
    UNDERFLOW,
    Doubles,
    Floats,
    exponentiate,
    largest,
    scratch_row,
    take_row,
)
from tailwh.ingest.kernels.cpu.simd import (
    WIDTH,
    compiled,
    fused,
    lane_sum,
    larger,
    load,
    splat,
    threaded,
    where,
)
from tailwh.ingest.kernels.layout import TOKEN_LAYOUT, ZERO_VARENTROPY
from tailwh.warehouse.columns import TOP_K

_AT = TOKEN_LAYOUT.at
_TOP_MASSES = tuple((k, TOKEN_LAYOUT.index[f"top{k}_mass"]) for k in TOP_K)
_MOST = max(TOP_K)


@compiled
def _draw(weights: Floats, cumulative: Doubles, uniform: float) -> int:
    """Draws by inverse transform in id order, in float64 so that the deep tail gets its due."""
    target = uniform * cumulative[-1]
    block = 0
    while block < len(cumulative) - 1 and cumulative[block] <= target:
        block += 1
    running = cumulative[block - 1] if block else 0.0
    drawn = 0
    for j in range(block * BLOCK, min((block + 1) * BLOCK, len(weights))):
        if weights[j] > 0:
            drawn, running = j, running + weights[j]
            if running > target:
                break
    return drawn


@compiled
def _place(
    logits: Floats, weights: Floats, token: int, top: Any, shift: float, total: float
) -> tuple[float, float, float, float]:
    """Gives a token's log-probability, rank, mass above and typical mass."""
    x = logits[token]
    # More typical tokens lie strictly between x and its mirror image about the mean logit.
    # Rounding the mirror outwards makes the float32 comparison exact.
    offset = np.float64(x) - np.float64(top)
    exact = np.float64(top) + (2 * shift - offset)
    mirror, infinity = np.float32(exact), np.float32(np.inf)
    if offset < shift:
        low, high = x, np.nextafter(mirror, infinity) if mirror < exact else mirror
    else:
        low, high = np.nextafter(mirror, -infinity) if mirror > exact else mirror, x
    rank, above, typical = 1.0, 0.0, 0.0
    for start in range(0, len(logits), BLOCK):
        s0 = s1 = s2 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            y, weight = load(logits, j), load(weights, j)
            s0 += where(y > x, 1, 0)
            s1 += where(y > x, weight, 0)
            s2 += where(y > low, where(y < high, weight, 0), 0)
        rank, above, typical = rank + lane_sum(s0), above + lane_sum(s1), typical + lane_sum(s2)
    return offset - np.log(total), rank, above / total, typical / total


@compiled
def _unweighted(logits: Floats, top: Any, lowest: Any, count: int) -> tuple[float, float]:
    """Gives the mean and standard deviation of the finite logits, less `top`."""
    spread = max(np.float64(top) - lowest, 1.0)  # some models mask with −3e38, whose sum overflows
    scale, mean, squares = 1 / spread, 0.0, 0.0
    for start in range(0, len(logits), BLOCK):
        s0 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            x = load(logits, j)
            s0 += where(x > -np.inf, (x - top) * scale, 0)
        mean += lane_sum(s0) / count
    for start in range(0, len(logits), BLOCK):
        s0 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            x = load(logits, j)
            deviation = where(x > -np.inf, fused(x - top, scale, -mean), 0)
            s0 = fused(deviation, deviation, s0)
        squares += lane_sum(s0)
    return mean * spread, np.sqrt(squares / max(count - 1, 1)) * spread


@compiled
def _spread(
    logits: Floats, weights: Floats, top: Any, shift: float, uniform_weight: float
) -> tuple[float, float, float]:
    """Gives the second and fourth central moments and the excess over uniform, times the total."""
    second = fourth = excess = 0.0
    for start in range(0, len(logits), BLOCK):
        s0 = s1 = s2 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            weight, deviation = load(weights, j), larger(load(logits, j) - top, UNDERFLOW) - shift
            square = deviation * deviation
            s0 += weight * square
            s1 = fused(weight * square, square, s1)
            s2 += larger(weight - uniform_weight, 0)
        second, fourth, excess = second + lane_sum(s0), fourth + lane_sum(s1), excess + lane_sum(s2)
    return second, fourth, excess


@compiled
def _reduce_rows(logits: Floats, gold: NDArray[np.int64], uniform: Doubles, values: Floats) -> None:
    width = logits.shape[1]
    x, weights, lanes = scratch_row(width), scratch_row(width), scratch_row(BLOCK)
    cumulative = np.empty(len(x) // BLOCK)
    ranked, ids = np.empty(_MOST, np.float32), np.empty(_MOST, np.int64)
    for row in range(len(logits)):
        out = values[row]
        top, lowest, count = take_row(logits[row], width, x, lanes)
        if np.isnan(top):
            out[:] = np.nan
            continue
        total, shift, roots, squares, cubes = exponentiate(x, top, weights, cumulative)
        mean, sd = _unweighted(x, top, lowest, count)
        second, fourth, excess = _spread(x, weights, top, shift, total / count)
        sample = _draw(weights, cumulative, uniform[row])
        found = largest(x, lanes, top, ranked, ids)
        placed = _place(x, weights, gold[row], top, shift, total)
        out[_AT.gold_logprob], out[_AT.gold_rank] = placed[:2]
        out[_AT.gold_mass_above], out[_AT.gold_typical_mass] = placed[2:]
        placed = _place(x, weights, sample, top, shift, total)
        out[_AT.sample_logprob], out[_AT.sample_rank] = placed[:2]
        out[_AT.sample_mass_above], out[_AT.sample_typical_mass] = placed[2:]

        log_total, varies = np.log(total), second / total >= ZERO_VARENTROPY
        out[_AT.sample_id], out[_AT.entropy] = sample, log_total - shift
        out[_AT.simpson], out[_AT.power_half], out[_AT.power3] = squares, roots, cubes
        out[_AT.varentropy] = second / total if varies else 0
        out[_AT.surprisal_kurtosis] = fourth * total / (second * second) if varies else np.nan
        out[_AT.top1_id], out[_AT.top1_mass] = ids[0], 1 / total
        mass, taken = 0.0, 0
        for k, column in _TOP_MASSES:
            while taken < min(k, found):
                mass, taken = mass + weights[ids[taken]], taken + 1
            out[column] = mass / total
        out[_AT.support_size], out[_AT.min_logprob] = count, lowest - top - log_total
        out[_AT.mean_logprob], out[_AT.logprob_sd] = mean - log_total, sd
        out[_AT.uniform_tv] = excess / total


@threaded
def reduce_tokens(
    logits: Floats, gold: NDArray[np.int64], uniform: Doubles, values: Floats, threads: int
) -> None:
    for thread in numba.prange(threads):
        a, b = len(logits) * thread // threads, len(logits) * (thread + 1) // threads
        _reduce_rows(logits[a:b], gold[a:b], uniform[a:b], values[a:b])
