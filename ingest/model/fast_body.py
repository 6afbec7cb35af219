"""Faster equivalents for parts of a model's body. They are undone afterwards.

The CPU's kernels are imported only for a model on a CPU, since a GPU image may lack numba.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tailwh.ingest.kernels.cpu import CPU_ATTENTION_FROM
from tailwh.ingest.kernels.cpu import linear as cpu_linear

_TANH_GELUS = {"NewGELUActivation", "FastGELUActivation", "GELUTanh"}
_CPU_BAND = 64


def _banded_attention(query: Tensor, key: Tensor, value: Tensor, window: int) -> Tensor:
    """Each band of queries meets only the keys that its window reaches. All are (B, H, T, D)."""
    length = query.shape[2]
    band = _CPU_BAND if query.device.type == "cpu" else window
    distance = torch.arange(band, device=query.device)[:, None] + window
    distance = distance - torch.arange(band + window, device=query.device)
    mask = query.new_zeros(distance.shape).masked_fill(
        (distance < 0) | (distance >= window), -torch.inf
    )
    attend = partial(functional.scaled_dot_product_attention, scale=1.0)
    pieces = [
        attend(query[:, :, :window], key[:, :, :window], value[:, :, :window], is_causal=True)
    ]
    for start in range(window, length, band):
        size = min(band, length - start)
        reach = slice(start - window, start + size)
        pieces.append(
            attend(
                query[:, :, start : start + size],
                key[:, :, reach],
                value[:, :, reach],
                mask[:size, : window + size],
            )
        )
    return torch.cat([piece.transpose(1, 2) for piece in pieces], 1).transpose(1, 2)


def _attention(query: Tensor, key: Tensor, value: Tensor, window: int) -> Tensor:
    if query.is_cpu:
        from tailwh.ingest.kernels.cpu import attention as cpu_attention

        if cpu_attention.applies(query, key, value):
            return cpu_attention.attend(query, key, value, 1.0, window)
    if query.shape[2] > window:
        return _banded_attention(query, key, value, window)
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=1.0)


def _neo_attention(module: Any, hidden_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
    """GPT-Neo's scores are unscaled. Fused attention sums them in float32, as its own code does."""
    query, key, value = (
        projection(hidden_states).unflatten(2, (module.num_heads, -1)).transpose(1, 2)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    length = query.shape[2]
    window = module.config.window_size if module.attention_type == "local" else length
    mixed = _attention(query, key, value, window)
    return module.out_proj(mixed.transpose(1, 2).flatten(2)), None


def _replace_forward(module: Any, forward: Any, undo: ExitStack) -> None:
    # accelerate wraps forward to move tensors between devices, and keeps the real one aside.
    name = "_old_forward" if "_old_forward" in vars(module) else "forward"
    if name in vars(module):
        undo.callback(setattr, module, name, vars(module)[name])
    else:
        undo.callback(delattr, module, name)
    setattr(module, name, forward)


def probe_length(config: Any) -> int:
    """Long enough to reach every replaced code path."""
    return config.window_size + 8 if config.model_type == "gpt_neo" else CPU_ATTENTION_FROM


def fast_attention(device: torch.device) -> AbstractContextManager[Any]:
    """To be entered around a forward pass."""
    if device.type != "cpu":
        return nullcontext()
    from tailwh.ingest.kernels.cpu.attention import CausalAttention

    return CausalAttention()


def _tanh_gelu(device: torch.device) -> Callable[[Tensor], Tensor]:
    if device.type != "cpu":
        return partial(functional.gelu, approximate="tanh")
    from tailwh.ingest.kernels.cpu import gelu as cpu_gelu

    return cpu_gelu.tanh_gelu


def speed_up(model: Any, undo: ExitStack) -> dict[str, Any]:
    """Returns extra arguments for the model's forward pass."""
    arguments, device = {}, model.device
    for module in model.modules():
        if type(module).__name__ in _TANH_GELUS:
            _replace_forward(module, _tanh_gelu(device), undo)
        elif cpu_linear.applies(module):
            _replace_forward(module, partial(cpu_linear.forward, module), undo)
        elif type(module).__name__ == "GPTNeoSelfAttention":
            _replace_forward(module, partial(_neo_attention, module), undo)
            # A ready 4-D mask stops transformers from building a T × T one that nothing reads.
            arguments["attention_mask"] = torch.zeros(1, 1, 1, 1, device=device)
    return arguments
