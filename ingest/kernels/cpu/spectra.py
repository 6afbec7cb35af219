"""The CPU kernel for spectra."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.kernels.cpu.common import (
    BLOCK,
    UNDERFLOW,
    Floats,
    exp,
    largest,
    scratch_row,
    take_row,
)
from tailwh.ingest.kernels.cpu.simd import (
    WIDTH,
    compiled,
    integer_bits,
    lane_sum,
    larger,
    load,
    ones_where,
    splat,
    store,
    threaded,
    where,
)
from tailwh.ingest.kernels.layout import NO_TAIL_WEIGHT, SPECTRUM_LAYOUT
from tailwh.warehouse.spectra import BINS_PER_NAT, HEAD_TOKENS, TAIL_BINS, TAIL_LEVELS, TOP_IDS

_AT = SPECTRUM_LAYOUT.at
_LAST_BIN = TAIL_BINS - 1
_BIN_WEIGHTS = np.exp(-np.arange(TAIL_BINS).clip(max=1000) / BINS_PER_NAT)


@compiled
def _fill_bins(logits: Floats, edge: Any, bins: NDArray[np.int32]) -> float:
    """Count every logit into its bin under `edge`. Returns Σ exp(logit − edge) over the tail."""
    cells, weight, reach = np.empty(BLOCK, np.uint32), 0.0, splat(0)
    for start in range(0, len(logits), BLOCK):
        s0 = splat(0)
        for k in range(0, BLOCK, WIDTH):
            d = load(logits, start + k) - edge
            under = where(d < 0, d, 0)
            store(cells, k, integer_bits(larger(under * BINS_PER_NAT, -_LAST_BIN) * -1))
            s0 += where(d < 0, exp(larger(under, UNDERFLOW)), 0)
            reach += ones_where(d >= 0)
        weight += lane_sum(s0)
        for k in range(BLOCK):
            bins[cells[k]] += 1
    return weight + (float(lane_sum(reach)) - HEAD_TOKENS)  # those that tie with the head's last


@compiled
def _write_tail(bins: NDArray[np.int32], weight: float, deepest: float, out: Floats) -> float:
    """Write the bins that hold a token. Returns how far under their upper edges the levels lie."""
    levels, binned = 0, 0.0
    for index in range(TAIL_BINS):
        if bins[index]:
            slot = min(levels, TAIL_LEVELS - 1)
            out[_AT.tail_depths + slot] = index / BINS_PER_NAT
            out[_AT.tail_counts + slot] += bins[index]
            levels, binned = levels + 1, binned + bins[index] * _BIN_WEIGHTS[index]
    shift = np.log(binned / weight) if binned > NO_TAIL_WEIGHT else 0.5 / BINS_PER_NAT
    shift = min(max(shift, 0.0), 1 / BINS_PER_NAT)
    if bins[_LAST_BIN] or levels > TAIL_LEVELS:
        out[_AT.tail_depths + min(levels, TAIL_LEVELS) - 1] = deepest - shift
    return float(shift)


@compiled
def _reduce_rows(logits: Floats, values: Floats) -> None:
    width = logits.shape[1]
    x, lanes, bins = scratch_row(width), scratch_row(BLOCK), np.empty(TAIL_BINS, np.int32)
    ranked, ids = np.empty(HEAD_TOKENS, np.float32), np.empty(HEAD_TOKENS, np.int64)
    for row in range(len(logits)):
        out = values[row]
        top, lowest, count = take_row(logits[row], width, x, lanes)
        if np.isnan(top):
            out[_AT.top_logprob] = np.nan
            continue
        found, total = largest(x, lanes, top, ranked, ids), 0.0
        for k in range(HEAD_TOKENS):
            depth = np.float64(top) - ranked[k] if k < found else np.inf
            out[_AT.head_depths + k], total = depth, total + np.exp(-depth)
        for k in range(min(found, TOP_IDS)):
            out[_AT.top_ids + k] = ids[k]
        if count > HEAD_TOKENS:
            edge = ranked[-1]
            bins[:] = 0
            weight = _fill_bins(x, edge, bins)
            bins[0] -= HEAD_TOKENS
            bins[_LAST_BIN] -= len(x) - count  # masked tokens, and the padding
            depth = np.float64(top) - edge
            out[_AT.tail_offset] = depth + _write_tail(bins, weight, np.float64(edge) - lowest, out)
            total += weight * np.exp(-depth)
        out[_AT.top_logprob] = -np.log(total)


@threaded
def reduce_spectra(logits: Floats, values: Floats, threads: int) -> None:
    """`values` comes filled with zeros."""
    for thread in numba.prange(threads):
        a, b = len(logits) * thread // threads, len(logits) * (thread + 1) // threads
        _reduce_rows(logits[a:b], values[a:b])
