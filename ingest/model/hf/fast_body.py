"""Faster equivalents for parts of a model's body. They are undone afterwards.

The CPU's kernels are imported only for a model on a CPU, since a GPU image may lack numba.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import DynamicCache, PreTrainedModel

from tailwh.ingest.kernels.cpu import CPU_ATTENTION_FROM
from tailwh.ingest.kernels.cpu import linear as cpu_linear
from tailwh.ingest.model import devices
from tailwh.ingest.model.hf.patches import patched_forward
from tailwh.ingest.model.hf.probes import HALF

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


def _neo_attention(
    module: Any,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    layer_past: Any = None,
    **others: Any,
) -> Any:
    """GPT-Neo's scores are unscaled. Fused attention sums them in float32, as its own code does."""
    is_whole = layer_past is None and getattr(attention_mask, "shape", None) == _NO_MASK
    # In a step of generation, its own code would wait for a GPU at every layer.
    is_step = layer_past is not None and hidden_states.shape[1] == 1 and hidden_states.is_cuda
    if not (is_whole or is_step):
        others |= {"attention_mask": attention_mask, "layer_past": layer_past}
        return type(module).forward(module, hidden_states, **others)
    query, key, value = (
        projection(hidden_states).unflatten(2, (module.num_heads, -1)).transpose(1, 2)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    if is_step:
        key, value = layer_past.update(key, value, module.layer_id)
    window = module.config.window_size if module.attention_type == "local" else key.shape[2]
    if is_step:
        mask = None if attention_mask is None else attention_mask[..., -window:]
        key, value = key[:, :, -window:], value[:, :, -window:]
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=1.0)
    else:
        mixed = _attention(query, key, value, window)
    return module.out_proj(mixed.transpose(1, 2).flatten(2)), None


def replace_forward(module: Any, forward: Any, undo: ExitStack) -> None:
    # accelerate wraps forward to move tensors between devices, and keeps the real one aside.
    name = "_old_forward" if "_old_forward" in vars(module) else "forward"
    if name in vars(module):
        undo.callback(setattr, module, name, vars(module)[name])
    else:
        undo.callback(delattr, module, name)
    setattr(module, name, forward)


def probe_length(config: Any, device: torch.device) -> int:
    """Long enough to reach every replaced code path."""
    length = config.window_size + 8 if config.model_type == "gpt_neo" else CPU_ATTENTION_FROM
    return max(length, _GPU_PROBE) if device.type == "cuda" else length


class RepeatedKeys(TorchFunctionMode):
    """CUDA's fused kernels take grouped queries only in half precision.

    In float32 torch would fall back on a kernel that holds every attention score in memory.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        grouped = func is functional.scaled_dot_product_attention and options.get("enable_gqa")
        if grouped and len(args) >= 3 and not _fuses_grouped_queries(args[0]):
            query, key, value, *rest = args
            groups, options = query.shape[1] // key.shape[1], options | {"enable_gqa": False}
            unmasked = not rest and options.get("attn_mask") is None
            if query.shape[2] == 1 and unmasked and not options.get("is_causal"):
                # In a step of generation, a group's heads can pass as one head's queries.
                folded = query[:, :, 0].unflatten(1, (-1, groups))
                return func(folded, key, value, **options).flatten(1, 2)[:, :, None]
            key, value = (
                tensor[:, :, None].expand(-1, -1, groups, -1, -1).flatten(1, 2)
                for tensor in (key, value)
            )
            return func(query, key, value, *rest, **options)
        return func(*args, **options)


def _fuses_grouped_queries(query: Tensor) -> bool:
    return query.dtype in HALF and devices.has_bfloat16(query.device)


def frugal_attention(device: torch.device) -> AbstractContextManager[Any]:
    """Torch's own attention, in the least memory. To be entered around a forward pass."""
    return RepeatedKeys() if device.type == "cuda" else nullcontext()


def fast_attention(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "cpu":
        return frugal_attention(device)
    from tailwh.ingest.kernels.cpu.attention import CausalAttention

    return CausalAttention()


def _tanh_gelu(device: torch.device) -> Callable[[Tensor], Tensor]:
    if device.type != "cpu":
        return partial(functional.gelu, approximate="tanh")
    from tailwh.ingest.kernels.cpu import gelu as cpu_gelu

    return cpu_gelu.tanh_gelu


def replacements(model: Any) -> dict[Any, Callable[..., Any]]:
    """A faster forward function for each module that has one."""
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
    """Keeps nothing."""

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return keys, values


def cache_argument(model: Any) -> str:
    """Its name depends on the model, and on the release of transformers."""
    core = next((m for m in model.modules() if isinstance(m, PreTrainedModel)), model)
    forwards = (vars(kind)["forward"] for kind in type(core).__mro__ if "forward" in vars(kind))
    names = (name for forward in forwards for name in inspect.signature(forward).parameters)
    return next((name for name in names if name in _CACHE_NAMES), "past_key_values")


def extra_arguments(model: Any) -> Callable[[], dict[str, Any]]:
    """Makes the arguments for each forward pass that spare it needless work.

    With neither a mask nor a cache, transformers looks for packed sequences, and to do so it
    waits for the device.
    """
    config = model.config.get_text_config()
    if any(type(module).__name__ == "GPTNeoSelfAttention" for module in model.modules()):
        # A ready 4-D mask also stops it from building a T × T one that nothing reads.
        mask = torch.zeros(_NO_MASK, device=model.device)
        return lambda: {"attention_mask": mask}
    layers = set(getattr(config, "layer_types", None) or ())
    if getattr(model, "_is_stateful", False) or not layers <= _PLAIN_LAYERS:
        return dict
    name = cache_argument(model)
    return lambda: {name: _NoCache()}
