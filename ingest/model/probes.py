"""Small experiments on a loaded model, before anything that it gives is stored."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.model import hub_kernels, positions
from tailwh.warehouse.errors import TailwhError

HALF = (torch.bfloat16, torch.float16)
Forward = Callable[[Tensor], Tensor]


def evaluating(model: Any, undo: ExitStack) -> None:
    for module in model.modules():
        undo.callback(setattr, module, "training", module.training)
    model.eval()
    undo.enter_context(hub_kernels.set_aside(model))
    positions.forget_earlier_inputs(model, undo)


def random_ids(model: Any, length: int, seed: int = 0) -> Tensor:
    """(1, length)"""
    highest = min(model.config.get_text_config().vocab_size, 1000)
    ids = torch.randint(highest, (1, length), generator=torch.Generator().manual_seed(seed))
    return ids.to(model.device)


def distance(logits: Tensor, others: Tensor) -> float:
    """The mean total variation between two sets of distributions."""
    gaps = logits.softmax(-1) - others.softmax(-1).to(logits.device)
    return float(gaps.abs().sum(-1).mean()) / 2


def mixes_windows(model: Any, logits_of: Forward, length: int, label: str) -> bool:
    """Whether a window's logits follow its neighbour. Refuses a model that is not causal.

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
