"""A sampler at work: its steps applied to logits, and what it made of them."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from tailwh.ingest.fingerprint import RANDOM
from tailwh.ingest.sampling import arms, basis
from tailwh.ingest.sampling.rules import RULES, entropy
from tailwh.ingest.sampling.sampler import Sampler, Step
from tailwh.warehouse.errors import TailwhError, first_line

_IMPOSSIBLE = -1e9  # some processors mask with a huge number rather than with −inf
_SHARED = (torch.nn.Module, *RANDOM)


class Context(NamedTuple):
    """What a step may need besides the logits."""

    samples: Sequence[int]  # each row's place in the batch
    ids: Callable[[int], Tensor]  # a sample's sequence so far
    oracle: Tensor  # its logits
    shared: int  # how many ids the model and the oracle have in common
    directions: Callable[[], Tensor]  # the head's leading singular directions


def _own_copy(processor: Any, device: torch.device) -> Any:
    """The copy shares its models, tokenizers and random numbers. Its tensors follow the logits."""
    held = getattr(processor, "__dict__", {}).values()
    large = (v for v in held if isinstance(v, _SHARED) or hasattr(v, "get_vocab"))
    given: dict[int, Any] = {id(value): value for value in large}
    for tensor in tree_leaves(list(held)):
        if isinstance(tensor, Tensor) and tensor.device != device:
            given[id(tensor)] = tensor.to(device)
    return copy.deepcopy(processor, given)


class Chain:
    """A chain serves one batch.

    Each sample gets its own copy of a processor, which may keep state.
    """

    def __init__(self, sampler: Sampler) -> None:
        self._steps = sampler.steps
        self._processors: dict[tuple[int, int], Any] = {}

    def __call__(self, logits: Tensor, context: Context) -> Tensor:
        """Logits stay unnormalised, as in transformers, whose penalties depend on their sign."""
        for index, step in enumerate(self._steps):
            if step.processor is None:
                logits = _apply(step, logits, context)
            else:
                logits = self._process(index, logits, context)
        return logits

    def _process(self, index: int, logits: Tensor, context: Context) -> Tensor:
        """Takes one sample at a time, so that a processor never takes padding for text."""
        step, rows = self._steps[index], []
        for row, sample in zip(logits.clone(), context.samples, strict=True):
            if (index, sample) not in self._processors:
                self._processors[index, sample] = _own_copy(step.processor, logits.device)
            try:
                result = self._processors[index, sample](context.ids(sample)[None], row[None])
            except RuntimeError as error:
                if "device" not in str(error):
                    raise
                raise TailwhError(
                    f"{step.name} failed on scores that are on {row.device}: {first_line(error)}\n"
                    "Move its tensors with .to(scores.device)."
                ) from error
            if not isinstance(result, Tensor) or result.shape != (1, len(row)):
                raise TailwhError(f"{step.name} must return scores of the shape that it was given.")
            if not _IMPOSSIBLE < result.max() < math.inf:
                raise TailwhError(f"{step.name} left no token to draw, or gave NaN or +inf.")
            rows.append(result.float())
        processed = torch.cat(rows)
        return processed.masked_fill_(processed <= _IMPOSSIBLE, -math.inf)


def _apply(step: Step, logits: Tensor, context: Context) -> Tensor:
    value, width = step.value or 0.0, logits.shape[1]
    if step.name == "pure":
        return logits
    if step.name == "temperature":
        return logits / value
    if step.name in RULES:
        return logits.where(RULES[step.name](logits, value), -math.inf)
    if step.name == "basis_aware":
        return logits.where(basis.basis_aware(logits, value, context.directions()), -math.inf)
    oracle = arms.on_shared_tokens(context.oracle, context.shared, width)
    if step.name == "oracle":
        return oracle
    model = arms.on_shared_tokens(logits, context.shared, width)
    return arms.with_oracle_part(step.name.removeprefix("oracle_"), value, model, oracle)


def step_columns(model: Tensor, sampled: Tensor, prob: Tensor, drawn: Tensor) -> Tensor:
    """Gives the columns of `steps`, from the logits before and after the sampler.

    `prob` is after.
    """
    logprob, kept = sampled.log_softmax(1), sampled > -math.inf
    # The sum mends the rounding that float32's softmax gathers over a large vocabulary.
    total = prob.sum(1)
    model_prob = prob if sampled is model else model.softmax(1)
    columns = [
        logprob.gather(1, drawn[:, None])[:, 0] - total.log(),
        entropy(logprob, prob)[:, 0] / total + total.log(),
        kept.sum(1, dtype=torch.int32),
        model_prob.where(kept, 0).sum(1) / model_prob.sum(1),
    ]
    return torch.column_stack([column.float() for column in columns])
