"""A model that was passed as an object: the identity of its weights, and copies of it."""

import copy
from typing import Any

import torch
import xxhash

from tailwh.ingest.fingerprint import tensor_bytes
from tailwh.ingest.model.hf.edits import Edits, is_plain_tensor
from tailwh.ingest.model.hf.probes import HALF
from tailwh.warehouse.errors import TailwhError


def weights_version(model: Any, label: str) -> str:
    """Stored runs depend on every byte that goes in here. Edits cover what it leaves out."""
    hasher = xxhash.xxh3_128(model.config.to_json_string().encode())
    # Which adapters act, and how strongly, is in neither the weights nor the config.
    for module in model.modules():
        switches = [
            vars(module).get(k) for k in ("_active_adapter", "_disable_adapters", "scaling")
        ]
        hasher.update(repr(switches).encode())
    for name, tensor in model.state_dict().items():
        hasher.update(name.encode())
        if getattr(tensor, "is_meta", False):
            raise TailwhError(f"{label} does not hold {name} in memory. Pass its name or folder.")
        if is_plain_tensor(tensor):
            hasher.update(tensor_bytes(tensor))
    return hasher.hexdigest()


def rounded_positions(model: Any) -> dict[str, str]:
    """`model.to(torch.bfloat16)` rounds RoPE's frequencies, and loading in bfloat16 does not."""
    for name, buffer in model.named_buffers():
        if name.endswith("inv_freq") and buffer.dtype in HALF and model.dtype in HALF:
            return {"rope_frequencies": str(buffer.dtype).removeprefix("torch.")}
    return {}


def converted(model: Any, label: str, edits: Edits, device: str, dtype: torch.dtype) -> Any:
    """Gives the model itself if it can stay as it is, and otherwise a copy."""
    if isinstance(model, torch._dynamo.OptimizedModule):
        model = model._orig_mod  # it would be compiled again for every shape
    target = torch.empty(0, device=device).device
    if model.dtype == dtype and model.device == target:
        return model
    if edits.holds_parts:
        raise TailwhError(
            f"{label} has a hook or patch that refers to the model itself, and would not follow "
            "a copy of it.\nConvert the model with .to(), and leave out dtype= and device=."
        )
    copied = copy.deepcopy(model)
    frequencies = [
        (module, name, buffer)
        for module in copied.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name.endswith("inv_freq") and buffer.dtype == torch.float32 and dtype in HALF
    ]
    copied.to(device=target, dtype=dtype)
    for module, name, buffer in frequencies:  # they stay float32, as when loaded from files
        setattr(module, name, buffer.to(target))
    return copied
