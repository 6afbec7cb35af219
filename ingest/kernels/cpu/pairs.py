"""The fused CPU kernel for a model p and an oracle q."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.kernels.cpu.common import (
    BLOCK,
    Doubles,
    Floats,
    exponentiate,
    largest,
    scratch_row,
    take_row,
)
from tailwh.ingest.kernels.cpu.simd import (
    WIDTH,
    ceiling,
    compiled,
    inlined,
    integer_bits,
    lane_max,
    lane_sum,
    larger,
    load,
    splat,
    store,
    threaded,
    where,
)
from tailwh.ingest.kernels.layout import PAIR_LAYOUT
from tailwh.warehouse.columns import (
    CROSSOVER_THRESHOLDS,
    DECADES,
    MISTAKE_RATIOS,
    ORDERED_TOKENS,
    ratio_suffix,
)

# Each names the first of a group of columns that stand together.
_AT = PAIR_LAYOUT.index
_DISTANCES, _ORDER, _CROSSOVER = _AT["dot"], _AT["top1_agrees"], _AT["crossover_mass"]
_MODEL_DECADES, _ORACLE_DECADES = _AT["model_mass_by_decade"], _AT["oracle_mass_by_decade"]
_MISTAKES = tuple(_AT[f"mistake_mass{ratio_suffix(ratio)}"] for ratio in MISTAKE_RATIOS)
_SUPPORT, _MODEL, _ORACLE = _AT["outside_mass"], _AT["gold_logprob"], _AT["oracle_gold_logprob"]
_MILD, _USUAL, _GROSS = (float(np.log(ratio)) for ratio in MISTAKE_RATIOS)

# One table holds all histograms: (p, q) by level of mistake and decade, then both crossovers.
_BY_ORACLE = 2 * DECADES * (len(MISTAKE_RATIOS) + 1)
_BY_MODEL = _BY_ORACLE + CROSSOVER_THRESHOLDS + 1
_TABLE = _BY_MODEL + CROSSOVER_THRESHOLDS + 1
# Neighbours often share a bin. A copy of the table per lane keeps their additions independent.
_COPY_OFFSETS = np.arange(WIDTH, dtype=np.float32) * _TABLE


@compiled
def _normalise(
    logits: Floats, top: Any, gold: int, p: Floats, log_p: Floats, cumulative: Doubles, out: Floats
) -> None:
    total, shift, roots, squares, cubes = exponentiate(logits, top, p, cumulative)
    scale, log_total = 1 / total, np.log(total)
    for j in range(0, len(p), WIDTH):
        store(p, j, load(p, j) * scale)
        store(log_p, j, (load(logits, j) - top) - log_total)
    out[0], out[1], out[2] = log_p[gold], log_total - shift, squares
    out[3], out[4], out[5] = roots, cubes, scale


@compiled
def _distances(p: Floats, q: Floats, log_p: Floats, log_q: Floats, out: Floats) -> None:
    dot = distance = forward = reverse = 0.0
    over = under = splat(0)
    for start in range(0, len(p), BLOCK):
        s0 = s1 = s2 = s3 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            a, b, log_ratio = load(p, j), load(q, j), load(log_p, j) - load(log_q, j)
            bounded = where(larger(log_ratio, 0 - log_ratio) < np.inf, log_ratio, 0)
            s0 += larger(a, 1e-18) * larger(b, 1e-18)  # never subnormal
            s1 += larger(a - b, b - a)
            s2 += b * bounded
            s3 += a * bounded
            over, under = larger(log_ratio, over), larger(0 - log_ratio, under)
        dot, distance = dot + lane_sum(s0), distance + lane_sum(s1)
        forward, reverse = forward - lane_sum(s2), reverse + lane_sum(s3)
    out[0], out[1], out[4] = dot, distance / 2, lane_max(larger(over, under))
    out[2] = np.inf if np.isinf(lane_max(under)) else forward
    out[3] = np.inf if np.isinf(lane_max(over)) else reverse


@compiled
def _safe_zones(model: Floats, p: Floats, log_p: Floats, log_q: Floats, out: Floats) -> None:
    mild = usual = gross = splat(-np.inf)
    for j in range(0, len(p), WIDTH):
        x, log_ratio = load(model, j), load(log_p, j) - load(log_q, j)
        mild = larger(mild, where(log_ratio > _MILD, x, -np.inf))
        usual = larger(usual, where(log_ratio > _USUAL, x, -np.inf))
        gross = larger(gross, where(log_ratio > _GROSS, x, -np.inf))
    for level, limit in enumerate((lane_max(mild), lane_max(usual), lane_max(gross))):
        size, mass = splat(0), 0.0
        for start in range(0, len(p), BLOCK):
            s0 = splat(0)
            for j in range(start, start + BLOCK, WIDTH):
                safe = load(model, j) > limit
                size += where(safe, 1, 0)
                s0 += where(safe, load(p, j), 0)
            mass += lane_sum(s0)
        out[_MISTAKES[level] + 1], out[_MISTAKES[level] + 2] = lane_sum(size), mass


@compiled
def _support(
    model: Floats, p: Floats, q: Floats, log_p: Floats, log_q: Floats, floor: float, out: Floats
) -> None:
    log_floor = np.log(floor)
    highest, threshold, negated, size = splat(-np.inf), splat(0), splat(0), splat(0)
    for j in range(0, len(p), WIDTH):
        a, b = load(log_p, j), load(log_q, j)
        highest = larger(highest, where(b < log_floor, load(model, j), -np.inf))
        threshold = larger(threshold, where(b < log_floor, load(p, j), 0))
        negated = larger(negated, where(larger(a, b) > -np.inf, 0 - a, 0))
        size += where(larger(a, b) > -np.inf, 1, 0)
    limit, outside, cut, lost = lane_max(highest), 0.0, 0.0, 0.0
    for start in range(0, len(p), BLOCK):
        s0 = s1 = s2 = splat(0)
        for j in range(start, start + BLOCK, WIDTH):
            survives = load(model, j) > limit
            s0 += where(load(log_q, j) < log_floor, load(p, j), 0)
            s1 += where(survives, 0, load(p, j))
            s2 += where(survives, 0, load(q, j))
        outside, cut, lost = outside + lane_sum(s0), cut + lane_sum(s1), lost + lane_sum(s2)
    out[0], out[1], out[2], out[3] = outside, lane_max(threshold), cut, lost
    out[4], out[5] = lane_sum(size), -lane_max(negated)


@inlined
def _bin(log_p: Any, base: float, last: int) -> Any:
    return ceiling(0 - larger(log_p * (1 / np.log(base)), -last))


@compiled
def _histograms(p: Floats, q: Floats, log_p: Floats, log_q: Floats, out: Floats) -> None:
    table, cells = np.zeros(WIDTH * _TABLE), np.empty(3 * BLOCK, np.uint32)
    copy = load(_COPY_OFFSETS, 0)
    for start in range(0, len(p), BLOCK):
        for k in range(0, BLOCK, WIDTH):
            a, b = load(log_p, start + k), load(log_q, start + k)
            level = where(a - b > _GROSS, 3, where(a - b > _USUAL, 2, where(a - b > _MILD, 1, 0)))
            decade = larger(_bin(a, 10.0, DECADES) - 1, 0)
            by_oracle = _bin(b, 2.0, CROSSOVER_THRESHOLDS) + _BY_ORACLE
            by_model = _bin(a, 2.0, CROSSOVER_THRESHOLDS) + _BY_MODEL
            store(cells, k, integer_bits(copy + (level * DECADES + decade) * 2))
            store(cells, BLOCK + k, integer_bits(copy + by_oracle))
            store(cells, 2 * BLOCK + k, integer_bits(copy + by_model))
        for k in range(BLOCK):
            j = np.uint64(start + k)  # unsigned indices skip numba's check for negative ones
            a, b, cell = np.float64(p[j]), np.float64(q[j]), np.uint64(cells[k])
            table[cell] += a
            table[cell + np.uint64(1)] += b
            table[cells[BLOCK + k]] += b - a
            table[cells[2 * BLOCK + k]] += a - b
    for index in range(_TABLE, len(table)):
        table[index % _TABLE] += table[index]
    for side, origin in enumerate((_BY_ORACLE, _BY_MODEL)):
        running = most = 0.0
        for binade in range(CROSSOVER_THRESHOLDS):
            running += table[origin + binade]
            most = max(most, running)
        out[_CROSSOVER + side] = most
    for column in _MISTAKES:
        out[column] = 0
    for decade in range(DECADES):
        model_mass = oracle_mass = 0.0
        for level in range(len(_MISTAKES), -1, -1):
            model_mass += table[2 * (level * DECADES + decade)]
            oracle_mass += table[2 * (level * DECADES + decade) + 1]
            if level:
                out[_MISTAKES[level - 1]] += model_mass
                out[_MISTAKES[level - 1] + 3 + decade] = model_mass
        out[_MODEL_DECADES + decade], out[_ORACLE_DECADES + decade] = model_mass, oracle_mass


@compiled
def _order_kept(model: Floats, ranked: Floats, ids: NDArray[np.int64]) -> float:
    kept = pairs = 0.0
    for i in range(len(ranked)):
        for j in range(i + 1, len(ranked)):
            if ranked[i] > ranked[j]:
                first, second = model[ids[i]], model[ids[j]]
                kept, pairs = kept + (first > second) + 0.5 * (first == second), pairs + 1
    return kept / pairs if pairs else 1.0


@compiled
def _reduce_rows(
    models: Floats, oracles: Floats, gold: NDArray[np.int64], width: int, floor: float, out: Floats
) -> None:
    x, p, log_p = scratch_row(width), scratch_row(width), scratch_row(width)
    q, log_q = scratch_row(width), scratch_row(width)
    lanes, cumulative = scratch_row(BLOCK), np.empty(len(x) // BLOCK)
    ranked, ids = np.empty(ORDERED_TOKENS, np.float32), np.empty(ORDERED_TOKENS, np.int64)
    for row in range(len(models)):
        record = out[row]
        record[:] = np.nan
        top = take_row(models[row], width, x, lanes)[0]
        if np.isnan(top):
            continue
        largest(x, lanes, top, ranked[:1], ids[:1])
        model_choice = ids[0]
        # The oracle's logits become its log-probabilities in place.
        oracle_top = take_row(oracles[row], width, log_q, lanes)[0]
        if np.isnan(oracle_top):
            continue
        found = largest(log_q, lanes, oracle_top, ranked, ids)
        record[_ORDER] = model_choice == ids[0]
        record[_ORDER + 1] = _order_kept(x, ranked[:found], ids)
        _normalise(log_q, oracle_top, gold[row], q, log_q, cumulative, record[_ORACLE:])
        _normalise(x, top, gold[row], p, log_p, cumulative, record[_MODEL:])
        _distances(p, q, log_p, log_q, record[_DISTANCES:])
        _safe_zones(x, p, log_p, log_q, record)
        _support(x, p, q, log_p, log_q, floor, record[_SUPPORT:])
        _histograms(p, q, log_p, log_q, record)


@threaded
def reduce_pairs(
    models: Floats,
    oracles: Floats,
    gold: NDArray[np.int64],
    width: int,
    floor: float,
    out: Floats,
    threads: int,
) -> None:
    for thread in numba.prange(threads):
        a, b = len(models) * thread // threads, len(models) * (thread + 1) // threads
        _reduce_rows(models[a:b], oracles[a:b], gold[a:b], width, floor, out[a:b])
