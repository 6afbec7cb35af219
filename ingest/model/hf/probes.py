"""Small experiments on a loaded model, before anything that it gives is stored.

They get its own logits, find its head, and show whether it mixes the windows of a batch and
whether it can read them as a tree.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from tailwh.ingest.model.head import Head
from tailwh.ingest.model.hf import hub_kernels, patches, positions
from tailwh.ingest.model.tree import grow
from tailwh.ingest.types import Tree
from tailwh.warehouse.errors import TailwhError

HALF = (torch.bfloat16, torch.float16)
Forward = Callable[[Tensor], Tensor]

_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "addmm", "bmm", "einsum"}
_NEED_ONE_DTYPE = _PRODUCTS | {"layer_norm", "rms_norm"}
_LARGE = 2.0**12  # an input that drowns the bias, and shows any bend


def evaluating(model: Any, undo: ExitStack) -> None:
    for module in model.modules():
        undo.callback(setattr, module, "training", module.training)
    model.eval()
    undo.enter_context(hub_kernels.set_aside(model))
    positions.forget_earlier_inputs(model, undo)


def random_ids(model: Any, length: int, seed: int = 0) -> Tensor:
    """Gives random ids of shape (1, length)."""
    highest = min(model.config.get_text_config().vocab_size, 1000)
    ids = torch.randint(highest, (1, length), generator=torch.Generator().manual_seed(seed))
    return ids.to(model.device)


def distance(logits: Tensor, others: Tensor) -> float:
    """Gives the mean total variation between two sets of distributions."""
    gaps = logits.softmax(-1) - others.softmax(-1).to(logits.device)
    return float(gaps.abs().sum(-1).mean()) / 2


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
    """Gives the logits of a float32 model, computed in float64."""
    with _Float64():
        logits: Tensor = model(input_ids=ids, use_cache=False)[0]
    return logits


def own_logits(model: Any, ids: Tensor, **arguments: Any) -> Tensor:
    """Gives the model's own float32 logits, of shape (batch, length, width)."""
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


class Inseparable(Exception):
    """The message says why, as a clause."""


def _as_one_matrix(layer: Any, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Gives the weight and bias of a layer that is linear in effect, such as one with a LoRA."""

    def apply(rows: Tensor) -> Tensor:
        with Float32Head():
            out: Tensor = layer.forward(rows[None].to(device))
        return out[0].float()

    bias = apply(torch.zeros(1, size))[0]
    weight = bias.new_empty(len(bias), size)
    for columns, units in zip(weight.split(256, 1), torch.eye(size).split(256), strict=True):
        columns.copy_((apply(units * _LARGE) - bias).T / _LARGE)
    rows = torch.randn(8, size, generator=torch.Generator().manual_seed(0)).to(weight.device)
    for scaled in (rows, 30 * rows):
        own, ours = apply(scaled), torch.addmm(bias, scaled, weight.T)
        if not (own - ours).abs().max() <= 1e-4 * own.abs().max():
            raise Inseparable("its output head is not linear")
    return weight, bias


def _weight_and_bias(layer: Any) -> tuple[Tensor, Tensor | None]:
    inner = [module for module in layer.modules() if isinstance(module, torch.nn.Linear)]
    if not inner or inner[0].weight.is_meta:
        raise Inseparable("its output head is not a plain linear layer")
    plain = type(layer.weight) in (Tensor, torch.nn.Parameter) if layer in inner else False
    if plain and type(layer).forward is torch.nn.Linear.forward:
        return layer.weight, layer.bias
    return _as_one_matrix(layer, inner[0].in_features, inner[0].weight.device)


def find_head(model: Any, probe: Tensor) -> Head:
    if (layer := model.get_output_embeddings()) is None:
        raise Inseparable("it has no output head")
    around = [module for module in model.modules() if layer in module.modules()]
    if any(map(patches.changes_output, [*around, *layer.modules()])):
        raise Inseparable("a hook or a patch may change its logits")
    weight, bias = _weight_and_bias(layer)

    # Planted logits show a cap or a scale even where the model's own are too small to.
    planted = torch.linspace(-60, 60, len(weight), device=weight.device)
    with layer.register_forward_hook(lambda _, __, out: planted.expand_as(out).clone()):
        finished = own_logits(model, probe)[0].to(weight.device)
    config = model.config.get_text_config()
    scale = getattr(config, "logit_scale", None) or 1.0
    scale /= getattr(config, "logits_scaling", None) or 1.0
    stated = Head(weight, bias, scale, getattr(config, "final_logit_softcapping", None))
    measured = Head(weight, bias, float(finished[-1, -1]) / 60)
    for head in (stated, measured) if finished.shape[1] == len(planted) else ():
        if torch.allclose(head.finish(planted.clone()), finished, 1e-6, 1e-5):
            return head
    raise Inseparable("it changes its logits in a way that tailwh does not know")


def mixes_windows(model: Any, logits_of: Forward, length: int, label: str) -> bool:
    """Says whether a window's logits follow its neighbour. Refuses a model that is not causal.

    Batches are padded on the right with no mask, which only a causal model ignores.
    """
    first, other, neighbour = (random_ids(model, length, seed) for seed in range(3))
    half = length // 2
    changed = torch.cat([first[:, :half], other[:, half:]], 1)
    # Some kernels round a row by its place in the batch, but not by a share of a real change.
    share = 0.2 if model.dtype in HALF else 1e-3

    def run(*rows: Tensor) -> Tensor:
        return logits_of(torch.cat(rows)).nan_to_num(neginf=0)

    before = run(first, neighbour)
    moved = (before - run(changed, neighbour)).abs()
    noise = share * moved[0, half:].mean() + 1e-7
    if moved[0, :half].mean() > noise:
        if (before - run(first, neighbour)).abs().mean() > noise:
            raise TailwhError(f"{label} gives other logits each time. Turn off its randomness.")
        # In one batch the two share any scale that quantisation takes from all of their tokens.
        if run(first, changed).diff(dim=0)[0, :half].abs().mean() > noise:
            raise TailwhError(f"{label} looks at later tokens. Use a causal language model.")
        return True
    return bool(moved[1].mean() > noise)


def reads_trees(
    model: Any, states_of: Forward, states_in: Callable[[Tree], Tensor], length: int
) -> bool:
    """Says whether windows get the same states in a tree as in a plain batch."""
    adapters = getattr(model, "peft_config", {}).values()
    if any(getattr(adapter, "alora_invocation_tokens", None) for adapter in adapters):
        return False  # it acts from certain tokens on, which no random probe has
    first, second, third = (random_ids(model, length, seed)[0].cpu().numpy() for seed in range(3))
    half = length // 2
    inputs = np.stack(
        [first, np.r_[first[:half], second[half:]], np.r_[third[:half], second[half:]]]
    )
    tree, paths = grow(list(inputs), [0, half, 0])
    ours = states_in(tree).float().cpu()
    in_sequence = states_in(tree._replace(depths=np.arange(len(ours)) % length)).float().cpu()
    if torch.equal(ours, in_sequence):
        return False  # it counts positions by itself
    own = states_of(torch.from_numpy(inputs).to(model.device)).float().cpu()
    error = (ours[torch.from_numpy(np.stack(paths))] - own).abs().mean(-1).max()
    effect_of_context = (own[1] - own[2])[half:].abs().mean()
    return bool(error <= (0.2 if model.dtype in HALF else 0.01) * effect_of_context)


def _scales_by_batch(module: Any) -> bool:
    kind = type(module)
    if kind.__name__ == "Linear8bitLt":  # bitsandbytes picks outliers over the whole batch
        return bool(module.state.threshold)
    return kind.__module__.startswith("torch.ao.") and ".dynamic." in kind.__module__


def _has_capacity(module: Any) -> bool:
    return any(
        "capacity" in name and isinstance(value, int | float) and value > 0
        for name, value in vars(module).items()
    )


def why_alone(model: Any) -> str | None:
    """Gives a known way in which the model mixes the windows of a batch. It needs no weights."""
    for module in model.modules():
        if _scales_by_batch(module):
            return "its quantisation takes its scales from the whole batch"
        if _has_capacity(module):
            return "its experts share their capacity over the whole batch"
    return None
