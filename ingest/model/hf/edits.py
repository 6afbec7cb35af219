"""How a model in memory differs from a fresh one with the same configuration and weights."""

import copy
import re
import types
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from tailwh.ingest.fingerprint import (
    Describer,
    Description,
    is_library,
    is_plain,
    own_attributes,
    package_of,
    steady,
)
from tailwh.ingest.model.hf import patches, positions, probes
from tailwh.ingest.model.hf.patches import Edit
from tailwh.warehouse.hashing import digest

# Attributes that loading, resizing or training leave behind, and that change no score.
_HARMLESS = re.compile(
    r"_.*|forward|.*drop.*|p|inplace|name_or_path|loss_type|gradient_checkpointing|padding_idx|"
    r"pad_token_id|vocab_size|num_embeddings|out_features|.*_cached|layers_are_rescaled"
)
_WRAPPED = re.compile(r"\.(base_layer|original_module|modules_to_save\.[^.]+|_orig_mod)(?=\.|$)")


class Edits(NamedTuple):
    """What was changed in a model, in words and as a hash."""

    found: tuple[str, ...] = ()
    id: str = ""
    runs_code: bool = False  # the user's own
    holds_parts: bool = False  # of the model, so that the edits would not follow a copy of it


def _fresh_modules(core: Any) -> dict[str, Any]:
    """Builds the modules anew, with real buffers and no weights."""
    from accelerate import init_empty_weights

    # A user's class may need more than a configuration. All of it then counts as edited.
    with suppress(Exception), torch.random.fork_rng([]), init_empty_weights(include_buffers=False):
        return dict(type(core)(copy.deepcopy(core.config)).named_modules(remove_duplicate=False))
    return {}


def _same(ours: Any, fresh: Any) -> bool:
    if isinstance(ours, Tensor):
        if not isinstance(fresh, Tensor) or ours.shape != fresh.shape or fresh.is_meta:
            return False
        expected = fresh.to(ours.dtype).double()
        return ours.is_meta or torch.allclose(ours.cpu().double(), expected, rtol=1e-6, atol=0)
    if isinstance(ours, types.FunctionType | types.MethodType | types.BuiltinFunctionType):
        return is_library(ours) and ours.__qualname__ == getattr(fresh, "__qualname__", None)
    if callable(ours):
        return type(ours) is type(fresh) and is_library(ours)
    return not is_plain(ours) or bool(ours == fresh)


def _settings(module: Any, fresh: Any) -> Iterator[Edit]:
    """Gives the buffers and attributes, which are not saved with the weights."""
    for name in sorted(module._non_persistent_buffers_set):
        buffer = module._buffers.get(name)
        rewritten = positions.follows_length(module) and "original" not in name
        if not (buffer is None or rewritten or _same(buffer, getattr(fresh, name, None))):
            yield f"buffer {name}", buffer
    for name, value in sorted(own_attributes(module).items()):
        if callable(value) and hasattr(type(module), name):
            if name != "forward" and not _same(value, getattr(type(module), name)):
                yield f"patched {name}", value
        elif not _HARMLESS.fullmatch(name) and (fresh is None or hasattr(fresh, name)):
            expected = getattr(fresh, name, None)
            cached = fresh is not None and expected is None and isinstance(value, Tensor)
            derived = isinstance(expected, torch.nn.Parameter)  # as by pruning
            if not (cached or derived or _same(value, expected)):
                yield f"attribute {name}", value


def _is_wrapper(module: Any) -> bool:
    return package_of(module).startswith(("peft.", "torch._dynamo.", "bitsandbytes."))


class _Comparison:
    """Goes through a model and a fresh one side by side."""

    def __init__(self, model: Any) -> None:
        self._model = model
        cores = (m for m in model.modules() if isinstance(m, transformers.PreTrainedModel))
        core = next(cores, model)
        fresh = _fresh_modules(core)
        # Adapters and torch.compile wrap modules. What they add is in the weights' identity.
        self._added = {id(m) for w in model.modules() if _is_wrapper(w) for m in w.modules()}
        names = {id(m): _WRAPPED.sub("", name) for name, m in core.named_modules()}
        self._fresh = {key: fresh[name] for key, name in names.items() if name in fresh}

    def _of_module(self, module: Any) -> Iterator[Edit]:
        yield from patches.of_module(module)
        fresh = self._fresh.get(id(module))
        if _is_wrapper(module):
            return
        if type(module) is type(fresh) and is_library(module):
            yield from _settings(module, fresh)
            parts = vars(fresh)["_modules"]
            gone = [name for name in parts if getattr(module, name, None) is None]
            if any(parts[name] is not None for name in gone):
                yield "removed module", gone
        elif fresh is not None or id(module) not in self._added or not is_library(module):
            yield type(module).__name__, [type(module), dict(_settings(module, None))]

    def describe(self) -> tuple[dict[str, Description], Describer]:
        describe, model = Describer(self._model), self._model
        found = {what: describe(how) for what, how in patches.of_libraries(model)}
        modules = [(name or "the model", module) for name, module in model.named_modules()]
        for name, module in modules:
            found |= {f"{what} at {name}": describe(how) for what, how in self._of_module(module)}
        for name, value in model.state_dict().items():
            if not is_plain_tensor(value):
                found[f"packed weights at {name}"] = describe(value)
        # Only the user's code can read an attribute that a fresh module does not have.
        for name, module in modules:
            for key, value in own_attributes(module).items():
                if key in describe.names and not hasattr(self._fresh.get(id(module)), key):
                    found[f"attribute {key} at {name}"] = describe(value)
        return found, describe


def is_plain_tensor(value: Any) -> bool:
    if not isinstance(value, Tensor) or hasattr(value, "__tensor_flatten__"):
        return False
    return not value.is_quantized and value.layout == torch.strided


def find_edits(model: Any) -> Edits:
    comparison = _Comparison(model)
    found, describer = comparison.describe()
    if not found:
        return Edits()
    if describer.met_code:
        # What a hook only writes down, such as activations or a count, must not stop a resume.
        views = []
        for length in (15, 16):
            with ExitStack() as undo, torch.inference_mode(), suppress(Exception):
                probes.evaluating(model, undo)
                ids = probes.random_ids(model, length, seed=length)
                model(input_ids=ids, use_cache=False)
            views.append(comparison.describe()[0])
        found = {what: steady(views[0].get(what, ""), how) for what, how in views[1].items()}
    return Edits(tuple(found), digest(found)[:16], describer.met_code, describer.holds_parts)
