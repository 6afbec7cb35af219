"""A model's output head, applied to a few rows at a time and always giving float32."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn import functional

from tailwh.ingest.model import devices, products

_ALIGNMENT = 64  # of the vocabulary, for the tensor cores

Projection = Callable[[Tensor], Tensor]


def _projection(weight: Tensor, bias: Tensor | None, *, split: bool) -> Projection:
    bias = None if bias is None else bias.float()
    if split:
        return _split_projection(weight, bias)
    is_fast = weight.dtype == torch.float16 or devices.has_bfloat16(weight.device)
    if weight.is_cuda and weight.dtype != torch.float32 and is_fast:
        return _half_precision_projection(weight, bias)
    if weight.is_cpu:
        return _cpu_projection(weight, bias)
    weight = weight.float()
    return lambda hidden: functional.linear(hidden.float(), weight, bias)


def _cpu_projection(weight: Tensor, bias: Tensor | None) -> Projection:
    from tailwh.ingest.kernels.cpu.head import packed_linear

    @cache
    def in_float32() -> Projection:
        wide = weight.float()
        return packed_linear(wide, bias) or (lambda rows: functional.linear(rows, wide, bias))

    @cache
    def in_half() -> Projection | None:
        return packed_linear(weight, bias)

    def project(hidden: Tensor) -> Tensor:
        both_half = hidden.dtype == weight.dtype != torch.float32  # stored states are finer
        linear = in_half() if both_half else None
        return linear(hidden) if linear else in_float32()(hidden.float())

    return project


def _aligned(weight: Tensor) -> Tensor:
    extra = -len(weight) % _ALIGNMENT
    return functional.pad(weight, (0, 0, 0, extra)) if extra else weight


def _split_projection(weight: Tensor, bias: Tensor | None) -> Projection:
    width, parts = len(weight), _aligned(products.weight_parts(weight, products.count(weight)))
    bias = None if bias is None else functional.pad(bias, (0, len(parts) - width))
    return lambda hidden: products.multiply(hidden.float(), parts, bias)[:, :width]


def _half_precision_projection(weight: Tensor, bias: Tensor | None) -> Projection:
    width, aligned = len(weight), _aligned(weight)

    def project(hidden: Tensor) -> Tensor:
        # Half-precision products are exact in float32, so this equals upcasting first.
        rounded = hidden.to(aligned.dtype)
        logits = torch.mm(rounded, aligned.T, out_dtype=torch.float32)
        if hidden.dtype != aligned.dtype:  # stored states are finer than the weights
            rest = (hidden - rounded).to(aligned.dtype)
            logits += torch.mm(rest, aligned.T, out_dtype=torch.float32)
        return logits[:, :width] if bias is None else logits[:, :width].add_(bias)

    return project


class Head:
    """logits = cap · tanh(scale · (hidden · weightᵀ + bias) / cap). It needs no model."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        scale: float = 1.0,
        cap: float | None = None,
        *,
        split: bool = False,
    ) -> None:
        self._weight = weight.detach()
        self._bias = None if bias is None else bias.detach()
        self._scale, self._cap, self._split = scale, cap, split
        self.device = weight.device
        self.width, self.hidden_size = weight.shape

    def tensors(self) -> dict[str, Tensor]:
        """Gives the head's tensors on the CPU, in the weights' own precision."""
        tensors = {"weight": self._weight, "scale": torch.tensor(self._scale, dtype=torch.float64)}
        if self._bias is not None:
            tensors["bias"] = self._bias
        if self._cap:
            tensors["cap"] = torch.tensor(self._cap, dtype=torch.float64)
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], device: str | torch.device) -> "Head":
        bias = tensors["bias"].to(device) if "bias" in tensors else None
        cap = float(tensors["cap"]) if "cap" in tensors else None
        return cls(tensors["weight"].to(device), bias, float(tensors["scale"]), cap)

    def with_split_products(self) -> "Head":
        """Gives a head that uses split products, or this same head where those gain nothing."""
        if self._weight.dtype != torch.float32 or not products.gains(self.device):
            return self
        return Head(self._weight, self._bias, self._scale, self._cap, split=True)

    @cached_property
    def _project(self) -> Projection:
        return _projection(self._weight, self._bias, split=self._split)

    def finish(self, logits: Tensor) -> Tensor:
        """Applies Cohere's and Granite's scales and Gemma's soft cap, in place."""
        if self._scale != 1:
            logits.mul_(self._scale)
        return logits.div_(self._cap).tanh_().mul_(self._cap) if self._cap else logits

    def __call__(self, hidden: Tensor) -> Tensor:
        """Turns (rows, hidden size) in any floating type into (rows, width)."""
        return self.finish(self._project(hidden))
