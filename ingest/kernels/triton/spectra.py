"""The Triton kernels for spectra: one fills the bins, and the next packs those that hold tokens."""

import triton.language as tl

from tailwh.ingest.kernels.layout import NO_TAIL_WEIGHT, SPECTRUM_LAYOUT
from tailwh.ingest.kernels.triton.common import (
    INFINITY,
    LOG2_E,
    jit,
    launched,
    load_block,
    place_of,
    weigh,
)
from tailwh.warehouse import spectra

AT, WIDTH = tl.constexpr(SPECTRUM_LAYOUT.at), tl.constexpr(SPECTRUM_LAYOUT.width)
HEAD, TOP_IDS = tl.constexpr(spectra.HEAD_TOKENS), tl.constexpr(spectra.TOP_IDS)
BINS, LEVELS = tl.constexpr(spectra.TAIL_BINS), tl.constexpr(spectra.TAIL_LEVELS)
PER_NAT, NO_WEIGHT = tl.constexpr(spectra.BINS_PER_NAT), tl.constexpr(NO_TAIL_WEIGHT)
OUTLINE = tl.constexpr(2 * spectra.HEAD_TOKENS + 2)
STEP = tl.constexpr(1024)
# Most tokens lie in the bins around the mean logit, where atomic additions would queue up.
CROWDED_BINS = tl.constexpr(64)


@jit
def put_outline(
    outlines: tl.tensor, head: tl.tensor, ids: tl.tensor, log_z: tl.tensor, mean: tl.tensor
) -> None:
    """Stores the head's logits, their ids, the log of the total weight, and the mean logit."""
    outline = outlines + tl.program_id(0).to(tl.int64) * OUTLINE
    places = tl.arange(0, head.shape[0])
    tl.store(outline + places, head, mask=places < HEAD)
    tl.store(outline + HEAD + places, ids.to(tl.float32), mask=places < HEAD)
    tl.store(outline + 2 * HEAD, log_z)
    tl.store(outline + 2 * HEAD + 1, mean)


@launched
def fill_bins(
    logits: tl.tensor,
    stride: tl.tensor,
    V: tl.tensor,
    outlines: tl.tensor,
    values: tl.tensor,
    bins: tl.tensor,
    tails: tl.tensor,
) -> None:
    """`tails` gets each tail's weight, and the depth of its last token. All come as zeros."""
    index = tl.program_id(0).to(tl.int64)
    row, out, counts = logits + index * stride, values + index * WIDTH, bins + index * BINS
    outline, places = outlines + index * OUTLINE, tl.arange(0, HEAD)
    head, head_ids = tl.load(outline + places), tl.load(outline + HEAD + places)
    named = (places < TOP_IDS) & (head > -INFINITY)
    tl.store(out + place_of(AT, "top_logprob"), -tl.load(outline + 2 * HEAD))
    tl.store(out + place_of(AT, "head_depths") + places, tl.load(outline) - head)
    tl.store(out + place_of(AT, "top_ids") + places, head_ids, mask=named)

    edge, last_id = tl.load(outline + HEAD - 1), tl.load(outline + 2 * HEAD - 1).to(tl.int32)
    centre = (edge - tl.load(outline + 2 * HEAD + 1)) * PER_NAT - CROWDED_BINS // 2
    first = tl.where(centre > 0, tl.minimum(centre, BINS - CROWDED_BINS), 0).to(tl.int32)
    weights, depths = tl.zeros([STEP], tl.float32), tl.zeros([STEP], tl.float32)
    crowded = tl.zeros([CROWDED_BINS], tl.int32)
    for start in range(0, V, STEP):
        ids = start + tl.arange(0, STEP)
        x = load_block(row, ids, V)
        in_tail = (x > -INFINITY) & ((x < edge) | ((x == edge) & (ids > last_id)))
        depth = tl.where(in_tail, edge - x, 0.0)
        cell = tl.minimum(depth * PER_NAT, BINS - 1.0).to(tl.int32)
        in_crowd = (cell - first).to(tl.uint32) < CROWDED_BINS
        crowded += tl.histogram(cell - first, CROWDED_BINS, mask=in_tail & in_crowd)
        tl.atomic_add(counts + cell, 1, mask=in_tail & ~in_crowd, sem="relaxed")
        weights += tl.where(in_tail, tl.exp2(depth * -LOG2_E), 0.0)
        depths = tl.maximum(depths, depth)
    tl.atomic_add(counts + first + tl.arange(0, CROWDED_BINS), crowded, sem="relaxed")
    tl.store(tails + 2 * index, tl.sum(weights))
    tl.store(tails + 2 * index + 1, tl.max(depths))


@launched
def pack_bins(values: tl.tensor, bins: tl.tensor, tails: tl.tensor) -> None:
    index = tl.program_id(0).to(tl.int64)
    out, cells = values + index * WIDTH, tl.arange(0, BINS)
    weight, deepest = tl.load(tails + 2 * index), tl.load(tails + 2 * index + 1)
    counts, depths = tl.load(bins + index * BINS + cells), cells.to(tl.float32) * (1 / PER_NAT)
    binned = tl.sum(counts.to(tl.float32) * weigh(-depths, 0.0))
    shift = tl.where(binned > NO_WEIGHT, tl.log(binned / weight), 0.5 / PER_NAT)
    shift = tl.minimum(tl.maximum(shift, 0.0), 1 / PER_NAT)

    held = (counts > 0).to(tl.int32)
    slots, levels = tl.cumsum(held) - held, tl.sum(held)
    shared = (cells == BINS - 1) | (slots >= tl.where(levels > LEVELS, LEVELS - 1, BINS))
    own = (counts > 0) & ~shared
    tl.store(out + place_of(AT, "tail_depths") + slots, depths, mask=own)
    tl.store(out + place_of(AT, "tail_counts") + slots, counts.to(tl.float32), mask=own)
    last, rest = tl.minimum(levels, LEVELS) - 1, tl.sum(tl.where(shared, counts, 0))
    tl.store(out + place_of(AT, "tail_depths") + last, deepest - shift, mask=rest > 0)
    tl.store(out + place_of(AT, "tail_counts") + last, rest.to(tl.float32), mask=rest > 0)
    edge_depth = tl.load(out + place_of(AT, "head_depths") + (HEAD - 1))
    tl.store(out + place_of(AT, "tail_offset"), edge_depth + shift, mask=levels > 0)
