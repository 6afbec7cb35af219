"""The Triton kernels for spectra: one finds the head and fills the bins, the next packs them."""

import triton.language as tl

from tailwh.ingest.kernels.layout import NO_TAIL_WEIGHT, SPECTRUM_LAYOUT
from tailwh.ingest.kernels.triton.common import BLOCK, INFINITY, jit, launched, load_block, weigh
from tailwh.warehouse import spectra

AT, WIDTH = tl.constexpr(SPECTRUM_LAYOUT.at), tl.constexpr(SPECTRUM_LAYOUT.width)
HEAD, TOP_IDS = tl.constexpr(spectra.HEAD_TOKENS), tl.constexpr(spectra.TOP_IDS)
BINS, LEVELS = tl.constexpr(spectra.TAIL_BINS), tl.constexpr(spectra.TAIL_LEVELS)
PER_NAT, NO_WEIGHT = tl.constexpr(spectra.BINS_PER_NAT), tl.constexpr(NO_TAIL_WEIGHT)


@jit
def _first(logits: tl.tensor, ids: tl.tensor, V: tl.tensor) -> tl.tensor:
    """The largest logit, and the lowest id that has it."""
    value = tl.max(logits)
    return value, tl.min(tl.where(logits == value, ids, V))


@jit
def _head(row: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Its logits and ids. Each lane offers its largest, and only the winning lane is read again."""
    lanes, places = tl.arange(0, BLOCK), tl.arange(0, HEAD)
    offers, offered = tl.full([BLOCK], -INFINITY, tl.float32), lanes
    for start in range(0, V, BLOCK):
        x = load_block(row, start + lanes, V)
        offered = tl.where(x > offers, start + lanes, offered)
        offers = tl.where(x > offers, x, offers)
    head, head_ids = tl.zeros([HEAD], tl.float32), tl.zeros([HEAD], tl.int32)
    for place in range(HEAD):
        value, index = _first(offers, offered, V)
        head = tl.where(places == place, value, head)
        head_ids = tl.where(places == place, index, head_ids)
        ids = index % BLOCK + lanes * BLOCK
        lane = load_block(row, ids, V)
        later = (lane < value) | ((lane == value) & (ids > index))
        next_value, next_index = _first(tl.where(later, lane, -INFINITY), ids, V)
        offers = tl.where(lanes == index % BLOCK, next_value, offers)
        offered = tl.where(lanes == index % BLOCK, next_index, offered)
    return head, head_ids


@launched
def fill_bins(
    logits: tl.tensor,
    stride: tl.tensor,
    V: tl.tensor,
    values: tl.tensor,
    bins: tl.tensor,
    tails: tl.tensor,
) -> None:
    """`tails` gets each tail's weight, and the depth of its last token. All come as zeros."""
    index = tl.program_id(0).to(tl.int64)
    row, out, places = logits + index * stride, values + index * WIDTH, tl.arange(0, HEAD)
    head, head_ids = _head(row, V)
    top, edge = tl.max(head), tl.min(head)
    last_id = tl.sum(tl.where(places == HEAD - 1, head_ids, 0))
    weights, depths = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, V, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        x = load_block(row, ids, V)
        in_tail = (x > -INFINITY) & ((x < edge) | ((x == edge) & (ids > last_id)))
        depth = tl.where(in_tail, edge - x, 0.0)
        cell = tl.minimum(depth * PER_NAT, BINS - 1.0).to(tl.int32)
        tl.atomic_add(bins + index * BINS + cell, 1, mask=in_tail, sem="relaxed")
        weights += tl.where(x < INFINITY, tl.where(in_tail, weigh(x, edge), 0.0), float("nan"))
        depths = tl.maximum(depths, depth)
    weight = tl.sum(weights)
    total = tl.sum(weigh(head, top)) + weight * weigh(edge, top)
    tl.store(out + AT.value.top_logprob, tl.where(top > -INFINITY, -tl.log(total), float("nan")))
    tl.store(out + AT.value.head_depths + places, top - head)
    named = (places < TOP_IDS) & (head > -INFINITY)
    tl.store(out + AT.value.top_ids + places, head_ids.to(tl.float32), mask=named)
    tl.store(tails + 2 * index, weight)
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
    tl.store(out + AT.value.tail_depths + slots, depths, mask=own)
    tl.store(out + AT.value.tail_counts + slots, counts.to(tl.float32), mask=own)
    last, rest = tl.minimum(levels, LEVELS) - 1, tl.sum(tl.where(shared, counts, 0))
    tl.store(out + AT.value.tail_depths + last, deepest - shift, mask=rest > 0)
    tl.store(out + AT.value.tail_counts + last, rest.to(tl.float32), mask=rest > 0)
    edge_depth = tl.load(out + AT.value.head_depths + (HEAD - 1))
    tl.store(out + AT.value.tail_offset, edge_depth + shift, mask=levels > 0)
