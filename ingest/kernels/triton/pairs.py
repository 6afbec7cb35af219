"""The Triton kernel for a model p and an oracle q. It reads each row four times.

Each pass needs what the last one found: the largest logits, the totals, the likeliest mistakes.
"""

import math

import triton.language as tl

from tailwh.ingest.kernels.layout import PAIR_LAYOUT
from tailwh.ingest.kernels.triton.common import (
    INFINITY,
    LANES,
    TILE,
    UNDERFLOW,
    jit,
    launched,
    load_block,
    place_of,
    sum_where,
    tile_ids,
    weigh,
)
from tailwh.ingest.kernels.triton.leading import SCRATCH, SLOTS, bound_of, leading, note_lanes
from tailwh.warehouse import columns

AT, WIDTH = tl.constexpr(PAIR_LAYOUT.at), tl.constexpr(PAIR_LAYOUT.width)
DECADES = tl.constexpr(columns.DECADES)
THRESHOLDS = tl.constexpr(columns.CROSSOVER_THRESHOLDS)
ORDERED = tl.constexpr(columns.ORDERED_TOKENS)
MILD, USUAL, GROSS = (tl.constexpr(math.log(ratio)) for ratio in columns.MISTAKE_RATIOS)
LN2, LN10 = tl.constexpr(math.log(2)), tl.constexpr(math.log(10))


@jit
def _put(out: tl.tensor, name: tl.constexpr, value: tl.tensor) -> None:
    tl.store(out + place_of(AT, name), value.to(tl.float32))


@jit
def _survey(model: tl.tensor, oracle: tl.tensor, V: tl.tensor) -> tl.tensor:
    """The first pass finds each lane's largest logit, on either side."""
    ours, theirs = tl.full([LANES], -INFINITY, tl.float32), tl.full([LANES], -INFINITY, tl.float32)
    for start in range(0, V, TILE):
        ours = tl.maximum(ours, tl.max(load_block(model, tile_ids(start), V), 0))
        theirs = tl.maximum(theirs, tl.max(load_block(oracle, tile_ids(start), V), 0))
    return ours, theirs


@jit
def _add_powers(sums: tl.tensor, x: tl.tensor, top: tl.tensor) -> tl.tensor:
    """Adds the powers of the weights exp(x − top). The total is NaN if a logit is unusable."""
    total, shift, roots, squares, cubes = sums
    weight = weigh(x, top)
    total += tl.sum(tl.where(x < INFINITY, weight, float("nan")), 0)
    shift += tl.sum(weight * tl.maximum(x - top, UNDERFLOW), 0)
    roots += tl.sum(tl.sqrt(weight), 0)
    squares += tl.sum(weight * weight, 0)
    cubes += tl.sum(weight * weight * weight, 0)
    return total, shift, roots, squares, cubes


@jit
def _describe(
    row: tl.tensor,
    top: tl.tensor,
    sums: tl.tensor,
    gold: tl.tensor,
    out: tl.tensor,
    side: tl.constexpr,
) -> tl.tensor:
    """Writes one side's own columns. Gives its row, its largest logit and its log total."""
    total, shift, roots, squares, cubes = sums
    z = tl.where(top > -INFINITY, tl.sum(total), float("nan"))
    _put(out, side + "gold_logprob", tl.load(row + gold) - top - tl.log(z))
    _put(out, side + "entropy", tl.log(z) - tl.sum(shift) / z)
    _put(out, side + "simpson", tl.sum(squares) / z / z)
    _put(out, side + "power_half", tl.sum(roots) / tl.sqrt(z))
    _put(out, side + "power3", tl.sum(cubes) / z / z / z)
    _put(out, side + "top1_mass", 1 / z)
    return row, top, tl.log(z)


@jit
def _logprob(side: tl.tensor, x: tl.tensor) -> tl.tensor:
    return (x - side[1]) - side[2]


@jit
def _order_kept(model: tl.tensor, oracle: tl.tensor, ids: tl.tensor, V: tl.tensor) -> tl.tensor:
    """`ids` are the oracle's leading tokens, in order."""
    places = tl.arange(0, 16)
    first = tl.sum(tl.where(places[:, None] == tl.arange(0, SLOTS)[None, :], ids[None, :], 0), 1)
    first = tl.where(places < ORDERED, first, V)
    p, q = load_block(model, first, V), load_block(oracle, first, V)
    ordered = (q[:, None] > q[None, :]) & (q[None, :] > -INFINITY)
    kept = tl.where(p[:, None] == p[None, :], 0.5, (p[:, None] > p[None, :]).to(tl.float32))
    pairs = tl.sum(ordered.to(tl.float32))
    return tl.where(pairs > 0, sum_where(ordered, kept) / pairs, 1.0)


@jit
def _lanes(model: tl.tensor, oracle: tl.tensor, start: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Loads a logit of either side for each thread, which has its own column of each histogram."""
    ids = start + tl.arange(0, LANES)
    return load_block(model[0], ids, V), load_block(oracle[0], ids, V)


@jit
def _add_where(sums: tl.tensor, mask: tl.tensor, values: tl.tensor) -> tl.tensor:
    return tl.where(mask, sums + values, sums)


@jit
def _distances(
    model: tl.tensor, oracle: tl.tensor, log_floor: tl.tensor, out: tl.tensor, V: tl.tensor
) -> tl.tensor:
    """The third pass gives the top logit of each kind of mistake, and outside the support."""
    zeros = tl.zeros([LANES], tl.float32)
    dot, distance, forward, reverse, over, under = zeros, zeros, zeros, zeros, zeros, zeros
    outside, size, lowest = zeros, zeros, zeros
    mild, usual, gross, alien = (
        zeros - INFINITY,
        zeros - INFINITY,
        zeros - INFINITY,
        zeros - INFINITY,
    )
    log_tau = (tl.arange(0, THRESHOLDS).to(tl.float32) * -LN2)[:, None]
    by_oracle = tl.zeros([THRESHOLDS, LANES], tl.float32)
    by_model = tl.zeros([THRESHOLDS, LANES], tl.float32)
    coming = _lanes(model, oracle, 0, V)
    for start in range(LANES, V + LANES, LANES):
        x, y = coming
        coming = _lanes(model, oracle, start, V)  # these arrive while the work below is done
        log_p, log_q = _logprob(model, x), _logprob(oracle, y)
        p, q = tl.exp(log_p), tl.exp(log_q)
        log_ratio = tl.where(log_p == log_q, 0.0, log_p - log_q)
        bounded = tl.where(tl.abs(log_ratio) < INFINITY, log_ratio, 0.0)
        dot += p * q
        distance += tl.abs(p - q)
        forward -= q * bounded
        reverse += p * bounded
        over, under = tl.maximum(over, log_ratio), tl.maximum(under, -log_ratio)
        by_oracle = _add_where(by_oracle, log_q[None, :] >= log_tau, (q - p)[None, :])
        by_model = _add_where(by_model, log_p[None, :] >= log_tau, (p - q)[None, :])
        mild = tl.where(log_ratio > MILD, tl.maximum(mild, x), mild)
        usual = tl.where(log_ratio > USUAL, tl.maximum(usual, x), usual)
        gross = tl.where(log_ratio > GROSS, tl.maximum(gross, x), gross)
        alien = tl.where(log_q < log_floor, tl.maximum(alien, x), alien)
        outside = _add_where(outside, log_q < log_floor, p)
        possible = tl.maximum(log_p, log_q) > -INFINITY
        size += possible.to(tl.float32)
        lowest = tl.minimum(lowest, tl.where(possible, log_p, 0.0))
    _put(out, "dot", tl.sum(dot))
    _put(out, "tv", tl.sum(distance) / 2)
    _put(out, "kl", tl.where(tl.max(under) < INFINITY, tl.sum(forward), INFINITY))
    _put(out, "kl_reverse", tl.where(tl.max(over) < INFINITY, tl.sum(reverse), INFINITY))
    _put(out, "max_log_ratio", tl.max(tl.maximum(over, under)))
    _put(out, "crossover_mass", tl.maximum(tl.max(tl.sum(by_oracle, 1)), 0.0))
    _put(out, "crossover_mass_reverse", tl.maximum(tl.max(tl.sum(by_model, 1)), 0.0))
    _put(out, "outside_mass", tl.sum(outside))
    _put(out, "support_threshold", tl.exp(_logprob(model, tl.max(alien))))
    _put(out, "support_size", tl.sum(size))
    _put(out, "min_logprob", tl.min(lowest))
    return tl.max(mild), tl.max(usual), tl.max(gross), tl.max(alien)


@jit
def _put_decades(out: tl.tensor, name: tl.constexpr, by_decade: tl.tensor) -> tl.tensor:
    """Gives their total."""
    decades, sums = tl.arange(0, 16), tl.sum(by_decade, 1)
    tl.store(out + place_of(AT, name) + decades, sums, mask=decades < DECADES)
    return tl.sum(sums)


@jit
def _add_mistakes(
    sums: tl.tensor, in_decade: tl.tensor, p: tl.tensor, mistaken: tl.tensor, safe: tl.tensor
) -> tl.tensor:
    by_decade, size, mass = sums
    by_decade = _add_where(by_decade, in_decade, tl.where(mistaken, p, 0.0)[None, :])
    return by_decade, _add_where(size, safe, 1.0), _add_where(mass, safe, p)


@jit
def _put_mistakes(out: tl.tensor, suffix: tl.constexpr, sums: tl.tensor) -> None:
    by_decade, size, mass = sums
    total = _put_decades(out, "mistake_mass_by_decade" + suffix, by_decade)
    _put(out, "mistake_mass" + suffix, total)
    _put(out, "safe_size" + suffix, tl.sum(size))
    _put(out, "safe_mass" + suffix, tl.sum(mass))


@jit
def _decades_and_zones(
    model: tl.tensor, oracle: tl.tensor, limits: tl.tensor, out: tl.tensor, V: tl.tensor
) -> None:
    """The fourth pass sums all that goes by decade, and what lies above or under each limit."""
    zeros, empty = tl.zeros([LANES], tl.float32), tl.zeros([16, LANES], tl.float32)
    model_mass, oracle_mass, divergence, impossible = empty, empty, empty, empty
    mild, usual, gross = (empty, zeros, zeros), (empty, zeros, zeros), (empty, zeros, zeros)
    cut, lost = zeros, zeros
    coming = _lanes(model, oracle, 0, V)
    for start in range(LANES, V + LANES, LANES):
        x, y = coming
        coming = _lanes(model, oracle, start, V)
        log_p, log_q = _logprob(model, x), _logprob(oracle, y)
        p, q, log_ratio = tl.exp(log_p), tl.exp(log_q), log_p - log_q
        decade = tl.minimum(tl.maximum(tl.ceil(-log_p / LN10) - 1, 0.0), DECADES - 1)
        decades = tl.arange(0, 16)[:, None]
        # The second condition lets the compiler drop the rows that only pad.
        in_decade = (decade[None, :] == decades) & (decades < DECADES)
        term = tl.where(
            log_p > -INFINITY, tl.where(log_q > -INFINITY, p * log_ratio, INFINITY), 0.0
        )
        alone = tl.where(log_q > -INFINITY, 0.0, p)
        model_mass = _add_where(model_mass, in_decade, p[None, :])
        oracle_mass = _add_where(oracle_mass, in_decade, q[None, :])
        divergence = _add_where(divergence, in_decade, term[None, :])
        impossible = _add_where(impossible, in_decade, alone[None, :])
        mild = _add_mistakes(mild, in_decade, p, log_ratio > MILD, x > limits[0])
        usual = _add_mistakes(usual, in_decade, p, log_ratio > USUAL, x > limits[1])
        gross = _add_mistakes(gross, in_decade, p, log_ratio > GROSS, x > limits[2])
        cut, lost = _add_where(cut, x <= limits[3], p), _add_where(lost, x <= limits[3], q)
    _put_decades(out, "model_mass_by_decade", model_mass)
    _put_decades(out, "oracle_mass_by_decade", oracle_mass)
    _put_decades(out, "kl_reverse_by_decade", divergence)
    _put(out, "impossible_mass", _put_decades(out, "impossible_mass_by_decade", impossible))
    _put_mistakes(out, "_c4", mild)
    _put_mistakes(out, "", usual)
    _put_mistakes(out, "_c100", gross)
    _put(out, "support_cut_mass", tl.sum(cut))
    _put(out, "support_lost_mass", tl.sum(lost))


@launched
def reduce_pairs(
    models: tl.tensor,
    model_stride: tl.tensor,
    oracles: tl.tensor,
    oracle_stride: tl.tensor,
    V: tl.tensor,
    gold: tl.tensor,
    log_floor: tl.tensor,
    scratches: tl.tensor,
    values: tl.tensor,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    ours, theirs = models + index * model_stride, oracles + index * oracle_stride
    out, token, scratch = values + index * WIDTH, tl.load(gold + index), scratches + index * SCRATCH

    our_highest, their_highest = _survey(ours, theirs, V)
    our_top, their_top, bound = tl.max(our_highest), tl.max(their_highest), bound_of(their_highest)

    # The second pass: the power sums, the model's first choice and the oracle's leading tokens.
    zeros, choices = tl.zeros([LANES], tl.float32), tl.zeros([LANES], tl.int32) + V
    our_sums, their_sums = (zeros, zeros, zeros, zeros, zeros), (zeros, zeros, zeros, zeros, zeros)
    for start in range(0, V, TILE):
        ids = tile_ids(start)
        x, y = load_block(ours, ids, V), load_block(theirs, ids, V)
        our_sums = _add_powers(our_sums, x, our_top)
        their_sums = _add_powers(their_sums, y, their_top)
        choices = tl.minimum(choices, tl.min(tl.where(x == our_top, ids, V), 0))
        note_lanes(y, start, bound, scratch)
    model = _describe(ours, our_top, our_sums, token, out, "")
    oracle = _describe(theirs, their_top, their_sums, token, out, "oracle_")

    choice, their_ids = tl.min(choices), leading(theirs, bound, scratch, V)[1]
    _put(out, "top1_agrees", choice == tl.sum(tl.where(tl.arange(0, SLOTS) == 0, their_ids, 0)))
    _put(out, "oracle_logprob_of_top1", _logprob(oracle, load_block(theirs, choice, V)))
    _put(out, "order_kept", _order_kept(ours, theirs, their_ids, V))

    limits = _distances(model, oracle, log_floor, out, V)
    _decades_and_zones(model, oracle, limits, out, V)
