"""From checkpoints to models that are loaded, placed and checked."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch

from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import Checkpoint
from tailwh.ingest.model.precision import full_precision
from tailwh.ingest.model.split import SplitModel
from tailwh.warehouse.errors import Notify


def placements(checkpoints: Sequence[Checkpoint], device: str) -> list[devices.Placement]:
    sizes = [devices.weight_bytes(model.parameters, model.dtype) for model in checkpoints]
    chosen = devices.place(device, sizes)
    for index, checkpoint in enumerate(checkpoints):
        # A model in memory stays on its GPU, unless it is the first and another was asked for.
        own = str(getattr(checkpoint.in_memory, "device", ""))
        if devices.kind_of(own) == devices.kind_of(device) == "cuda" and (
            index or device == "cuda"
        ):
            chosen[index] = devices.Placement(own)
    return chosen


def open_models(
    checkpoints: Sequence[Checkpoint], device: str, context: int, undo: ExitStack, notify: Notify
) -> list[SplitModel]:
    """Full precision, and any change to a model in memory, last until `undo` closes."""
    undo.enter_context(full_precision())
    models = []
    for checkpoint, placement in zip(checkpoints, placements(checkpoints, device), strict=True):
        model = checkpoint.load(placement, notify)
        with torch.inference_mode():
            split = SplitModel(model, checkpoint.label, context, undo, notify, checkpoint.edits)
        models.append(split)
    return models
