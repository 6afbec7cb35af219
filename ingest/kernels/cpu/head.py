"""The head's matmul on a CPU: few rows against a huge weight, which pays to be packed once.

With AVX2 the kernel here beats oneDNN's. It reads each panel of sixteen outputs from memory once,
and keeps it in cache while six rows at a time pass over it. Wider vectors are left to oneDNN,
except in bfloat16: torch rounds such a product to bfloat16, and this kernel keeps its float32 sums.
"""

from collections.abc import Callable

import numba
import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.allocator import page_out
from tailwh.ingest.kernels.cpu.common import Floats
from tailwh.ingest.kernels.cpu.processor import is_amd
from tailwh.ingest.kernels.cpu.reducer import threads
from tailwh.ingest.kernels.cpu.simd import (
    HAS_BFLOAT16,
    WIDTH,
    add_product,
    compiled,
    inlined,
    load,
    splat,
    store,
    threaded,
)

_ROWS, _PANEL = 6, 2 * WIDTH  # twelve accumulators, of the sixteen registers
_DEPTH = 256  # products summed at a time, which keeps the rounding as small as the libraries'


@inlined
def _add_tile(tile: Floats, at: int, panel: Floats, origin: int, depth: int, sums: Floats) -> None:
    """Adds Σₖ tile[k, r] · panel[k, c] to sums[r, c].

    It takes offsets, since slices would cost the threads a shared count.
    """
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = e0 = e1 = f0 = f1 = splat(0)
    for k in range(depth):
        u, v = load(panel, origin + k * _PANEL), load(panel, origin + k * _PANEL + WIDTH)
        j = at + k * _ROWS
        x = tile[np.uint64(j)]
        a0, a1 = add_product(x, u, a0), add_product(x, v, a1)
        x = tile[np.uint64(j + 1)]
        b0, b1 = add_product(x, u, b0), add_product(x, v, b1)
        x = tile[np.uint64(j + 2)]
        c0, c1 = add_product(x, u, c0), add_product(x, v, c1)
        x = tile[np.uint64(j + 3)]
        d0, d1 = add_product(x, u, d0), add_product(x, v, d1)
        x = tile[np.uint64(j + 4)]
        e0, e1 = add_product(x, u, e0), add_product(x, v, e1)
        x = tile[np.uint64(j + 5)]
        f0, f1 = add_product(x, u, f0), add_product(x, v, f1)
    j = 0
    for total in (a0, a1, b0, b1, c0, c1, d0, d1, e0, e1, f0, f1):
        store(sums, j, load(sums, j) + total)
        j += WIDTH


@compiled
def _multiply_span(tiles: Floats, panels: Floats, first: int, end: int, out: Floats) -> None:
    size, (rows, width) = panels.shape[1] // _PANEL, out.shape
    left, right, flat = tiles.reshape(-1), panels.reshape(-1), out.reshape(-1)
    sums = np.empty(_ROWS * _PANEL, np.float32)
    for column in range(first * _PANEL, end * _PANEL, _PANEL):
        for row in range(0, rows, _ROWS):
            for j in range(0, _ROWS * _PANEL, WIDTH):
                store(sums, j, splat(0))
            for k in range(0, size, _DEPTH):
                depth = min(_DEPTH, size - k)
                _add_tile(
                    left, row * size + k * _ROWS, right, column * size + k * _PANEL, depth, sums
                )
            for r in range(min(_ROWS, rows - row)):
                at = (row + r) * width + column
                if column + _PANEL <= width:
                    store(flat, at, load(sums, r * _PANEL))
                    store(flat, at + WIDTH, load(sums, r * _PANEL + WIDTH))
                else:
                    for j in range(width - column):
                        flat[at + j] = sums[r * _PANEL + j]


@threaded
def _multiply(tiles: Floats, panels: Floats, out: Floats, parts: int) -> None:
    for part in numba.prange(parts):
        first, end = len(panels) * part // parts, len(panels) * (part + 1) // parts
        _multiply_span(tiles, panels, first, end, out)


def _interleave(matrix: Tensor, rows: int) -> Floats:
    """Lays out groups of rows, each stored column by column. Zeros fill the last group."""
    if matrix.dtype == torch.bfloat16:  # two columns pass as one
        pairs = matrix.contiguous().view(-1).view(torch.int32)
        matrix = pairs.view(len(matrix), matrix.shape[1] // 2)
    whole, rest = divmod(len(matrix), rows)
    groups = matrix.new_zeros(whole + bool(rest), matrix.shape[1], rows)
    groups[:whole] = matrix[: whole * rows].unflatten(0, (whole, rows)).mT
    groups[whole:, :, :rest] = matrix[whole * rows :].T
    return groups.flatten(1).numpy()


def _panel_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    panels, width = _interleave(weight, _PANEL), len(weight)

    def multiply(rows: Tensor) -> Tensor:
        out = torch.empty(len(rows), width, dtype=torch.float32)
        _multiply(_interleave(rows, _ROWS), panels, out.numpy(), threads())
        return out if bias is None else out.add_(bias)

    return multiply


def onednn_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 128)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def packed_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor] | None:
    """Gives a linear layer from rows of the weight's dtype to float32.

    It gives None where no kernel gains on torch's matmul.
    """
    kernels = {"AVX2": _panel_linear, "AVX512": onednn_linear}
    kernel = None
    if weight.dtype == torch.float32:
        kernel = kernels.get(torch.backends.cpu.get_cpu_capability())
    elif weight.dtype == torch.bfloat16 and HAS_BFLOAT16 and is_amd() and weight.shape[1] % 2 == 0:
        kernel = _panel_linear  # on Intel's cores the instruction is no faster than float32's
    if kernel is None or type(weight) not in (Tensor, torch.nn.Parameter):
        return None
    linear = kernel(weight.detach(), bias)
    page_out(weight.data_ptr(), weight.nbytes)
    return linear
