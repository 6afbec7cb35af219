"""A row's largest logits in order, without sorting the row.

If a hundred lanes reach some bound, so do a hundred tokens, and seldom many more. A pass that reads
the row anyway notes in which lanes of which tiles they lie, and only they are sorted.
"""

import triton.language as tl

from tailwh.ingest.kernels.triton.common import (
    DEPTH,
    INFINITY,
    LANES,
    jit,
    load_block,
    next_largest,
)
from tailwh.warehouse.columns import TOP_K

SLOTS = tl.constexpr(256)  # of a list of ids, after one for its length
SCRATCH = tl.constexpr(2 * (1 + SLOTS.value))  # two such lists for each row
LEADING = tl.constexpr(max(TOP_K))
LEAST_FLOAT = tl.constexpr(-3.4028234663852886e38)


@jit
def bound_of(lane_maxima: tl.tensor) -> tl.tensor:
    ordered = tl.sort(lane_maxima, descending=True)
    return tl.max(tl.where(tl.arange(0, LANES) == LEADING - 1, ordered, LEAST_FLOAT))


@jit
def _append(ids: tl.tensor, mask: tl.tensor, listed: tl.tensor) -> None:
    """Appends the ids in any order. A slot holds an id plus one, since the list comes as zeros."""
    slot = tl.atomic_add(listed + tl.zeros_like(ids), 1, mask=mask, sem="relaxed")
    tl.store(listed + 1 + slot, ids + 1, mask=mask & (slot < SLOTS))


@jit
def _read(listed: tl.tensor, V: tl.tensor) -> tl.tensor:
    """V stands for an empty slot."""
    tl.debug_barrier()  # for what the other threads appended
    held = tl.load(listed + 1 + tl.arange(0, SLOTS), volatile=True)
    return tl.where(held > 0, held - 1, V)


@jit
def note_lanes(tile: tl.tensor, start: tl.tensor, bound: tl.tensor, scratch: tl.tensor) -> None:
    _append(start + tl.arange(0, LANES), tl.max(tile, 0) >= bound, scratch)


@jit
def _in_order(row: tl.tensor, ids: tl.tensor, V: tl.tensor) -> tl.tensor:
    x = load_block(row, ids, V)
    # Integers that order as the floats do, with −0 as 0, above bits that put lower ids first.
    bits = tl.where(x == 0, 0, x.to(tl.int32, bitcast=True))
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64) << 32 | (V - ids).to(tl.int64)
    return V - tl.sort(keys, descending=True).to(tl.int32)


@jit
def _one_by_one(row: tl.tensor, V: tl.tensor) -> tl.tensor:
    ids = tl.zeros([SLOTS], tl.int32) + V
    value, index = tl.full([], INFINITY, tl.float32), tl.full([], -1, tl.int32)
    for place in range(LEADING):
        value, index = next_largest(row, value, index, V)
        ids = tl.where(tl.arange(0, SLOTS) == place, tl.where(value > -INFINITY, index, V), ids)
    return ids


@jit
def leading(row: tl.tensor, bound: tl.tensor, scratch: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Gives logits and their ids, in descending order.

    The first LEADING are the row's largest, or −inf beyond those.
    """
    noted = _read(scratch, V)[None, :] + tl.arange(0, DEPTH)[:, None] * LANES
    _append(noted, load_block(row, noted, V) >= bound, scratch + 1 + SLOTS)
    found = _read(scratch + 1 + SLOTS, V)
    if tl.max(found) < V:  # ties have filled every slot, so some may be missing  # noqa: SIM108
        ids = _one_by_one(row, V)
    else:
        ids = _in_order(row, found, V)
    return load_block(row, ids, V), ids
