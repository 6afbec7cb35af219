"""A model's output head, applied to a few rows at a time and always giving float32."""

from collections.abc import Callable, Mapping
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

_ALIGNMENT = 64  # of the vocabulary, for the tensor cores


def _projection(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    bias = None if bias is None else bias.float()
    if weight.is_cuda and weight.dtype != torch.float32:
        return _half_precision_projection(weight, bias)
    weight = weight.float()
    if weight.is_cpu:
        from tailwh.ingest.kernels.cpu import head as cpu_head

        if linear := cpu_head.packed_linear(weight, bias):
            return lambda hidden: linear(hidden.float())
    return lambda hidden: functional.linear(hidden.float(), weight, bias)


def _half_precision_projection(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    width, extra = len(weight), -len(weight) % _ALIGNMENT
    aligned = functional.pad(weight, (0, 0, 0, extra)) if extra else weight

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
        self, weight: Tensor, bias: Tensor | None, scale: float = 1.0, cap: float | None = None
    ) -> None:
        self._weight = weight.detach()
        self._bias = None if bias is None else bias.detach()
        self._scale, self._cap = scale, cap
        self.device = weight.device
        self.width, self.hidden_size = weight.shape

    def tensors(self) -> dict[str, Tensor]:
        """On the CPU, and in the weights' own precision."""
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

    @cached_property
    def _project(self) -> Callable[[Tensor], Tensor]:
        return _projection(self._weight, self._bias)

    def finish(self, logits: Tensor) -> Tensor:
        """Cohere's and Granite's scales and Gemma's soft cap, in place."""
        if self._scale != 1:
            logits.mul_(self._scale)
        return logits.div_(self._cap).tanh_().mul_(self._cap) if self._cap else logits

    def __call__(self, hidden: Tensor) -> Tensor:
        """(rows, hidden size) in any floating type, to (rows, width)."""
        return self.finish(self._project(hidden))
