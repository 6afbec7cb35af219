"""The Triton kernel for the masses at word boundaries."""

import triton.language as tl

from tailwh.ingest.kernels.layout import BOUNDARY_LAYOUT, OPENS_WORD
from tailwh.ingest.kernels.triton.common import BLOCK, INFINITY, launched, load_block, weigh

AT, WIDTH = tl.constexpr(BOUNDARY_LAYOUT.at), tl.constexpr(BOUNDARY_LAYOUT.width)
OPENS = tl.constexpr(OPENS_WORD)


@launched
def reduce_boundaries(
    logits: tl.tensor,
    stride: tl.tensor,
    V: tl.tensor,
    gold: tl.tensor,
    classes: tl.tensor,
    values: tl.tensor,
) -> None:
    """Each mass is summed from its own largest logit, so that none underflows."""
    index = tl.program_id(0).to(tl.int64)
    row, out, lanes = logits + index * stride, values + index * WIDTH, tl.arange(0, BLOCK)
    zeros = tl.zeros([BLOCK], tl.float32)
    opening_tops, spaceless_tops = zeros - INFINITY, zeros - INFINITY
    for start in range(0, V, BLOCK):
        x = load_block(row, start + lanes, V)
        kind = tl.load(classes + start + lanes, mask=start + lanes < V, other=0)
        opening_tops = tl.where((kind != 0) & (x > opening_tops), x, opening_tops)
        spaceless_tops = tl.where((kind != OPENS) & (x > spaceless_tops), x, spaceless_tops)
    opening_top, spaceless_top = tl.max(opening_tops), tl.max(spaceless_tops)
    top = tl.maximum(opening_top, spaceless_top)
    total, opening, spaceless = zeros, zeros, zeros
    for start in range(0, V, BLOCK):
        x = load_block(row, start + lanes, V)
        kind = tl.load(classes + start + lanes, mask=start + lanes < V, other=0)
        total += tl.where(x < INFINITY, weigh(x, top), float("nan"))
        opening += tl.where(kind != 0, weigh(x, opening_top), 0.0)
        spaceless += tl.where(kind != OPENS, weigh(x, spaceless_top), 0.0)
    log_opening = opening_top - top + tl.log(tl.sum(opening) / tl.sum(total))
    log_spaceless = spaceless_top - top + tl.log(tl.sum(spaceless) / tl.sum(total))
    opens = tl.load(classes + tl.load(gold + index)) == OPENS
    tl.store(out + AT.value.before, tl.where(opens, log_opening, log_spaceless))
    tl.store(out + AT.value.opening, log_opening)
