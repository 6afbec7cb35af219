"""A model's output head, applied to a few rows at a time and always giving float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _projection(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    bias = None if bias is None else bias.float()
    if weight.is_cuda and weight.dtype != torch.float32:
        width = len(weight)
        aligned = torch.nn.functional.pad(weight, (0, 0, 0, -width % 64))  # for the tensor cores

        def project(hidden: Tensor) -> Tensor:
            # Half-precision products are exact in float32, so this equals upcasting first.
            logits = torch.mm(hidden.to(aligned.dtype), aligned.T, out_dtype=torch.float32)
            return logits[:, :width] if bias is None else logits[:, :width].add_(bias)

        return project
    weight = weight.float()
    if weight.is_cpu:
        from tailwh.ingest.kernels.cpu import head as cpu_head

        if linear := cpu_head.packed_linear(weight, bias):
            return lambda hidden: linear(hidden.float())
    return lambda hidden: torch.nn.functional.linear(hidden.float(), weight, bias)


class Head:
    def __init__(self, linear: torch.nn.Linear, config: Any) -> None:
        self.device = linear.weight.device
        self._project = _projection(linear.weight, linear.bias)
        self._scale = (getattr(config, "logit_scale", None) or 1.0) / (
            getattr(config, "logits_scaling", None) or 1.0
        )
        self._cap = getattr(config, "final_logit_softcapping", None)

    def finish(self, logits: Tensor) -> Tensor:
        """Cohere's and Granite's scales and Gemma's soft cap, in place."""
        if self._scale != 1:
            logits.mul_(self._scale)
        return logits.div_(self._cap).tanh_().mul_(self._cap) if self._cap else logits

    def __call__(self, hidden: Tensor) -> Tensor:
        return self.finish(self._project(hidden))
