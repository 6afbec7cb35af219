"""The Triton kernel for a model p and an oracle q."""

import math

import triton.language as tl

from tailwh.ingest.kernels.layout import PAIR_LAYOUT
from tailwh.ingest.kernels.triton.common import (
    BLOCK,
    INFINITY,
    jit,
    load_block,
    next_largest,
    power_sums,
    sum_where,
)
from tailwh.warehouse import columns

# Each names the first of a group of columns that stand together.
DISTANCES = tl.constexpr(PAIR_LAYOUT.index["dot"])
ORDER = tl.constexpr(PAIR_LAYOUT.index["top1_agrees"])
CROSSOVER = tl.constexpr(PAIR_LAYOUT.index["crossover_mass"])
BY_DECADE = tl.constexpr(PAIR_LAYOUT.index["model_mass_by_decade"])
MISTAKES = tl.constexpr(PAIR_LAYOUT.index["mistake_mass_c4"])
SUPPORT = tl.constexpr(PAIR_LAYOUT.index["outside_mass"])
MODEL = tl.constexpr(PAIR_LAYOUT.index["gold_logprob"])
ORACLE = tl.constexpr(PAIR_LAYOUT.index["oracle_gold_logprob"])
RECORD = tl.constexpr(PAIR_LAYOUT.width)

DECADES = tl.constexpr(columns.DECADES)
THRESHOLDS = tl.constexpr(columns.CROSSOVER_THRESHOLDS)
ORDERED = tl.constexpr(columns.ORDERED_TOKENS)
MILD, USUAL, GROSS = (tl.constexpr(math.log(ratio)) for ratio in columns.MISTAKE_RATIOS)
LN2, LN10 = tl.constexpr(math.log(2)), tl.constexpr(math.log(10))
NARROW = tl.constexpr(128)  # lanes per step where each lane has a column of bins


@jit
def _describe(row: tl.tensor, gold: tl.tensor, out: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """Write one side's own columns. Returns (row, largest logit, log total), and the argmax."""
    top, top_id = next_largest(row, INFINITY, -1, V)
    z, shift, roots, squares, cubes = power_sums(row, top, V)
    tl.store(out, tl.load(row + gold) - top - tl.log(z))
    tl.store(out + 1, tl.log(z) - shift)
    tl.store(out + 2, squares)
    tl.store(out + 3, roots)
    tl.store(out + 4, cubes)
    tl.store(out + 5, 1 / z)
    return (row, top, tl.log(z)), top_id


@jit
def _block(side: tl.tensor, ids: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """Logits, log-probabilities and probabilities."""
    x = load_block(side[0], ids, V)
    logprob = (x - side[1]) - side[2]
    return x, logprob, tl.exp(logprob)


@jit
def _order_kept(model: tl.tensor, oracle: tl.tensor, V: tl.constexpr) -> tl.tensor:
    places = tl.arange(0, 16)
    p, q = tl.zeros([16], tl.float32), tl.full([16], -INFINITY, tl.float32)
    value, index = tl.full([], INFINITY, tl.float32), tl.full([], -1, tl.int32)
    for place in range(ORDERED):
        value, index = next_largest(oracle, value, index, V)
        q = tl.where(places == place, value, q)
        p = tl.where(places == place, tl.load(model + index, mask=index < V, other=0.0), p)
    ordered = (q[:, None] > q[None, :]) & (q[None, :] > -INFINITY)
    kept = tl.where(p[:, None] == p[None, :], 0.5, (p[:, None] > p[None, :]).to(tl.float32))
    pairs = tl.sum(ordered.to(tl.float32))
    return tl.where(pairs > 0, sum_where(ordered, kept) / pairs, 1.0)


@jit
def _distances(model: tl.tensor, oracle: tl.tensor, out: tl.tensor, V: tl.constexpr) -> None:
    zeros = tl.zeros([BLOCK], tl.float32)
    dot, distance, forward, reverse, over, under = zeros, zeros, zeros, zeros, zeros, zeros
    for start in range(0, V, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        _, log_p, p = _block(model, ids, V)
        _, log_q, q = _block(oracle, ids, V)
        log_ratio = tl.where(log_p == log_q, 0.0, log_p - log_q)
        bounded = tl.where(tl.abs(log_ratio) < INFINITY, log_ratio, 0.0)
        dot += p * q
        distance += tl.abs(p - q)
        forward -= q * bounded
        reverse += p * bounded
        over, under = tl.maximum(over, log_ratio), tl.maximum(under, -log_ratio)
    tl.store(out, tl.sum(dot))
    tl.store(out + 1, tl.sum(distance) / 2)
    tl.store(out + 2, tl.where(tl.max(under) < INFINITY, tl.sum(forward), INFINITY))
    tl.store(out + 3, tl.where(tl.max(over) < INFINITY, tl.sum(reverse), INFINITY))
    tl.store(out + 4, tl.max(tl.maximum(over, under)))


@jit
def _mistakes(
    model: tl.tensor, oracle: tl.tensor, log_ratio: tl.tensor, out: tl.tensor, V: tl.constexpr
) -> None:
    """Write the mistakes' mass, the safe zone, and the mistakes' mass by decade."""
    highest = tl.full([NARROW], -INFINITY, tl.float32)
    by_decade = tl.zeros([16, NARROW], tl.float32)
    for start in range(0, V, NARROW):
        ids = start + tl.arange(0, NARROW)
        x, log_p, p = _block(model, ids, V)
        mistaken = log_p - _block(oracle, ids, V)[1] > log_ratio
        highest = tl.maximum(highest, tl.where(mistaken, x, -INFINITY))
        by_decade += _in_decades(log_p, tl.where(mistaken, p, 0.0))
    limit = tl.max(highest)
    size, mass = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, V, BLOCK):
        logits, _, probabilities = _block(model, first + tl.arange(0, BLOCK), V)
        size += (logits > limit).to(tl.float32)
        mass += tl.where(logits > limit, probabilities, 0.0)
    tl.store(out, tl.sum(by_decade))
    tl.store(out + 1, tl.sum(size))
    tl.store(out + 2, tl.sum(mass))
    _store_decades(out + 3, by_decade)


@jit
def _in_decades(log_p: tl.tensor, values: tl.tensor) -> tl.tensor:
    decade = tl.minimum(tl.maximum(tl.ceil(-log_p / LN10) - 1, 0.0), DECADES - 1)
    return tl.where(decade[None, :] == tl.arange(0, 16)[:, None], values[None, :], 0.0)


@jit
def _store_decades(out: tl.tensor, by_decade: tl.tensor) -> None:
    tl.store(out + tl.arange(0, 16), tl.sum(by_decade, 1), mask=tl.arange(0, 16) < DECADES)


@jit
def _histograms(model: tl.tensor, oracle: tl.tensor, out: tl.tensor, V: tl.constexpr) -> None:
    log_tau = (tl.arange(0, THRESHOLDS).to(tl.float32) * -LN2)[:, None]
    forward, reverse = (
        tl.zeros([THRESHOLDS, NARROW], tl.float32),
        tl.zeros([THRESHOLDS, NARROW], tl.float32),
    )
    model_mass, oracle_mass = tl.zeros([16, NARROW], tl.float32), tl.zeros([16, NARROW], tl.float32)
    for start in range(0, V, NARROW):
        ids = start + tl.arange(0, NARROW)
        _, log_p, p = _block(model, ids, V)
        _, log_q, q = _block(oracle, ids, V)
        forward += tl.where(log_q[None, :] >= log_tau, (q - p)[None, :], 0.0)
        reverse += tl.where(log_p[None, :] >= log_tau, (p - q)[None, :], 0.0)
        model_mass += _in_decades(log_p, p)
        oracle_mass += _in_decades(log_p, q)
    tl.store(out + CROSSOVER, tl.maximum(tl.max(tl.sum(forward, 1)), 0.0))
    tl.store(out + CROSSOVER + 1, tl.maximum(tl.max(tl.sum(reverse, 1)), 0.0))
    _store_decades(out + BY_DECADE, model_mass)
    _store_decades(out + BY_DECADE + DECADES, oracle_mass)


@jit
def _support(
    model: tl.tensor, oracle: tl.tensor, log_floor: tl.tensor, out: tl.tensor, V: tl.constexpr
) -> None:
    zeros = tl.zeros([BLOCK], tl.float32)
    highest, outside, size, lowest, cut, lost = zeros - INFINITY, zeros, zeros, zeros, zeros, zeros
    for start in range(0, V, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        x, log_p, p = _block(model, ids, V)
        log_q = _block(oracle, ids, V)[1]
        possible = tl.maximum(log_p, log_q) > -INFINITY
        highest = tl.maximum(highest, tl.where(log_q < log_floor, x, -INFINITY))
        outside += tl.where(log_q < log_floor, p, 0.0)
        size += possible.to(tl.float32)
        lowest = tl.minimum(lowest, tl.where(possible, log_p, 0.0))
    limit = tl.max(highest)
    for start in range(0, V, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        x, _, p = _block(model, ids, V)
        cut += tl.where(x <= limit, p, 0.0)
        lost += tl.where(x <= limit, _block(oracle, ids, V)[2], 0.0)
    tl.store(out, tl.sum(outside))
    tl.store(out + 1, tl.exp((limit - model[1]) - model[2]))
    tl.store(out + 2, tl.sum(cut))
    tl.store(out + 3, tl.sum(lost))
    tl.store(out + 4, tl.sum(size))
    tl.store(out + 5, tl.min(lowest))


@jit
def reduce_pairs(
    models: tl.tensor,
    model_stride: tl.tensor,
    oracles: tl.tensor,
    oracle_stride: tl.tensor,
    gold: tl.tensor,
    log_floor: tl.tensor,
    records: tl.tensor,
    V: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    out, token = records + index * RECORD, tl.load(gold + index)
    model, model_choice = _describe(models + index * model_stride, token, out + MODEL, V)
    oracle, oracle_choice = _describe(oracles + index * oracle_stride, token, out + ORACLE, V)
    tl.store(out + ORDER, (model_choice == oracle_choice).to(tl.float32))
    tl.store(out + ORDER + 1, _order_kept(model[0], oracle[0], V))
    _distances(model, oracle, out + DISTANCES, V)
    _histograms(model, oracle, out, V)
    _mistakes(model, oracle, MILD, out + MISTAKES, V)
    _mistakes(model, oracle, USUAL, out + MISTAKES + (3 + DECADES), V)
    _mistakes(model, oracle, GROSS, out + MISTAKES + 2 * (3 + DECADES), V)
    _support(model, oracle, log_floor, out + SUPPORT, V)
