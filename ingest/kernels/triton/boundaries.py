"""The masses at word boundaries. The kernel for tokens sums them as it goes."""

import triton.language as tl

from tailwh.ingest.kernels.layout import BOUNDARY_LAYOUT, OPENS_WORD
from tailwh.ingest.kernels.triton.common import (
    BLOCK,
    INFINITY,
    jit,
    load_block,
    place_of,
    weigh,
)

AT, WIDTH = tl.constexpr(BOUNDARY_LAYOUT.at), tl.constexpr(BOUNDARY_LAYOUT.width)
OPENS = tl.constexpr(OPENS_WORD)
SAFE_WEIGHT = tl.constexpr(1e-24)  # a smaller sum may have lost terms to underflow


@jit
def members(classes: tl.tensor, ids: tl.tensor, V: tl.tensor) -> tl.tensor:
    """Says which tokens count as opening, and which as spaceless."""
    kind = tl.load(classes + ids, mask=ids < V, other=0)
    return kind != 0, kind != OPENS


@jit
def _log_weight(
    row: tl.tensor,
    top: tl.tensor,
    weight: tl.tensor,
    classes: tl.tensor,
    side: tl.constexpr,
    V: tl.tensor,
) -> tl.tensor:
    """A tiny weight is summed again, from its own largest logit."""
    own_top = top
    if weight < SAFE_WEIGHT:
        tops, weights = tl.full([BLOCK], -INFINITY, tl.float32), tl.zeros([BLOCK], tl.float32)
        for start in range(0, V, BLOCK):
            ids = start + tl.arange(0, BLOCK)
            x = tl.where(members(classes, ids, V)[side], load_block(row, ids, V), -INFINITY)
            tops = tl.maximum(tops, x)
        own_top = tl.max(tops)
        for start in range(0, V, BLOCK):
            ids = start + tl.arange(0, BLOCK)
            x = tl.where(members(classes, ids, V)[side], load_block(row, ids, V), -INFINITY)
            weights += weigh(x, own_top)
        weight = tl.sum(weights)
    return own_top - top + tl.log(weight)


@jit
def put_boundaries(
    row: tl.tensor,
    top: tl.tensor,
    z: tl.tensor,
    opening: tl.tensor,
    spaceless: tl.tensor,
    gold: tl.tensor,
    classes: tl.tensor,
    values: tl.tensor,
    V: tl.tensor,
) -> None:
    """`z`, `opening` and `spaceless` are sums of exp(logit − top)."""
    out = values + tl.program_id(0).to(tl.int64) * WIDTH
    log_opening = _log_weight(row, top, opening, classes, 0, V) - tl.log(z)
    log_spaceless = _log_weight(row, top, spaceless, classes, 1, V) - tl.log(z)
    opens = tl.load(classes + gold) == OPENS
    tl.store(out + place_of(AT, "before"), tl.where(opens, log_opening, log_spaceless))
    tl.store(out + place_of(AT, "opening"), log_opening)
