"""A model's own forward pass, with its output head in float32 whatever kind of layer that is."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from tailwh.ingest.model.probes import HALF
from tailwh.warehouse.errors import TailwhError

_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "addmm", "bmm", "einsum"}
_NEED_ONE_DTYPE = _PRODUCTS | {"layer_norm", "rms_norm"}


def _upcast(values: Any) -> Any:
    return tree_map_only(Tensor, lambda t: t.float() if t.dtype in HALF else t, values)


class Float32Head(TorchFunctionMode):
    """Once the head is reached, by its module or by its weight, products are taken in float32."""

    def __init__(self, model: Any = None) -> None:
        self._reached = model is None
        layers = [model.get_output_embeddings(), model.get_input_embeddings()] if model else []
        weights = (getattr(layer, "weight", None) for layer in layers)
        self._weights = {w.data_ptr() for w in weights if type(w) is torch.nn.Parameter} - {0}

    def reach(self, _: Any, inputs: tuple[Any, ...]) -> Any:
        self._reached = True
        return _upcast(inputs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", None), kwargs or {}
        if name in _PRODUCTS and not self._reached:
            tensors = (a for a in args if type(a) in (Tensor, torch.nn.Parameter))
            self._reached = any(tensor.data_ptr() in self._weights for tensor in tensors)
        if self._reached and name in _NEED_ONE_DTYPE:
            args, kwargs = _upcast((args, kwargs))
        return func(*args, **kwargs)


class _Float64(TorchFunctionMode):
    """Each weight is widened only while it is used, so the model needs no second copy."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", None), kwargs or {}
        if name in _NEED_ONE_DTYPE | {"baddbmm", "conv1d", "scaled_dot_product_attention"}:
            args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
        result = func(*args, **kwargs)
        return _widened(result) if name == "embedding" else result


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.dtype == torch.float32 else tensor


def float64_logits(model: Any, ids: Tensor) -> Tensor:
    """Of a float32 model."""
    with _Float64():
        logits: Tensor = model(input_ids=ids, use_cache=False)[0]
    return logits


def own_logits(model: Any, ids: Tensor, **arguments: Any) -> Tensor:
    """(batch, length, width), in float32."""
    with ExitStack() as stack:
        if any(parameter.dtype in HALF for parameter in model.parameters()):
            mode, head = Float32Head(model), model.get_output_embeddings()
            if head is not None and head is not model.get_input_embeddings():
                stack.enter_context(head.register_forward_pre_hook(mode.reach))
            stack.enter_context(mode)
        output = model(input_ids=ids, **arguments or {"use_cache": False})
    logits: Tensor | None = output[0] if type(output) is tuple else getattr(output, "logits", None)
    if logits is None:
        name = type(model).__name__
        raise TailwhError(f"A {name} gives no logits. Load the model with AutoModelForCausalLM.")
    return logits.float()
