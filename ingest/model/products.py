"""Float32 matrix products at the speed of a GPU's tensor cores.

A float32 number is nearly the sum of two bfloat16 numbers, a high part and a low one, and tensor
cores add in float32. So x·w is nearly low(x)·high(w) + high(x)·low(w) + high(x)·high(w). Weights
that were saved in bfloat16 have no low part, and need two products. With the parts side by side,
one matrix product takes them all.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from tailwh.ingest.model import devices

ARITHMETIC = "split bfloat16"
_LEAST_SIZE = 64  # of either side of a weight; a LoRA's is too thin to gain
_LEAST_SAMPLES = 128  # in a step of generation, for the gain to pay for splitting the weights


def gains(device: torch.device) -> bool:
    """Decides by the kind of GPU and not by a timing, so that a resumed run keeps its bits.

    A GeForce's tensor cores, when they add in float32, are only twice as fast as its other cores.
    """
    if not devices.has_bfloat16(device) or torch.version.hip or not find_spec("triton"):
        return False
    return "GeForce" not in torch.cuda.get_device_properties(device).name


def count(weight: Tensor) -> int:
    """Gives the products that this weight needs. It waits for the device."""
    return 3 if (weight.view(torch.int32) & 0xFFFF).any() else 2


def weight_parts(weight: Tensor, products: int) -> Tensor:
    """Turns (outputs, inputs) into (outputs, products × inputs)."""
    from tailwh.ingest.kernels.triton.parts import side_by_side

    return side_by_side(weight, products, low=1 if products == 3 else None)


def multiply(rows: Tensor, parts: Tensor, bias: Tensor | None) -> Tensor:
    """The small terms come first, since tensor cores cut off each sum that they add to."""
    from tailwh.ingest.kernels.triton.parts import side_by_side

    inputs = side_by_side(rows, parts.shape[1] // rows.shape[1], low=0)
    out = torch.mm(inputs, parts.T, out_dtype=torch.float32)
    return out if bias is None else out.add_(bias)


def applies(module: Any) -> bool:
    """Subclasses are left alone, since they may compute something else."""
    return (
        type(module) in (torch.nn.Linear, Conv1D)
        and type(module.weight) is torch.nn.Parameter
        and module.weight.dtype == torch.float32
        and min(module.weight.shape) >= _LEAST_SIZE
        and gains(module.weight.device)
    )


def faster(module: Any) -> Callable[[Tensor], Tensor]:
    """The weight is split again at each call, which costs little and needs no second copy of it."""
    weight = module.weight.T if type(module) is Conv1D else module.weight
    products = count(module.weight)

    def forward(x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        few_samples = x.dim() == 3 and x.shape[1] == 1 and len(x) < _LEAST_SAMPLES
        if few_samples or not len(rows):
            return torch.nn.functional.linear(x, weight, module.bias)
        out = multiply(rows, weight_parts(weight, products), module.bias)
        return out.view(*x.shape[:-1], -1)

    return forward
