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

_AT = PAIR_LAYOUT.at
_MISTAKE_MASS, _SAFE_SIZE, _SAFE_MASS, _MISTAKE_DECADES = (
    tuple(PAIR_LAYOUT.index[name + ratio_suffix(ratio)] for ratio in MISTAKE_RATIOS)
    for name in ("mistake_mass", "safe_size", "safe_mass", "mistake_mass_by_decade")
)
# An impossible token is a mistake of the highest level.
_MISTAKE_MASS += (_AT.impossible_mass,)
_MISTAKE_DECADES += (_AT.impossible_mass_by_decade,)
_SIDE = "gold_logprob", "entropy", "simpson", "power_half", "power3", "top1_mass"
_MODEL, _ORACLE = (
    tuple(PAIR_LAYOUT.index[side + name] for name in _SIDE) for side in ("", "oracle_")
)
_MILD, _USUAL, _GROSS = (float(np.log(ratio)) for ratio in MISTAKE_RATIOS)

# All histograms in one table: (p, q, reverse KL) by level of mistake and decade, then crossovers.
_BY_ORACLE = 3 * DECADES * (len(_MISTAKE_MASS) + 1)
_BY_MODEL = _BY_ORACLE + CROSSOVER_THRESHOLDS + 1
_TABLE = _BY_MODEL + CROSSOVER_THRESHOLDS + 1
# Neighbours often share a bin. A copy of the table per lane keeps their additions independent.
_COPY_OFFSETS = np.arange(WIDTH, dtype=np.float32) * _TABLE


@compiled
def _normalise(
    logits: Floats, top: Any, gold: int, p: Floats, log_p: Floats, cumulative: Doubles
) -> tuple[float, ...]:
    """Fill p and log_p. Returns the columns of _SIDE."""
    total, shift, roots, squares, cubes = exponentiate(logits, top, p, cumulative)
    scale, log_total = 1 / total, np.log(total)
    for j in range(0, len(p), WIDTH):
        store(p, j, load(p, j) * scale)
        store(log_p, j, (load(logits, j) - top) - log_total)
    return np.float64(log_p[gold]), log_total - shift, squares, roots, cubes, scale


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
    out[_AT.dot], out[_AT.tv] = dot, distance / 2
    out[_AT.max_log_ratio] = lane_max(larger(over, under))
    out[_AT.kl] = np.inf if np.isinf(lane_max(under)) else forward
    out[_AT.kl_reverse] = np.inf if np.isinf(lane_max(over)) else reverse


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
        out[_SAFE_SIZE[level]], out[_SAFE_MASS[level]] = lane_sum(size), mass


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
    out[_AT.outside_mass], out[_AT.support_threshold] = outside, lane_max(threshold)
    out[_AT.support_cut_mass], out[_AT.support_lost_mass] = cut, lost
    out[_AT.support_size], out[_AT.min_logprob] = lane_sum(size), -lane_max(negated)


@inlined
def _bin(log_p: Any, base: float, last: int) -> Any:
    return ceiling(0 - larger(log_p * (1 / np.log(base)), -last))


@compiled
def _histograms(p: Floats, q: Floats, log_p: Floats, log_q: Floats, out: Floats) -> None:
    table, cells = np.zeros(WIDTH * _TABLE), np.empty(3 * BLOCK, np.uint32)
    copy, reverse = load(_COPY_OFFSETS, 0), np.empty(BLOCK, np.float32)
    for start in range(0, len(p), BLOCK):
        for k in range(0, BLOCK, WIDTH):
            a, b = load(log_p, start + k), load(log_q, start + k)
            level = where(a - b > _GROSS, 3, where(a - b > _USUAL, 2, where(a - b > _MILD, 1, 0)))
            level = where(b > -np.inf, level, 4)
            decade = larger(_bin(a, 10.0, DECADES) - 1, 0)
            by_oracle = _bin(b, 2.0, CROSSOVER_THRESHOLDS) + _BY_ORACLE
            by_model = _bin(a, 2.0, CROSSOVER_THRESHOLDS) + _BY_MODEL
            store(cells, k, integer_bits(copy + (level * DECADES + decade) * 3))
            term = where(b > -np.inf, load(p, start + k) * (a - b), np.inf)
            store(reverse, k, where(a > -np.inf, term, 0))
            store(cells, BLOCK + k, integer_bits(copy + by_oracle))
            store(cells, 2 * BLOCK + k, integer_bits(copy + by_model))
        for k in range(BLOCK):
            j = np.uint64(start + k)  # unsigned indices skip numba's check for negative ones
            a, b, cell = np.float64(p[j]), np.float64(q[j]), np.uint64(cells[k])
            table[cell] += a
            table[cell + np.uint64(1)] += b
            table[cell + np.uint64(2)] += reverse[k]
            table[cells[BLOCK + k]] += b - a
            table[cells[2 * BLOCK + k]] += a - b
    for index in range(_TABLE, len(table)):
        table[index % _TABLE] += table[index]
    for column, origin in (_AT.crossover_mass, _BY_ORACLE), (_AT.crossover_mass_reverse, _BY_MODEL):
        running = most = 0.0
        for binade in range(CROSSOVER_THRESHOLDS):
            running += table[origin + binade]
            most = max(most, running)
        out[column] = most
    for column in _MISTAKE_MASS:
        out[column] = 0
    for decade in range(DECADES):
        model_mass = oracle_mass = divergence = 0.0
        for level in range(len(_MISTAKE_MASS), -1, -1):
            at = 3 * (level * DECADES + decade)
            model_mass, oracle_mass = model_mass + table[at], oracle_mass + table[at + 1]
            divergence += table[at + 2]
            if level:
                out[_MISTAKE_MASS[level - 1]] += model_mass
                out[_MISTAKE_DECADES[level - 1] + decade] = model_mass
        out[_AT.model_mass_by_decade + decade] = model_mass
        out[_AT.oracle_mass_by_decade + decade] = oracle_mass
        out[_AT.kl_reverse_by_decade + decade] = divergence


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
    models: Floats, oracles: Floats, gold: NDArray[np.int64], width: int, floor: float, rows: Floats
) -> None:
    x, p, log_p = scratch_row(width), scratch_row(width), scratch_row(width)
    q, log_q = scratch_row(width), scratch_row(width)
    lanes, cumulative = scratch_row(BLOCK), np.empty(len(x) // BLOCK)
    ranked, ids = np.empty(ORDERED_TOKENS, np.float32), np.empty(ORDERED_TOKENS, np.int64)
    for row in range(len(models)):
        out = rows[row]
        out[:] = np.nan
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
        out[_AT.top1_agrees] = model_choice == ids[0]
        out[_AT.order_kept] = _order_kept(x, ranked[:found], ids)
        of_oracle = _normalise(log_q, oracle_top, gold[row], q, log_q, cumulative)
        of_model = _normalise(x, top, gold[row], p, log_p, cumulative)
        for k in range(len(_MODEL)):
            out[_MODEL[k]], out[_ORACLE[k]] = of_model[k], of_oracle[k]
        out[_AT.oracle_logprob_of_top1] = log_q[model_choice]
        _distances(p, q, log_p, log_q, out)
        _safe_zones(x, p, log_p, log_q, out)
        _support(x, p, q, log_p, log_q, floor, out)
        _histograms(p, q, log_p, log_q, out)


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
