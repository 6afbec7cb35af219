"""What a model's position encoding allows: how long an input may be, and where it changes."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

_LIMIT_NAMES = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
_STRETCHING = ("linear", "dynamic", "yarn", "longrope")
_ORIGINAL = "original_max_position_embeddings"


def _ropes(config: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Gives the type and settings of each rotary encoding.

    Some models have one per kind of layer.
    """
    settings = getattr(config, "rope_parameters", None) or {}
    for rope in (settings, *settings.values()):
        if isinstance(rope, dict) and (kind := rope.get("rope_type") or rope.get("type")):
            yield "longrope" if kind == "su" else kind, rope


def stated_limit(config: Any) -> int | None:
    limits = (getattr(config, name, None) for name in _LIMIT_NAMES)
    return next((n for n in limits if isinstance(n, int) and n > 0), None)


def context_limit(config: Any) -> int | None:
    """Scaled RoPE reaches beyond the stated limit, unless that already includes the factor."""
    if (limit := stated_limit(config)) is None:
        return None
    reaches = [
        int((rope.get("factor") or 1) * (rope.get(_ORIGINAL) or limit))
        for kind, rope in _ropes(config)
        if kind in _STRETCHING
    ]
    return max([limit, *reaches])


def switches(config: Any) -> set[int]:
    """Gives the input lengths above which LongRoPE encodes every position in another way."""
    lengths = (
        rope.get(_ORIGINAL) or getattr(config, _ORIGINAL, None) or stated_limit(config)
        for kind, rope in _ropes(config)
        if kind == "longrope"
    )
    return {length for length in lengths if length}


def stretched_above(config: Any) -> int | None:
    """Gives the input length above which dynamic RoPE has another encoding for each length."""
    dynamic = any("dynamic" in kind for kind, _ in _ropes(config))
    return stated_limit(config) if dynamic else None


def follows_length(module: Any) -> bool:
    """Says whether this is a rotary layer that rewrites itself to suit each input."""
    kinds = str(vars(module).get("rope_type"))
    return "dynamic" in kinds or "longrope" in kinds


def _reset(module: Any, _: Any) -> None:
    for name in list(module._buffers):
        if name.endswith("original_inv_freq"):
            module._buffers[name.replace("original_", "")] = module._buffers[name].clone()
    for name in list(vars(module)):
        if name.endswith("max_seq_len_cached"):
            setattr(module, name, module.original_max_seq_len)


def _restore(module: Any, attributes: dict[str, Any], buffers: dict[str, Any]) -> None:
    for now, before in ((vars(module), attributes), (module._buffers, buffers)):
        now.clear()
        now.update(before)


def forget_earlier_inputs(model: Any, undo: ExitStack) -> None:
    """Dynamic RoPE would keep the encoding of the longest input that it has met."""
    for module in filter(follows_length, model.modules()):
        undo.callback(partial(_restore, module, dict(vars(module)), dict(module._buffers)))
        undo.enter_context(module.register_forward_pre_hook(_reset))
