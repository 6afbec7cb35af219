"""The Triton kernel for one model. It sorts nothing and writes only the values."""

import triton.language as tl

from tailwh.ingest.kernels.layout import TOKEN_LAYOUT, ZERO_VARENTROPY
from tailwh.ingest.kernels.triton.common import (
    BLOCK,
    INFINITY,
    UNDERFLOW,
    jit,
    launched,
    load_block,
    power_sums,
    weigh,
)

# As a constexpr, the layout is part of the key of Triton's cache.
AT, WIDTH = tl.constexpr(TOKEN_LAYOUT.at), tl.constexpr(TOKEN_LAYOUT.width)
LEAST_VARIANCE = tl.constexpr(ZERO_VARENTROPY)


@jit
def _put(out: tl.tensor, name: tl.constexpr, value: tl.tensor) -> None:
    tl.store(out + getattr(AT.value, name), value.to(tl.float32))


@jit
def _survey(row: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Each lane's four largest logits, then the argmax, the least finite logit and their count."""
    lowest = tl.full([BLOCK], INFINITY, tl.float32)
    first, second, third, fourth = -lowest, -lowest, -lowest, -lowest
    first_id, count = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    for start in range(0, V, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        x = load_block(row, ids, V)
        first_id = tl.where(x > first, ids, first_id)
        fourth = tl.maximum(fourth, tl.minimum(third, x))
        third = tl.maximum(third, tl.minimum(second, x))
        second = tl.maximum(second, tl.minimum(first, x))
        first = tl.maximum(first, x)
        lowest = tl.minimum(lowest, tl.where(x > -INFINITY, x, INFINITY))
        count += (x > -INFINITY).to(tl.int32)
    top_id = tl.min(tl.where(first == tl.max(first), first_id, V))
    return first, second, third, fourth, top_id, tl.min(lowest), tl.sum(count)


@jit
def _top_weight_of_row(row: tl.tensor, top: tl.tensor, k: tl.tensor, V: tl.tensor) -> tl.tensor:
    """As `_top_weight`, reading the row again for each bit."""
    bits = tl.full([], 0, tl.int32)
    for bit in range(30):
        trial = bits | (0x20000000 >> bit)
        reach = tl.zeros([BLOCK], tl.int32)
        for start in range(0, V, BLOCK):
            weight = weigh(load_block(row, start + tl.arange(0, BLOCK), V), top)
            reach += (weight >= trial.to(tl.float32, bitcast=True)).to(tl.int32)
        bits = tl.where(tl.sum(reach) >= k, trial, bits)
    kth, excess = bits.to(tl.float32, bitcast=True), tl.zeros([BLOCK], tl.float32)
    for start in range(0, V, BLOCK):
        excess += tl.maximum(weigh(load_block(row, start + tl.arange(0, BLOCK), V), top) - kth, 0.0)
    return tl.sum(excess) + k * kth


@jit
def _top_weight(
    row: tl.tensor,
    top: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    V: tl.tensor,
) -> tl.tensor:
    """The sum of the k largest weights, from each lane's four largest, `a` to `d`.

    Floats from 0 to 1 order like their bits, so the k-th largest is found one bit at a time.
    """
    bits = tl.full([], 0, tl.int32)
    for bit in range(30):
        trial = bits | (0x20000000 >> bit)
        bound = trial.to(tl.float32, bitcast=True)
        reach = (a >= bound).to(tl.int32) + (b >= bound).to(tl.int32)
        reach += (c >= bound).to(tl.int32) + (d >= bound).to(tl.int32)
        bits = tl.where(tl.sum(reach) >= k, trial, bits)
    kth = bits.to(tl.float32, bitcast=True)
    if tl.max(d) > kth:  # rarely, a lane may hold more than four of them
        total = _top_weight_of_row(row, top, k, V)
    else:
        excess = tl.maximum(a - kth, 0.0) + tl.maximum(b - kth, 0.0) + tl.maximum(c - kth, 0.0)
        total = tl.sum(excess) + k * kth
    return total


@jit
def _draw(row: tl.tensor, top: tl.tensor, uniform: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Inverse transform in id order: first the block, then the token, in float64."""
    lanes = tl.arange(0, BLOCK)
    masses = tl.zeros([BLOCK], tl.float32)
    for start in range(0, V, BLOCK):
        mass = tl.sum(weigh(load_block(row, start + lanes, V), top))
        masses = tl.where(lanes == start // BLOCK, mass, masses)
    running = tl.cumsum(masses.to(tl.float64))
    target = uniform * tl.max(running)
    block = _first_beyond(masses, running, target)
    before = tl.sum(tl.where(lanes < block, masses.to(tl.float64), 0.0))
    weights = weigh(load_block(row, block * BLOCK + lanes, V), top)
    return block * BLOCK + _first_beyond(
        weights, before + tl.cumsum(weights.to(tl.float64)), target
    )


@jit
def _first_beyond(weights: tl.tensor, running: tl.tensor, target: tl.tensor) -> tl.tensor:
    """If rounding leaves no lane beyond the target, the last with any weight."""
    lanes = tl.arange(0, BLOCK)
    first = tl.min(tl.where((running > target) & (weights > 0), lanes, BLOCK))
    return tl.minimum(first, tl.max(tl.where(weights > 0, lanes, 0)))


@jit
def _place(
    row: tl.tensor,
    token: tl.tensor,
    top: tl.tensor,
    shift: tl.tensor,
    z: tl.tensor,
    out: tl.tensor,
    who: tl.constexpr,
    V: tl.tensor,
) -> None:
    """Write a token's log-probability, rank, mass above and typical mass."""
    own = tl.load(row + token)
    # More typical tokens lie strictly between it and its mirror image about the mean logit.
    offset = own - top
    mirror, improbable = 2 * shift - offset, offset < shift
    zeros = tl.zeros([BLOCK], tl.float32)
    rank, above, typical = zeros, zeros, zeros
    for start in range(0, V, BLOCK):
        x = load_block(row, start + tl.arange(0, BLOCK), V)
        weight = weigh(x, top)
        between = tl.where(
            improbable, (x > own) & (x - top < mirror), (x < own) & (x - top > mirror)
        )
        rank += (x > own).to(tl.float32)
        above += tl.where(x > own, weight, 0.0)
        typical += tl.where(between, weight, 0.0)
    _put(out, who + "_logprob", offset - tl.log(z))
    _put(out, who + "_rank", 1 + tl.sum(rank))
    _put(out, who + "_mass_above", tl.sum(above) / z)
    _put(out, who + "_typical_mass", tl.sum(typical) / z)


@launched
def reduce_tokens(
    logits: tl.tensor,
    stride: tl.tensor,
    V: tl.tensor,
    gold: tl.tensor,
    uniform: tl.tensor,
    values: tl.tensor,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    row, out = logits + index * stride, values + index * WIDTH
    a, b, c, d, top_id, lowest, count = _survey(row, V)
    top = tl.max(a)
    z, shift, roots, squares, cubes = power_sums(row, top, V)
    a, b, c, d = weigh(a, top), weigh(b, top), weigh(c, top), weigh(d, top)
    _put(out, "top1_id", top_id)
    _put(out, "top1_mass", 1 / z)
    _put(out, "top5_mass", _top_weight(row, top, a, b, c, d, 5, V) / z)
    _put(out, "top10_mass", _top_weight(row, top, a, b, c, d, 10, V) / z)
    _put(out, "top50_mass", _top_weight(row, top, a, b, c, d, 50, V) / z)
    _put(out, "top100_mass", _top_weight(row, top, a, b, c, d, 100, V) / z)

    sample = _draw(row, top, tl.load(uniform + index), V)
    _put(out, "sample_id", sample)
    _place(row, tl.load(gold + index), top, shift, z, out, "gold", V)
    _place(row, sample, top, shift, z, out, "sample", V)

    zeros = tl.zeros([BLOCK], tl.float32)
    second, fourth, excess = zeros, zeros, zeros
    plain, plain_squares = zeros.to(tl.float64), zeros.to(tl.float64)
    for start in range(0, V, BLOCK):
        x = load_block(row, start + tl.arange(0, BLOCK), V)
        weight, deviation = weigh(x, top), tl.maximum(x - top, UNDERFLOW) - shift
        second += weight * deviation * deviation
        fourth += weight * deviation * deviation * deviation * deviation
        excess += tl.maximum(weight - z / count, 0.0)
        value = tl.where(x > -INFINITY, x - top, 0.0).to(tl.float64)
        plain += value
        plain_squares += value * value
    variance, log_z, mean = tl.sum(second) / z, tl.log(z), tl.sum(plain) / count
    varies = variance >= LEAST_VARIANCE
    spread = tl.maximum(tl.sum(plain_squares) - mean * mean * count, 0.0) / tl.maximum(count - 1, 1)
    _put(out, "entropy", log_z - shift)
    _put(out, "simpson", squares)
    _put(out, "power_half", roots)
    _put(out, "power3", cubes)
    _put(out, "varentropy", tl.where(varies, variance, 0.0))
    kurtosis = tl.sum(fourth) / z / variance / variance
    _put(out, "surprisal_kurtosis", tl.where(varies, kurtosis, float("nan")))
    _put(out, "support_size", count)
    _put(out, "min_logprob", lowest - top - log_z)
    _put(out, "mean_logprob", mean.to(tl.float32) - log_z)
    _put(out, "logprob_sd", tl.sqrt(spread))
    _put(out, "uniform_tv", tl.sum(excess) / z)
