"""A body's linear layers, where torch's usual way is slow on a CPU.

In float32, oneDNN beats torch's MKL on AMD's AVX-512 cores. On Intel's, MKL is up to twice as fast.
The choice goes by vendor and not by a timing, so that a resumed run keeps its bits.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from tailwh.ingest.allocator import page_out

_LEAST_WEIGHTS = 2**13  # for fewer, setting oneDNN up for each shape costs more than it gains


@cache
def _prefers_onednn() -> bool:
    from llvmlite.binding import get_host_cpu_name

    is_amd = str(get_host_cpu_name()).startswith("znver")
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _gains(module: Any) -> bool:
    dtype = module.weight.dtype
    if dtype == torch.float32:
        return _prefers_onednn()
    return type(module) is Conv1D and dtype in (torch.bfloat16, torch.float16)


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


def faster(module: Any) -> Callable[[Tensor], Tensor]:
    """Packing copies a weight. It pays for Conv1D's, which oneDNN would transpose at every call."""
    from tailwh.ingest.kernels.cpu.head import onednn_linear

    if type(module) is not Conv1D:
        return partial(_as_stored, module)

    @cache
    def packed() -> Callable[[Tensor], Tensor]:
        weight = module.weight.detach().T
        if weight.dtype == torch.float32:
            linear = onednn_linear(weight, module.bias)
        else:  # without instructions for half precision, Conv1D's layout is 15 times as slow
            linear = partial(functional.linear, weight=weight.contiguous(), bias=module.bias)
        page_out(module.weight.data_ptr(), module.weight.nbytes)
        return linear

    return lambda x: packed()(x)
