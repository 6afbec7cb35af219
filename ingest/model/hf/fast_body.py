"""Faster equivalents for parts of a model's body. They are undone afterwards.

The CPU's kernels are imported only for a model on a CPU, since a GPU image may lack numba.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import DynamicCache, PreTrainedModel

from tailwh.ingest.kernels.cpu import CPU_ATTENTION_FROM
from tailwh.ingest.kernels.cpu import linear as cpu_linear
from tailwh.ingest.model.hf import attention
from tailwh.ingest.model.hf.patches import patched_forward
from tailwh.ingest.model.hf.tree_attention import TreeMask

_TANH_GELUS = {"NewGELUActivation", "FastGELUActivation", "GELUTanh"}
_CPU_BAND = 64
_GPU_PROBE = 256  # tokens, which cost little there and steady the mean error
_NO_MASK = (1, 1, 1, 1)
_CACHE_NAMES = ("cache", "cache_params", "past_key_values")
_PLAIN_LAYERS = {"full_attention", "sliding_attention"}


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


def _unscaled_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=1.0)
    return mixed.transpose(1, 2)


def _neo_attention(
    module: Any,
    hidden_states: Tensor,
    attention_mask: Any = None,
    layer_past: Any = None,
    **others: Any,
) -> Any:
    """GPT-Neo's scores are unscaled. Fused attention sums them in float32, as its own code does."""
    is_whole = layer_past is None and getattr(attention_mask, "shape", None) == _NO_MASK
    # In a step of generation, its own code would wait for a GPU at every layer.
    is_step = layer_past is not None and hidden_states.shape[1] == 1 and hidden_states.is_cuda
    is_tree = isinstance(attention_mask, TreeMask)
    if not (is_whole or is_step or is_tree):
        others |= {"attention_mask": attention_mask, "layer_past": layer_past}
        return type(module).forward(module, hidden_states, **others)
    query, key, value = (
        projection(hidden_states).unflatten(2, (module.num_heads, -1)).transpose(1, 2)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    if is_step:
        key, value = layer_past.update(key, value, module.layer_id)
    window = module.config.window_size if module.attention_type == "local" else key.shape[2]
    if is_tree:
        mask = attention_mask._replace(window=window)
        mixed = mask.attend(_unscaled_attention, query, key, value, 1.0)
    elif is_step:
        mask = None if attention_mask is None else attention_mask[..., -window:]
        mixed = _unscaled_attention(query, key[:, :, -window:], value[:, :, -window:], mask)
    else:
        mixed = _attention(query, key, value, window).transpose(1, 2)
    return module.out_proj(mixed.flatten(2)), None


def replace_forward(module: Any, forward: Any, undo: ExitStack) -> None:
    # accelerate wraps forward to move tensors between devices, and keeps the real one aside.
    name = "_old_forward" if "_old_forward" in vars(module) else "forward"
    if name in vars(module):
        undo.callback(setattr, module, name, vars(module)[name])
    else:
        undo.callback(delattr, module, name)
    setattr(module, name, forward)


def probe_length(config: Any, device: torch.device) -> int:
    """Gives a length that is enough to reach every replaced code path."""
    length = config.window_size + 8 if config.model_type == "gpt_neo" else CPU_ATTENTION_FROM
    return max(length, _GPU_PROBE) if device.type == "cuda" else length


def fast_attention(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "cpu":
        return attention.frugal()
    from tailwh.ingest.kernels.cpu.attention import CausalAttention

    return CausalAttention()


def _tanh_gelu(device: torch.device) -> Callable[[Tensor], Tensor]:
    if device.type != "cpu":
        return partial(functional.gelu, approximate="tanh")
    from tailwh.ingest.kernels.cpu import gelu as cpu_gelu

    return cpu_gelu.tanh_gelu


def replacements(model: Any) -> dict[Any, Callable[..., Any]]:
    """Gives a faster forward function for each module that has one."""
    found: dict[Any, Callable[..., Any]] = {}
    device = model.device
    for module in model.modules():
        if patched_forward(module) is not None:
            continue
        if type(module).__name__ in _TANH_GELUS:
            found[module] = _tanh_gelu(device)
        elif cpu_linear.applies(module):
            found[module] = cpu_linear.faster(module)
        elif type(module).__name__ == "GPTNeoSelfAttention":
            found[module] = partial(_neo_attention, module)
    return found


def speed_up(model: Any, undo: ExitStack) -> None:
    for module, forward in replacements(model).items():
        replace_forward(module, forward, undo)


class _NoCache(DynamicCache):  # type: ignore[misc]
    """This cache keeps nothing."""

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return keys, values


def cache_argument(model: Any) -> str:
    """The argument's name depends on the model, and on the release of transformers."""
    core = next((m for m in model.modules() if isinstance(m, PreTrainedModel)), model)
    forwards = (vars(kind)["forward"] for kind in type(core).__mro__ if "forward" in vars(kind))
    names = (name for forward in forwards for name in inspect.signature(forward).parameters)
    return next((name for name in names if name in _CACHE_NAMES), "past_key_values")


def has_plain_layers(model: Any) -> bool:
    """Says whether all of its layers attend, to the whole past or to a sliding window of it."""
    layers = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    return layers <= _PLAIN_LAYERS and not getattr(model, "_is_stateful", False)


def extra_arguments(model: Any) -> Callable[[], dict[str, Any]]:
    """Makes the arguments for each forward pass that spare it needless work.

    With neither a mask nor a cache, transformers looks for packed sequences, and to do so it
    waits for the device.
    """
    if any(type(module).__name__ == "GPTNeoSelfAttention" for module in model.modules()):
        # A ready 4-D mask also stops it from building a T × T one that nothing reads.
        mask = torch.zeros(_NO_MASK, device=model.device)
        return lambda: {"attention_mask": mask}
    if not has_plain_layers(model):
        return dict
    name = cache_argument(model)
    return lambda: {name: _NoCache()}
