"""A model run one token at a time, on prompts of different lengths."""

import copy
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.pytorch_utils import Conv1D

from tailwh.ingest.generate.cache import selected
from tailwh.ingest.model.split import SplitModel
from tailwh.ingest.stages import Ints
from tailwh.warehouse.errors import Notify, first_line

_PACKED_ROWS = 256  # with more rows at a time, packed weights gain nothing
_PACKED_PARAMETERS = 2e9  # packing makes a second copy of the weights


class _ReachedHead(Exception):
    """Carries the head's input out of the forward pass."""


def _stop_at_head(_: Any, inputs: tuple[Tensor, ...]) -> None:
    raise _ReachedHead(inputs[0])


def _overlay(module: Any, forward: Callable[..., Any], undo: ExitStack) -> None:
    name = "_old_forward" if "_old_forward" in vars(module) else "forward"  # under accelerate
    if name in vars(module):
        undo.callback(setattr, module, name, vars(module)[name])
    else:
        undo.callback(delattr, module, name)
    setattr(module, name, forward)


def _packed_forward(module: Any) -> Callable[[Tensor], Tensor]:
    from tailwh.ingest.kernels.cpu.head import packed_linear

    weight = module.weight.T if type(module) is Conv1D else module.weight
    usual, packed = module.forward, cache(partial(packed_linear, weight, module.bias))

    def forward(x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        if len(rows) > _PACKED_ROWS or (linear := packed()) is None:
            return torch.as_tensor(usual(x))
        return linear(rows).reshape(*x.shape[:-1], -1)

    return forward


def _prepare(model: Any, undo: ExitStack) -> None:
    packs = model.device.type == "cpu" and model.dtype == torch.float32
    packs &= sum(parameter.numel() for parameter in model.parameters()) < _PACKED_PARAMETERS
    for module in model.modules():
        if type(module).__name__ == "GPTNeoSelfAttention":  # scoring's version knows no cache
            _overlay(module, partial(type(module).forward, module), undo)
        elif packs and type(module) in (torch.nn.Linear, Conv1D):
            _overlay(module, _packed_forward(module), undo)


def _cache_argument(model: Any) -> str:
    """Its name depends on the model, and on the release of transformers."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    parameters = inspect.signature(base.forward).parameters
    return next((n for n in ("cache", "cache_params") if n in parameters), "past_key_values")


@dataclass
class Decoding:
    """Sequences padded on the left, and the head's input for the token after each."""

    ids: Tensor  # (rows, length)
    mask: Tensor  # 0 on the padding
    cache: Any
    states: Tensor

    def select(self, rows: Ints, room: int, *, keep: bool = True) -> "Decoding":
        """These rows, with room for so many more tokens. Without `keep`, this one is used up."""
        index, cache = torch.from_numpy(rows).to(self.ids.device), copy.copy(self.cache)
        if cache is not None:
            cache.layers = list(cache.layers) if keep else cache.layers
            for number, layer in enumerate(cache.layers):
                cache.layers[number] = selected(layer, index, room)
        states = self.states[index.to(self.states.device)]
        return Decoding(self.ids[index], self.mask[index], cache, states)


class Decoder:
    """It uses a cache only after proof that this changes nothing."""

    def __init__(self, split: SplitModel, label: str, undo: ExitStack, notify: Notify) -> None:
        self.split, self.label, self._cached = split, label, True
        self._cache_argument = _cache_argument(split.model)
        probes = [np.arange(1, length) % split.width for length in (7, 4)]
        expected = self._uncached(*self._padded(probes))
        with ExitStack() as patches:
            try:
                _prepare(split.model, patches)
                problem = self._probe(probes, split.head(expected))
            except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
                problem = first_line(error)
            if problem is None:
                undo.enter_context(patches.pop_all())
                return
        self._cached = False
        notify(f"{label} generates without a cache, which is much slower: {problem}.")

    def _probe(self, probes: list[Ints], expected: Tensor) -> str | None:
        decoding = self.start([probe[:-2] for probe in reversed(probes)])
        decoding = decoding.select(np.array([1, 0]), 2)
        for place in (-2, -1):
            decoding = self.advance(decoding, torch.tensor([probe[place] for probe in probes]))
        logits = self.split.head(decoding.states)
        distance = float((logits.softmax(1) - expected.softmax(1)).abs().sum(1).max()) / 2
        largest = float(expected.nan_to_num(neginf=0).abs().max())
        allowed = min(0.5, max(2e-3, 8 * torch.finfo(self.split.model.dtype).eps * largest))
        if distance <= allowed:
            return None
        return f"with one it differs by {distance:.2g} in total variation"

    def _padded(self, prompts: list[Ints]) -> tuple[Tensor, Tensor]:
        ids, mask = np.zeros((2, len(prompts), max(map(len, prompts))), np.int64)
        for row, prompt in enumerate(prompts):
            ids[row, -len(prompt) :], mask[row, -len(prompt) :] = prompt, 1
        device = self.split.device
        return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device)

    def _uncached(self, ids: Tensor, mask: Tensor) -> Tensor:
        rows = (row[real.bool()] for row, real in zip(ids, mask, strict=True))
        return torch.stack([self.split.body(row[None])[0, -1] for row in rows])

    def _states(self, ids: Tensor, mask: Tensor, cache: Any, new: int) -> Tensor:
        """The cache holds all but the `new` last tokens."""
        if cache is None:
            return self._uncached(ids, mask)
        model = self.split.model
        forward = partial(
            model,
            input_ids=ids[:, -new:],
            attention_mask=mask,
            position_ids=(mask.cumsum(1)[:, -new:] - 1).clamp(min=0),
            use_cache=True,
            **{self._cache_argument: cache},
        )
        if not self.split.is_split:
            return torch.as_tensor(forward().logits[:, -1]).clone()
        linear = model.get_output_embeddings()
        with linear.register_forward_pre_hook(_stop_at_head):
            try:
                forward()
            except _ReachedHead as reached:
                return torch.as_tensor(reached.args[0][:, -1]).to(linear.weight.device, copy=True)
        raise RuntimeError("its forward pass does not call its output head")

    def start(self, prompts: list[Ints]) -> Decoding:
        ids, mask = self._padded(prompts)
        cache = DynamicCache(config=self.split.model.config) if self._cached else None
        return Decoding(ids, mask, cache, self._states(ids, mask, cache, ids.shape[1]))

    def advance(self, decoding: Decoding, tokens: Tensor) -> Decoding:
        ids = torch.column_stack([decoding.ids, tokens.to(decoding.ids.device)])
        mask = pad(decoding.mask, (0, 1), value=1)
        return replace(
            decoding, ids=ids, mask=mask, states=self._states(ids, mask, decoding.cache, 1)
        )
