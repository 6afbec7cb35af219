"""The Triton kernel for a model p and an oracle q."""

import math

import triton.language as tl

from tailwh.ingest.kernels.layout import PAIR_LAYOUT
from tailwh.ingest.kernels.triton.common import (
    BLOCK,
    INFINITY,
    UNDERFLOW,
    jit,
    launched,
    load_block,
    next_largest,
    place_of,
    sum_where,
    weigh,
)
from tailwh.warehouse import columns

AT, WIDTH = tl.constexpr(PAIR_LAYOUT.at), tl.constexpr(PAIR_LAYOUT.width)
DECADES = tl.constexpr(columns.DECADES)
THRESHOLDS = tl.constexpr(columns.CROSSOVER_THRESHOLDS)
ORDERED = tl.constexpr(columns.ORDERED_TOKENS)
MILD, USUAL, GROSS = (tl.constexpr(math.log(ratio)) for ratio in columns.MISTAKE_RATIOS)
LN2, LN10 = tl.constexpr(math.log(2)), tl.constexpr(math.log(10))
NARROW = tl.constexpr(128)  # lanes per step where each lane has a column of bins


@jit
def _put(out: tl.tensor, name: tl.constexpr, value: tl.tensor) -> None:
    tl.store(out + place_of(AT, name), value.to(tl.float32))


@jit
def _power_sums(row: tl.tensor, top: tl.tensor, V: tl.tensor) -> tl.tensor:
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


@jit
def _describe(
    row: tl.tensor, gold: tl.tensor, out: tl.tensor, side: tl.constexpr, V: tl.tensor
) -> tl.tensor:
    """Write one side's own columns. Returns (row, largest logit, log total), and the argmax."""
    top, top_id = next_largest(row, INFINITY, -1, V)
    z, shift, roots, squares, cubes = _power_sums(row, top, V)
    _put(out, side + "gold_logprob", tl.load(row + gold) - top - tl.log(z))
    _put(out, side + "entropy", tl.log(z) - shift)
    _put(out, side + "simpson", squares)
    _put(out, side + "power_half", roots)
    _put(out, side + "power3", cubes)
    _put(out, side + "top1_mass", 1 / z)
    return (row, top, tl.log(z)), top_id


@jit
def _block(side: tl.tensor, ids: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Logits, log-probabilities and probabilities."""
    x = load_block(side[0], ids, V)
    logprob = (x - side[1]) - side[2]
    return x, logprob, tl.exp(logprob)


@jit
def _order_kept(model: tl.tensor, oracle: tl.tensor, V: tl.tensor) -> tl.tensor:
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
def _distances(model: tl.tensor, oracle: tl.tensor, out: tl.tensor, V: tl.tensor) -> None:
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
    _put(out, "dot", tl.sum(dot))
    _put(out, "tv", tl.sum(distance) / 2)
    _put(out, "kl", tl.where(tl.max(under) < INFINITY, tl.sum(forward), INFINITY))
    _put(out, "kl_reverse", tl.where(tl.max(over) < INFINITY, tl.sum(reverse), INFINITY))
    _put(out, "max_log_ratio", tl.max(tl.maximum(over, under)))


@jit
def _mistakes(
    model: tl.tensor,
    oracle: tl.tensor,
    log_ratio: tl.tensor,
    out: tl.tensor,
    suffix: tl.constexpr,
    V: tl.tensor,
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
    _put(out, "mistake_mass" + suffix, tl.sum(by_decade))
    _put(out, "safe_size" + suffix, tl.sum(size))
    _put(out, "safe_mass" + suffix, tl.sum(mass))
    _put_decades(out, "mistake_mass_by_decade" + suffix, by_decade)


@jit
def _in_decades(log_p: tl.tensor, values: tl.tensor) -> tl.tensor:
    decade = tl.minimum(tl.maximum(tl.ceil(-log_p / LN10) - 1, 0.0), DECADES - 1)
    return tl.where(decade[None, :] == tl.arange(0, 16)[:, None], values[None, :], 0.0)


@jit
def _put_decades(out: tl.tensor, name: tl.constexpr, by_decade: tl.tensor) -> None:
    decades = tl.arange(0, 16)
    tl.store(out + place_of(AT, name) + decades, tl.sum(by_decade, 1), mask=decades < DECADES)


@jit
def _histograms(model: tl.tensor, oracle: tl.tensor, out: tl.tensor, V: tl.tensor) -> None:
    log_tau = (tl.arange(0, THRESHOLDS).to(tl.float32) * -LN2)[:, None]
    forward, reverse = (
        tl.zeros([THRESHOLDS, NARROW], tl.float32),
        tl.zeros([THRESHOLDS, NARROW], tl.float32),
    )
    model_mass, oracle_mass = tl.zeros([16, NARROW], tl.float32), tl.zeros([16, NARROW], tl.float32)
    divergence, impossible = tl.zeros([16, NARROW], tl.float32), tl.zeros([16, NARROW], tl.float32)
    for start in range(0, V, NARROW):
        ids = start + tl.arange(0, NARROW)
        _, log_p, p = _block(model, ids, V)
        _, log_q, q = _block(oracle, ids, V)
        forward += tl.where(log_q[None, :] >= log_tau, (q - p)[None, :], 0.0)
        reverse += tl.where(log_p[None, :] >= log_tau, (p - q)[None, :], 0.0)
        model_mass += _in_decades(log_p, p)
        oracle_mass += _in_decades(log_p, q)
        impossible += _in_decades(log_p, tl.where(log_q > -INFINITY, 0.0, p))
        term = tl.where(log_q > -INFINITY, p * (log_p - log_q), INFINITY)
        divergence += _in_decades(log_p, tl.where(log_p > -INFINITY, term, 0.0))
    _put(out, "crossover_mass", tl.maximum(tl.max(tl.sum(forward, 1)), 0.0))
    _put(out, "crossover_mass_reverse", tl.maximum(tl.max(tl.sum(reverse, 1)), 0.0))
    _put_decades(out, "model_mass_by_decade", model_mass)
    _put_decades(out, "oracle_mass_by_decade", oracle_mass)
    _put_decades(out, "kl_reverse_by_decade", divergence)
    _put(out, "impossible_mass", tl.sum(impossible))
    _put_decades(out, "impossible_mass_by_decade", impossible)


@jit
def _support(
    model: tl.tensor, oracle: tl.tensor, log_floor: tl.tensor, out: tl.tensor, V: tl.tensor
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
    _put(out, "outside_mass", tl.sum(outside))
    _put(out, "support_threshold", tl.exp((limit - model[1]) - model[2]))
    _put(out, "support_cut_mass", tl.sum(cut))
    _put(out, "support_lost_mass", tl.sum(lost))
    _put(out, "support_size", tl.sum(size))
    _put(out, "min_logprob", tl.min(lowest))


@launched
def reduce_pairs(
    models: tl.tensor,
    model_stride: tl.tensor,
    oracles: tl.tensor,
    oracle_stride: tl.tensor,
    V: tl.tensor,
    gold: tl.tensor,
    log_floor: tl.tensor,
    values: tl.tensor,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    out, token = values + index * WIDTH, tl.load(gold + index)
    model, model_choice = _describe(models + index * model_stride, token, out, "", V)
    oracle, oracle_choice = _describe(oracles + index * oracle_stride, token, out, "oracle_", V)
    _put(out, "top1_agrees", model_choice == oracle_choice)
    _put(out, "oracle_logprob_of_top1", _block(oracle, model_choice, V)[1])
    _put(out, "order_kept", _order_kept(model[0], oracle[0], V))
    _distances(model, oracle, out, V)
    _histograms(model, oracle, out, V)
    _mistakes(model, oracle, MILD, out, "_c4", V)
    _mistakes(model, oracle, USUAL, out, "", V)
    _mistakes(model, oracle, GROSS, out, "_c100", V)
    _support(model, oracle, log_floor, out, V)
