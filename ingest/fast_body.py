"""Faster equivalents for parts of a model's body. They are undone afterwards."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tailwh.ingest import cpu_attention, cpu_layers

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
    pieces = [attend(*(x[:, :, :window] for x in (query, key, value)), is_causal=True)]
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


def _neo_attention(module: Any, hidden_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
    """GPT-Neo's scores are unscaled. Fused attention sums them in float32, as its own code does."""
    query, key, value = (
        projection(hidden_states).unflatten(2, (module.num_heads, -1)).transpose(1, 2)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    length = query.shape[2]
    window = module.config.window_size if module.attention_type == "local" else length
    if cpu_attention.applies(query, key, value):
        mixed = cpu_attention.attend(query, key, value, 1.0, window)
    elif length > window:
        mixed = _banded_attention(query, key, value, window)
    else:
        mixed = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=1.0
        )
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
    return config.window_size + 8 if config.model_type == "gpt_neo" else cpu_attention.SHORTEST


def speed_up(model: Any, undo: ExitStack) -> dict[str, Any]:
    """Returns extra arguments for the model's forward pass."""
    arguments = {}
    for module in model.modules():
        kind = type(module).__name__
        if kind in _TANH_GELUS:
            _replace_forward(module, cpu_layers.tanh_gelu, undo)
        elif type(module) is torch.nn.Linear and cpu_layers.has_onednn(module.weight):
            linear = cpu_layers.onednn_linear(module.weight, module.bias, pack=False)
            _replace_forward(module, linear, undo)
        elif kind == "Conv1D" and cpu_layers.has_onednn(module.weight):  # GPT-2's, transposed
            linear = cpu_layers.onednn_linear(module.weight.T, module.bias, pack=True)
            _replace_forward(module, linear, undo)
        elif kind == "GPTNeoSelfAttention":
            _replace_forward(module, partial(_neo_attention, module), undo)
            # A ready 4-D mask stops transformers from building a T × T one that nothing reads.
            arguments["attention_mask"] = torch.zeros(1, 1, 1, 1, device=model.device)
    return arguments
