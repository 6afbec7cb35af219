"""Drawing a token, with random numbers that depend only on the seed, sample and position.

A draw is a race (the Gumbel-max trick): first between groups of ids, then within the winner.
Reading one number off the cumulative distribution would be as correct, but there a rounding error
shifts every later token, so that another batch size or device would soon give another text.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from tailwh.ingest.model import devices
from tailwh.ingest.types import Ints

_GROUP = 256
_STREAM = 0x5A3B1E2D7C4F9061  # sets these numbers apart from the control's


def uniforms(seed: int, samples: Ints, pos: int, count: int) -> NDArray[np.float64]:
    """Gives (samples, count) numbers strictly between 0 and 1, by SplitMix64's finaliser."""
    state = np.full((1, 1), _STREAM, np.uint64)
    for word in (np.array(seed), samples[:, None], np.array(pos), np.arange(count)):
        state = state + word.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return ((state >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52


def draw(prob: Tensor, seed: int, samples: Ints, pos: int) -> Tensor:
    """Gives one id for each row of probabilities."""
    groups = math.ceil(prob.shape[1] / _GROUP)
    times = -np.log(uniforms(seed, samples, pos, _GROUP + groups))
    within, between = devices.upload(times, prob.device).split([_GROUP, groups], 1)
    grouped = pad(prob, (0, groups * _GROUP - prob.shape[1])).unflatten(1, (groups, _GROUP))
    group = (grouped.sum(2) / between).argmax(1)
    members = grouped[torch.arange(len(prob), device=prob.device), group]
    return torch.add(group * _GROUP, (members / within).argmax(1))
