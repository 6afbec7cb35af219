"""Linear layers and GELU for float32 on a CPU, where torch's defaults leave speed unused."""

import platform
from collections.abc import Callable

import numba
import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.allocator import page_out
from tailwh.ingest.reducers.cpu import threads
from tailwh.ingest.reducers.cpu_math import UNDERFLOW, Floats, exp
from tailwh.ingest.reducers.simd import WIDTH, compiled, larger, load, store, threaded, where

_GELU_SLOPE = 2 * np.sqrt(2 / np.pi)


def has_onednn(weight: Tensor) -> bool:
    return (
        type(weight) in (Tensor, torch.nn.Parameter)
        and weight.is_cpu
        and weight.dtype == torch.float32
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
    )


def onednn_linear(weight: Tensor, bias: Tensor | None, *, pack: bool) -> Callable[[Tensor], Tensor]:
    """`weight` is (out, in). Packing copies it once, in place of a slower shuffle at each call."""
    if pack:
        original, weight = weight, torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 128)
        page_out(original.data_ptr(), original.nbytes)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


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
