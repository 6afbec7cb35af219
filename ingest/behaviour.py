"""Tells apart runs whose user's code is the same, but acts otherwise, as when it reads a file.

A probe is what that code gave on a fixed input. Each run keeps the probes of the code that made it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwh.warehouse.hashing import digest
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import Store


def summarise(logits: Tensor) -> list[float]:
    """A number for each row, which a change to any one logit moves."""
    logprobs = logits.detach().cpu().double().log_softmax(-1).nan_to_num(0).clamp(min=-100)
    width = logprobs.shape[-1]
    weights = torch.from_numpy(np.random.RandomState(0).choice([-1.0, 1.0], width))
    return list((logprobs @ weights / width**0.5).flatten().tolist())


class Behaviour(NamedTuple):
    """How some code acts. `variant` is None for the first way that a warehouse saw it act."""

    variant: str | None
    probes: dict[str, Any]  # for the manifest


def recognise(store: Store, code_id: str, probe: list[float], tolerance: float) -> Behaviour:
    manifests = (run.manifest for run in Inventory(store).runs.values())
    seen = [m["probes"][code_id] for m in manifests if code_id in m.get("probes", {})]
    for known in seen:
        if np.allclose(known["values"], probe, rtol=0, atol=tolerance):
            return Behaviour(known["variant"], {code_id: known})
    variant = digest(probe)[:8] if seen else None
    return Behaviour(variant, {code_id: {"values": probe, "variant": variant}})
