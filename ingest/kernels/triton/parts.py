"""Float32 numbers as two bfloat16 parts each, laid out for one matrix product."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tailwh.ingest.kernels.triton.common import BLOCK, jit


@jit
def write_parts(
    matrix: tl.tensor, size: tl.tensor, out: tl.tensor, COPIES: tl.constexpr, LOW: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(matrix + row * size + columns, mask=columns < size)
    high = x.to(tl.bfloat16)
    low = (x - high.to(tl.float32)).to(tl.bfloat16)
    for copy in tl.static_range(COPIES):
        place = out + (row * COPIES + copy) * size + columns
        tl.store(place, low if copy == LOW else high, mask=columns < size)


def side_by_side(matrix: Tensor, copies: int, low: int | None) -> Tensor:
    """Gives (rows, copies × size): copies of the high part, with the low part at number `low`."""
    rows, size = matrix.shape
    out = matrix.new_empty(rows, copies * size, dtype=torch.bfloat16)
    with torch.cuda.device_of(matrix):
        grid = rows, triton.cdiv(size, BLOCK.value)
        kernel: Any = write_parts
        kernel[grid](matrix.contiguous(), size, out, copies, -1 if low is None else low)
    return out
