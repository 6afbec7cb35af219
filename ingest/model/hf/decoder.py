"""A model run one token at a time, on prompts of different lengths."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.pytorch_utils import Conv1D

from tailwh.ingest.model import devices
from tailwh.ingest.model.engine import Engine
from tailwh.ingest.model.hf import attention, fast_body, probes
from tailwh.ingest.model.hf.cache import selected
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import Notify, first_line

_TOLERANCE = 1e-3  # of total variation
_FAILURES = (RuntimeError, TypeError, ValueError, AttributeError, IndexError)
_PACKED_ROWS = 256  # with more rows at a time, packed weights gain nothing
_PACKED_PARAMETERS = 2e9  # packing makes a second copy of the weights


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


def _pack_weights(model: Any, undo: ExitStack) -> None:
    if model.device.type != "cpu" or model.dtype != torch.float32:
        return
    if sum(parameter.numel() for parameter in model.parameters()) < _PACKED_PARAMETERS:
        for module in model.modules():
            is_packed = type(module) is Conv1D and "forward" in vars(module)
            if type(module) in (torch.nn.Linear, Conv1D) and not is_packed:
                fast_body.replace_forward(module, _packed_forward(module), undo)


@dataclass
class PaddedDecoding:
    """It holds sequences padded on the left, and the head's input for the token after each."""

    ids: Tensor  # (rows, length)
    padding: Ints  # of each row
    cache: Any
    states: Tensor

    def select(self, rows: Ints, room: int, *, keep: bool = True) -> "PaddedDecoding":
        """Gives these rows, with room for so many more tokens.

        Without `keep`, this one is used up.
        """
        index, cache = devices.upload(rows, self.ids.device), copy.copy(self.cache)
        if cache is not None:
            cache.layers = list(cache.layers) if keep else cache.layers
            for number, layer in enumerate(cache.layers):
                cache.layers[number] = selected(layer, index, room)
        states = self.states[index.to(self.states.device)]
        return PaddedDecoding(self.ids[index], self.padding[rows], cache, states)


class CachedDecoder:
    """It uses a cache only after proof that this changes nothing."""

    def __init__(
        self,
        engine: Engine,
        model: Any,
        states: Callable[..., Tensor],
        undo: ExitStack,
        notify: Notify,
        *,
        edited: bool,
    ) -> None:
        """`states` takes ids and the model's own arguments."""
        self.engine, self._model, self._states, self._notify = engine, model, states, notify
        self._cache_argument, self._cached = fast_body.cache_argument(model), True
        self._edited, self._tolerance = edited, _TOLERANCE
        self._checked_length = 0  # up to which padding is known to change nothing
        self._pads = self._masks_history = True
        if engine.sharing.alone:
            problem: str | None = "it must see each sample whole and alone"
        else:
            problem = self._try_cache(undo)
        if problem:
            self._cached = False
            self._tell_uncached(problem)

    def _tell_uncached(self, problem: str) -> None:
        self._notify(
            f"{self.engine.label} generates without a cache, which is much slower: {problem}."
        )

    def head_weight(self) -> Tensor:
        weight: Tensor = self._model.get_output_embeddings().weight
        return weight

    def _try_cache(self, undo: ExitStack) -> str | None:
        prompts = [np.arange(1, length) % self.engine.width for length in (7, 4)]
        ids, padding = self._padded(prompts)
        none = np.zeros_like(padding)
        # The right logits, then those of a model that ignores its mask, or its cache.
        inputs = (ids, padding), (ids, none), (ids[:, -1:], none)
        expected, *wrong = (self.engine.logits(self._uncached(*given)) for given in inputs)
        with ExitStack() as patches:
            try:
                # A recurrent model, such as Mamba, takes a mask for the new tokens alone.
                layers = DynamicCache(config=self._model.config).layers
                self._masks_history = not layers or any(hasattr(one, "keys") for one in layers)
                if not self._edited:
                    _pack_weights(self._model, patches)
                logits = self._probe(prompts)
            except _FAILURES as error:
                return first_line(error)
            distance = probes.distance(logits, expected)
            largest = float(expected.nan_to_num(neginf=0).abs().max())
            rounding = min(0.5, 4 * torch.finfo(self._model.dtype).eps * largest)
            # In half precision, rounding alone allows so much that a real fault could hide in it.
            allowed = min(rounding, *(probes.distance(logits, others) for others in wrong))
            self._tolerance = max(_TOLERANCE, allowed)
            if not distance <= self._tolerance:
                return f"with one it differs by {distance:.2g} in total variation"
            undo.enter_context(patches.pop_all())
        return None

    def _probe(self, prompts: list[Ints]) -> Tensor:
        decoding = self._start([prompt[:-2] for prompt in reversed(prompts)])
        decoding = decoding.select(np.array([1, 0]), 2)
        for place in (-2, -1):
            decoding = self.advance(decoding, np.array([prompt[place] for prompt in prompts]))
        return self.engine.logits(decoding.states)

    def _padded(self, prompts: list[Ints]) -> tuple[Tensor, Ints]:
        lengths = np.array(list(map(len, prompts)))
        ids = np.zeros((len(prompts), lengths.max()), np.int64)
        for row, prompt in enumerate(prompts):
            ids[row, -len(prompt) :] = prompt
        return devices.upload(ids, self.engine.device), lengths.max() - lengths

    def _uncached(self, ids: Tensor, padding: Ints) -> Tensor:
        rows = (row[skipped:] for row, skipped in zip(ids, padding.tolist(), strict=True))
        return torch.stack([self._states(row[None])[0, -1].clone() for row in rows])

    def _decoding(self, ids: Tensor, padding: Ints, cache: Any, new: int) -> PaddedDecoding:
        """The cache holds all but the `new` last tokens."""
        if cache is not None and not self.engine.sharing.mixes_up_to(ids.shape[1]):
            self._tell_uncached("from here on, its RoPE changes with a sample's length")
            cache = None
        if cache is None:
            return PaddedDecoding(ids, padding, None, self._uncached(ids, padding))
        places = torch.arange(ids.shape[1], device=ids.device)
        positions = places - devices.upload(padding, ids.device)[:, None]
        mask = (positions >= 0).long()
        with attention.padding_known(padded=bool(padding.any())):
            states = self._states(
                ids[:, -new:],
                attention_mask=mask if self._masks_history else mask[:, -new:],
                position_ids=positions[:, -new:].clamp(min=0),
                use_cache=True,
                **{self._cache_argument: cache},
            )
        return PaddedDecoding(ids, padding, cache, states[:, -1].clone())

    def _check_padding(self, length: int) -> None:
        """Some models count padding as places, which may show only in a long input: Llama 4."""
        prompt = np.arange(1, 7)[-length + 1 :] % self.engine.width
        ids = devices.upload(np.pad(prompt, (length - len(prompt), 0))[None], self.engine.device)
        padding, cache = np.array([length - len(prompt)]), DynamicCache(config=self._model.config)
        states = self._decoding(ids, padding, cache, length).states, self._uncached(ids, padding)
        if not probes.distance(*map(self.engine.logits, states)) <= self._tolerance:
            self._pads = False
            self._tell_uncached("padding changes its logits, and these prompts differ in length")
        self._checked_length = length

    def start(self, prompts: list[Ints], room: int) -> PaddedDecoding:
        lengths = {len(prompt) for prompt in prompts}
        if len(lengths) == 1 or not self._cached:
            return self._start(prompts)
        length = max(lengths) + room
        if self._pads and self._checked_length < length and self.engine.sharing.mixes_up_to(length):
            self._check_padding(length)
        if self._pads:
            return self._start(prompts)
        ids, padding = self._padded(prompts)
        return self._decoding(ids, padding, None, ids.shape[1])

    def _start(self, prompts: list[Ints]) -> PaddedDecoding:
        ids, padding = self._padded(prompts)
        cache = DynamicCache(config=self._model.config) if self._cached else None
        return self._decoding(ids, padding, cache, ids.shape[1])

    def advance(self, decoding: PaddedDecoding, tokens: Ints) -> PaddedDecoding:
        ids = torch.column_stack([decoding.ids, devices.upload(tokens, decoding.ids.device)])
        return self._decoding(ids, decoding.padding, decoding.cache, 1)
