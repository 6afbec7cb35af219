"""The CPU kernel for the masses at word boundaries."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.kernels.cpu.common import BLOCK, UNDERFLOW, Floats, exp, scratch_row, take_row
from tailwh.ingest.kernels.cpu.simd import (
    WIDTH,
    compiled,
    inlined,
    lane_max,
    lane_sum,
    larger,
    load,
    splat,
    threaded,
    where,
)
from tailwh.ingest.kernels.layout import BOUNDARY_LAYOUT, ENDS_TEXT, OPENS_WORD

_AT = BOUNDARY_LAYOUT.at


@inlined
def _by_class(classes: Any, inside: Any, opens: Any, ends: Any) -> Any:
    return where(classes < OPENS_WORD, inside, where(classes < ENDS_TEXT, opens, ends))


@compiled
def _log_weights(logits: Floats, classes: Floats, top: float) -> tuple[float, float, float]:
    """Gives ln Σ exp(logit − top) for each class, summed from its own largest against underflow."""
    m0 = m1 = m2 = splat(-np.inf)
    for j in range(0, len(logits), WIDTH):
        x, kind = load(logits, j), load(classes, j)
        m0 = larger(_by_class(kind, x, -np.inf, -np.inf), m0)
        m1 = larger(_by_class(kind, -np.inf, x, -np.inf), m1)
        m2 = larger(_by_class(kind, -np.inf, -np.inf, x), m2)
    top0, top1, top2 = lane_max(m0), lane_max(m1), lane_max(m2)
    total0 = total1 = total2 = 0.0
    for start in range(0, len(logits), BLOCK):
        s0 = s1 = s2 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            kind = load(classes, j)
            weight = exp(larger(load(logits, j) - _by_class(kind, top0, top1, top2), UNDERFLOW))
            s0 += _by_class(kind, weight, 0.0, 0.0)
            s1 += _by_class(kind, 0.0, weight, 0.0)
            s2 += _by_class(kind, 0.0, 0.0, weight)
        total0, total1, total2 = total0 + lane_sum(s0), total1 + lane_sum(s1), total2 + lane_sum(s2)
    return top0 - top + np.log(total0), top1 - top + np.log(total1), top2 - top + np.log(total2)


@compiled
def _reduce_rows(
    logits: Floats, gold: NDArray[np.int64], classes: NDArray[np.int8], values: Floats
) -> None:
    width = logits.shape[1]
    x, kinds, lanes = scratch_row(width), scratch_row(width), scratch_row(BLOCK)
    for j in range(width):
        kinds[j] = classes[j]
    for row in range(len(logits)):
        out = values[row]
        top = np.float64(take_row(logits[row], width, x, lanes)[0])
        inside, opens, ends = _log_weights(x, kinds, top)  # all NaN if the row is unusable
        opening = np.logaddexp(opens, ends)
        before = opening if classes[gold[row]] == OPENS_WORD else np.logaddexp(inside, ends)
        total = np.logaddexp(inside, opening)
        out[_AT.before], out[_AT.opening] = before - total, opening - total


@threaded
def reduce_boundaries(
    logits: Floats, gold: NDArray[np.int64], classes: NDArray[np.int8], values: Floats, threads: int
) -> None:
    for thread in numba.prange(threads):
        a, b = len(logits) * thread // threads, len(logits) * (thread + 1) // threads
        _reduce_rows(logits[a:b], gold[a:b], classes, values[a:b])
