"""The oracle arms: the model's distribution with one of its three parts taken from an oracle."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad


def on_shared_tokens(logits: Tensor, shared: int, width: int) -> Tensor:
    """The rows of a head beyond the shared tokens get no probability."""
    return pad(logits[:, :shared], (0, width - shared), value=-math.inf)


def _sides(logits: Tensor, in_head: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the logs of the head's and the tail's mass, less one constant. Each is (rows, 1)."""
    head, tail = logits.where(in_head, -math.inf), logits.where(~in_head, -math.inf)
    return head.logsumexp(1, keepdim=True), tail.logsumexp(1, keepdim=True)


def with_oracle_part(part: str, split: float, model: Tensor, oracle: Tensor) -> Tensor:
    """`part` is mass, head or tail. The head is the model's tokens from probability `split`."""
    in_head = model.log_softmax(1) >= math.log(split)
    in_head.scatter_(1, model.argmax(1, keepdim=True), True)
    sides = []
    for side, own_mass, oracle_mass in zip(
        ("head", "tail"), _sides(model, in_head), _sides(oracle, in_head), strict=True
    ):
        if part == "mass":
            changed = model - own_mass + oracle_mass
        elif part == side:
            changed = oracle - oracle_mass + own_mass
        else:
            changed = model
        # On a side that either finds impossible, there may be nothing to take over.
        sides.append(torch.where(changed.isnan(), model, changed))
    return torch.where(in_head, sides[0], sides[1])
