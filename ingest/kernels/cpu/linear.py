"""A body's linear layers, where torch's usual way is slow on a CPU.

In float32, oneDNN beats torch's MKL on AMD's AVX-512 cores. On Intel's, MKL is up to twice as fast.
Without instructions for half precision, torch's loops for it are seven times as slow as float32's.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from tailwh.ingest.allocator import page_out
from tailwh.ingest.kernels.cpu.processor import has_avx, is_amd

_LEAST_WEIGHTS = 2**13  # for fewer, setting oneDNN up for each shape costs more than it gains
_LEAST_WIDENED_ROWS = 12  # fewer do not pay for converting the weight
_WIDENED_WEIGHTS = 2**21  # at a time, so that they are still in the cache when they are used


def _prefers_onednn() -> bool:
    return is_amd() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _lacks_instructions(dtype: torch.dtype) -> bool:
    """Says whether the CPU lacks the instructions without which oneDNN refuses this dtype."""
    if not has_avx():
        return False
    if dtype == torch.bfloat16:
        return not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return not torch.ops.mkldnn._is_mkldnn_fp16_supported()


def _gains(module: Any) -> bool:
    dtype = module.weight.dtype
    if dtype in (torch.bfloat16, torch.float16):
        return type(module) is Conv1D or _lacks_instructions(dtype)
    return dtype == torch.float32 and _prefers_onednn()


def applies(module: Any) -> bool:
    """Subclasses and patched layers are left alone, since they may compute something else."""
    return (
        type(module) in (torch.nn.Linear, Conv1D)
        and "forward" not in vars(module)
        and type(module.weight) is torch.nn.Parameter
        and module.weight.is_cpu
        and module.weight.numel() >= _LEAST_WEIGHTS
        and _gains(module)
    )


def _as_stored(module: Any, x: Tensor) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, module.weight, module.bias, "none", [], "")
    return out


def _in_half(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """Either way the products are exact, and their float32 sum is rounded once."""
    if x.shape[:-1].numel() < _LEAST_WIDENED_ROWS or not _lacks_instructions(weight.dtype):
        return functional.linear(x, weight, bias)
    out, wide = x.new_empty(*x.shape[:-1], len(weight)), x.float()
    step = max(1, _WIDENED_WEIGHTS // weight.shape[1])
    for start in range(0, len(weight), step):
        span = slice(start, start + step)
        offset = None if bias is None else bias[span].float()
        out[..., span] = functional.linear(wide, weight[span].float(), offset)
    return out


def faster(module: Any) -> Callable[[Tensor], Tensor]:
    """Packing copies a weight. It pays for Conv1D's, which oneDNN would transpose at every call."""
    from tailwh.ingest.kernels.cpu.head import onednn_linear

    is_half = module.weight.dtype != torch.float32
    if type(module) is not Conv1D and is_half:
        return partial(_in_half, module.weight, module.bias)
    if type(module) is not Conv1D:
        return partial(_as_stored, module)

    @cache
    def packed() -> Callable[[Tensor], Tensor]:
        weight = module.weight.detach().T
        linear: Callable[[Tensor], Tensor]
        if is_half:  # torch's own loops are 15 times as slow on Conv1D's layout
            linear = partial(_in_half, weight.contiguous(), module.bias)
        else:
            linear = onednn_linear(weight, module.bias)
        page_out(module.weight.data_ptr(), module.weight.nbytes)
        return linear

    return lambda x: packed()(x)
