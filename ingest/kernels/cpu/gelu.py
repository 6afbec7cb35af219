"""The tanh form of GELU for float32 on a CPU, where torch's own leaves speed unused."""

import numba
import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.kernels.cpu.common import UNDERFLOW, Floats, exp
from tailwh.ingest.kernels.cpu.reducer import threads
from tailwh.ingest.kernels.cpu.simd import WIDTH, compiled, larger, load, store, threaded, where

_GELU_SLOPE = 2 * np.sqrt(2 / np.pi)


@compiled
def _gelu_span(values: Floats, out: Floats) -> None:
    for j in range(0, len(values), WIDTH):
        x = load(values, j)
        # (1 + tanh(z / 2)) / 2 is the logistic function of z, which needs only exp(−|z|).
        z = x * (x * x * (0.044715 * _GELU_SLOPE) + _GELU_SLOPE)
        small = exp(larger(0 - larger(z, 0 - z), UNDERFLOW / 2))
        store(out, j, x * where(z < 0, small, 1) / (small + 1))


@threaded
def _gelu(values: Floats, out: Floats, parts: int) -> None:
    vectors = len(values) // WIDTH
    for part in numba.prange(parts):
        a, b = vectors * part // parts * WIDTH, vectors * (part + 1) // parts * WIDTH
        _gelu_span(values[a:b], out[a:b])


def tanh_gelu(x: Tensor) -> Tensor:
    if not x.is_cpu or x.dtype != torch.float32 or x.numel() % WIDTH:
        return torch.nn.functional.gelu(x, approximate="tanh")
    x = x.contiguous()
    out = torch.empty_like(x)
    _gelu(x.view(-1).numpy(), out.view(-1).numpy(), threads())
    return out
