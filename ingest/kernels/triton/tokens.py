"""The Triton kernel for one model. It reads a row three times, and writes only the values."""

import triton.language as tl

from tailwh.ingest.kernels.layout import TOKEN_LAYOUT, ZERO_VARENTROPY
from tailwh.ingest.kernels.triton.boundaries import members, put_boundaries
from tailwh.ingest.kernels.triton.common import (
    INFINITY,
    LANES,
    LOG2_E,
    TILE,
    jit,
    launched,
    load_block,
    place_of,
    sum_where,
    tile_ids,
)
from tailwh.ingest.kernels.triton.leading import SCRATCH, SLOTS, bound_of, leading, note_lanes
from tailwh.ingest.kernels.triton.spectra import put_outline

# As a constexpr, the layout is part of the key of Triton's cache.
AT, WIDTH = tl.constexpr(TOKEN_LAYOUT.at), tl.constexpr(TOKEN_LAYOUT.width)
LEAST_VARIANCE = tl.constexpr(ZERO_VARENTROPY)
MOST_TILES = tl.constexpr(512)  # so a million tokens
NO_WEIGHT = tl.constexpr(-256.0)  # this far under the top, a weight is 0, and so are its products


@jit
def _put(out: tl.tensor, name: tl.constexpr, value: tl.tensor) -> None:
    tl.store(out + place_of(AT, name), value.to(tl.float32))


@jit
def _root(x: tl.tensor, top: tl.tensor) -> tl.tensor:
    """Gives the square root of the weight exp(x − top), or NaN if either is unusable."""
    return tl.exp2((x - top) * (LOG2_E / 2))


@jit
def _survey(row: tl.tensor, V: tl.tensor) -> tl.tensor:
    """The first pass finds each lane's largest logit, then the least finite one and their count."""
    highest = tl.full([LANES], -INFINITY, tl.float32)
    lowest, count = -highest, tl.zeros([LANES], tl.float32)
    for start in range(0, V, TILE):
        x = load_block(row, tile_ids(start), V)
        highest = tl.maximum(highest, tl.max(x, 0))
        lowest = tl.minimum(lowest, tl.min(tl.where(x > -INFINITY, x, INFINITY), 0))
        count += tl.sum((x > -INFINITY).to(tl.float32), 0)
    return highest, tl.min(lowest), tl.sum(count)


@jit
def _sums(
    row: tl.tensor,
    top: tl.tensor,
    unit: tl.tensor,
    bound: tl.tensor,
    classes: tl.tensor,
    scratch: tl.tensor,
    V: tl.tensor,
) -> tl.tensor:
    """The second pass sums each tile's weight, and all that needs only the largest logit."""
    zeros, tiles = tl.zeros([LANES], tl.float32), tl.zeros([MOST_TILES], tl.float32)
    shift, roots, squares, cubes = zeros, zeros, zeros, zeros
    plain, opening, spaceless = zeros, zeros, zeros
    for start in range(0, V, TILE):
        ids = tile_ids(start)
        x = load_block(row, ids, V)
        opens, is_spaceless = members(classes, ids, V)
        note_lanes(x, start, bound, scratch)
        root = _root(x, top)
        weight = root * root
        shift += tl.sum(weight * tl.maximum(x - top, NO_WEIGHT), 0)
        roots += tl.sum(root, 0)
        squares += tl.sum(weight * weight, 0)
        cubes += tl.sum(weight * weight * weight, 0)
        plain += tl.sum(tl.where(x > -INFINITY, x - top, 0.0) * unit, 0)
        opening += tl.sum(tl.where(opens, weight, 0.0), 0)
        spaceless += tl.sum(tl.where(is_spaceless, weight, 0.0), 0)
        is_this = tl.arange(0, MOST_TILES) == start // TILE
        tiles = tl.where(is_this, tl.sum(tl.sum(weight, 0)), tiles)
    powers = tl.sum(roots), tl.sum(squares), tl.sum(cubes)
    return tiles, tl.sum(shift), powers, tl.sum(plain), tl.sum(opening), tl.sum(spaceless)


@jit
def _first_beyond(weights: tl.tensor, running: tl.tensor, target: tl.tensor) -> tl.tensor:
    """If rounding leaves no place beyond the target, it gives the last place with any weight."""
    places = tl.arange(0, weights.shape[0])
    first = tl.min(tl.where((running > target) & (weights > 0), places, weights.shape[0]))
    return tl.minimum(first, tl.max(tl.where(weights > 0, places, 0)))


@jit
def _draw(
    row: tl.tensor, top: tl.tensor, tiles: tl.tensor, uniform: tl.tensor, V: tl.tensor
) -> tl.tensor:
    """Draws by inverse transform in id order, in float64: first the tile, then the token."""
    running = tl.cumsum(tiles.to(tl.float64))
    target = uniform * tl.max(running)
    tile = _first_beyond(tiles, running, target)
    before = sum_where(tl.arange(0, MOST_TILES) < tile, tiles.to(tl.float64))
    root = _root(load_block(row, tile * TILE + tl.arange(0, TILE), V), top)
    weights = root * root
    return tile * TILE + _first_beyond(weights, before + tl.cumsum(weights.to(tl.float64)), target)


@jit
def _tally(
    tallies: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    own: tl.tensor,
    top: tl.tensor,
    shift: tl.tensor,
) -> tl.tensor:
    """Adds a tile's tokens above `own`, their weight, and the weight of more typical tokens."""
    rank, above, typical = tallies
    # More typical tokens lie strictly between it and its mirror image about the mean logit.
    mirror = 2 * shift - (own - top)
    between = (x - top > tl.minimum(own - top, mirror)) & (x - top < tl.maximum(own - top, mirror))
    rank += tl.sum((x > own).to(tl.float32), 0)
    above += tl.sum(tl.where(x > own, weight, 0.0), 0)
    typical += tl.sum(tl.where(between, weight, 0.0), 0)
    return rank, above, typical


@jit
def _put_placement(
    out: tl.tensor, who: tl.constexpr, tallies: tl.tensor, offset: tl.tensor, z: tl.tensor
) -> None:
    rank, above, typical = tallies
    _put(out, who + "_logprob", offset - tl.log(z))
    _put(out, who + "_rank", 1 + tl.sum(rank))
    _put(out, who + "_mass_above", tl.sum(above) / z)
    _put(out, who + "_typical_mass", tl.sum(typical) / z)


@jit
def _put_leading(out: tl.tensor, weights: tl.tensor, ids: tl.tensor, z: tl.tensor) -> None:
    places = tl.arange(0, SLOTS)
    _put(out, "top1_id", tl.sum(tl.where(places == 0, ids, 0)))
    _put(out, "top1_mass", 1 / z)
    _put(out, "top5_mass", sum_where(places < 5, weights) / z)
    _put(out, "top10_mass", sum_where(places < 10, weights) / z)
    _put(out, "top50_mass", sum_where(places < 50, weights) / z)
    _put(out, "top100_mass", sum_where(places < 100, weights) / z)


@launched
def reduce_tokens(
    logits: tl.tensor,
    stride: tl.tensor,
    V: tl.tensor,
    gold: tl.tensor,
    uniform: tl.tensor,
    classes: tl.tensor,
    scratches: tl.tensor,
    values: tl.tensor,
    boundaries: tl.tensor,
    outlines: tl.tensor,
) -> None:
    """It also writes the boundaries, and the outlines from which `fill_bins` makes spectra."""
    index = tl.program_id(0).to(tl.int64)
    row, out = logits + index * stride, values + index * WIDTH
    scratch, token = scratches + index * SCRATCH, tl.load(gold + index)

    highest, lowest, count = _survey(row, V)
    top, bound = tl.max(highest), bound_of(highest)
    # Some models mask with the least float, and the squares of such logits would overflow.
    unit = tl.where(top - lowest > 2.0**48, 2.0**-80, 1.0)

    sums = _sums(row, top, unit, bound, classes, scratch, V)
    tiles, shift, powers, plain, opening, spaceless = sums
    z = tl.sum(tiles)
    shift, mean, log_z = shift / z, plain / count, tl.log(z)
    _put(out, "entropy", log_z - shift)
    _put(out, "power_half", powers[0] / tl.sqrt(z))
    _put(out, "simpson", powers[1] / z / z)
    _put(out, "power3", powers[2] / z / z / z)
    _put(out, "support_size", count)
    _put(out, "min_logprob", lowest - top - log_z)
    _put(out, "mean_logprob", mean / unit - log_z)
    put_boundaries(row, top, z, opening, spaceless, token, classes, boundaries, V)

    head, head_ids = leading(row, bound, scratch, V)
    _put_leading(out, _root(head, top) * _root(head, top), head_ids, z)
    put_outline(outlines, head, head_ids, log_z, top + mean / unit)

    sample = _draw(row, top, tiles, tl.load(uniform + index), V)
    gold_logit, sample_logit = tl.load(row + token), tl.load(row + sample)
    _put(out, "sample_id", sample)

    # The third pass: all that needs the mean, the total or the sample.
    zeros = tl.zeros([LANES], tl.float32)
    of_gold, of_sample = (zeros, zeros, zeros), (zeros, zeros, zeros)
    second, fourth, excess, spread = zeros, zeros, zeros, zeros
    for start in range(0, V, TILE):
        x = load_block(row, tile_ids(start), V)
        root, deviation = _root(x, top), tl.maximum(x - top, NO_WEIGHT) - shift
        weight, square = root * root, deviation * deviation
        of_gold = _tally(of_gold, x, weight, gold_logit, top, shift)
        of_sample = _tally(of_sample, x, weight, sample_logit, top, shift)
        second += tl.sum(weight * square, 0)
        fourth += tl.sum(weight * square * square, 0)
        excess += tl.sum(tl.maximum(weight - z / count, 0.0), 0)
        centred = tl.where(x > -INFINITY, (x - top) * unit - mean, 0.0)
        spread += tl.sum(centred * centred, 0)
    _put_placement(out, "gold", of_gold, gold_logit - top, z)
    _put_placement(out, "sample", of_sample, sample_logit - top, z)
    variance = tl.sum(second) / z
    varies, kurtosis = variance >= LEAST_VARIANCE, tl.sum(fourth) / z / variance / variance
    _put(out, "varentropy", tl.where(varies, variance, 0.0))
    _put(out, "surprisal_kurtosis", tl.where(varies, kurtosis, float("nan")))
    _put(out, "logprob_sd", tl.sqrt(tl.sum(spread) / tl.maximum(count - 1, 1.0)) / unit)
    _put(out, "uniform_tv", tl.sum(excess) / z)
