"""A model as the planner sees it: identity, tokenizer and limits, with weights loaded on demand."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tailwh.ingest.model import devices, hub_kernels, in_memory, loading, positions
from tailwh.ingest.model.adapters import Adapter
from tailwh.ingest.model.devices import Placement
from tailwh.ingest.model.edits import Edits, find_edits
from tailwh.ingest.model.files import ModelFiles, find_model
from tailwh.ingest.model.precision import full_precision
from tailwh.ingest.model.sharing import why_alone
from tailwh.warehouse.errors import Notify, TailwhError

_LISTED_EDITS = 20


@contextmanager
def quiet_libraries() -> Iterator[None]:
    logs = transformers.utils.logging
    verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()


def _ignore(_: str) -> None:
    pass


@dataclass
class Checkpoint:
    label: str
    version: str
    tokenizer: Any
    dtype: str
    vocab_size: int
    hidden_size: int  # of the head's input
    parameters: int
    cached_numbers: int  # the keys and values that generation keeps for each token
    context_limit: int | None
    stated_limit: int | None  # without what scaled RoPE adds
    switches: set[int]  # see positions.switches
    files: ModelFiles | None = None
    auto_class: str = ""
    trust_remote_code: bool = False
    in_memory: Any = None
    edits: Edits = field(default_factory=Edits)
    marks: dict[str, Any] = field(default_factory=dict)  # the variations that follow from no field
    context: int = 0  # once it is chosen
    warned: list[str] = field(default_factory=list)

    @property
    def stem(self) -> str:
        return Path(self.label).name.lower().removesuffix(".gguf") or "model"

    @property
    def cache_bytes(self) -> int:
        return devices.weight_bytes(self.cached_numbers, self.dtype)

    @property
    def variations(self) -> dict[str, Any]:
        """What else is part of a run's identity, and why a format-1 run may be wrong."""
        found = dict(self.marks)
        if self.dtype in ("bfloat16", "float16") and self.files is None:
            found["corrected_copy"] = (
                f"its logits or its RoPE may have been rounded to {self.dtype}"
            )
        if any(self.context > switch for switch in self.switches):
            found["corrected_positions"] = "padding may have changed its windows' LongRoPE factors"
        if self.edits.found:
            found |= {"edits": list(self.edits.found[:_LISTED_EDITS]), "edits_id": self.edits.id}
        return found

    def load(self, device: str | Placement, notify: Notify = _ignore) -> Any:
        if isinstance(device, str):
            size = devices.weight_bytes(self.parameters, self.dtype)
            (device,) = devices.place(device, [size])
        dtype = getattr(torch, self.dtype)
        if self.files is None:
            return in_memory.converted(self.in_memory, self.label, self.edits, device.device, dtype)

        def notify_once(message: str) -> None:
            if message not in self.warned:
                notify(message)

        weights, adapters = _layers(self.files)
        with loading.loader_warnings(self.label, notify_once):
            model = loading.read_weights(
                weights, self.label, self.auto_class, dtype, device, self.trust_remote_code
            )
            for files in adapters:
                model = Adapter(files, self.label).put_on(model)
        return model


def _layers(files: ModelFiles) -> tuple[ModelFiles, list[ModelFiles]]:
    """The base model, and the adapters in the order in which they go on."""
    adapters: list[ModelFiles] = []
    while files.base:
        adapters, files = [files, *adapters], files.base
    return files, adapters


def _require_causal(label: str, config: Any) -> None:
    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder-decoder model"
    elif any(name.endswith("ForMaskedLM") for name in config.architectures or ()):
        kind = "a masked language model"
    else:
        return
    raise TailwhError(f"{label} is {kind}. Use a causal one, which predicts the next token.")


def _cached_numbers(config: Any) -> int:
    """0 for a model without attention. Sliding windows need less than this."""
    heads = getattr(config, "num_attention_heads", None)
    if not isinstance(heads, int) or not heads:
        return 0
    size = getattr(config, "head_dim", None) or getattr(config, "hidden_size", 0) // heads
    kept = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * getattr(config, "num_hidden_layers", 0) * np.max(kept) * np.max(size))


def _shape(model: Any) -> dict[str, Any]:
    text, head = model.config.get_text_config(), model.get_output_embeddings()
    sizes = (getattr(module, "in_features", None) for module in (head.modules() if head else ()))
    return {
        "vocab_size": text.vocab_size,
        "hidden_size": next(filter(None, sizes), getattr(text, "hidden_size", 0)),
        "cached_numbers": _cached_numbers(text),
        "context_limit": positions.context_limit(text),
        "stated_limit": positions.stated_limit(text),
        "switches": positions.switches(text),
    }


def _rehearse(files: ModelFiles, label: str, trusted: bool) -> tuple[str, Any, dict[str, Any]]:
    """Builds the model without weights, so that a misfit shows before any run is looked for."""
    weights, adapters = _layers(files)
    config = loading.read_config(weights, trusted)
    _require_causal(label, config)

    def build(auto_class: str) -> tuple[str, Any, dict[str, Any]]:
        shell = model = loading.empty_model(auto_class, copy.deepcopy(config), trusted)
        if weights.gguf:
            loading.require_whole_gguf(weights, label, shell)
        parameters, marks = shell.num_parameters(), dict[str, str]()
        for adapter in (Adapter(layer, label) for layer in adapters):
            model = adapter.try_on(model)
            marks |= {"corrected_adapter": adapter.correction} if adapter.correction else {}
        if reason := why_alone(shell):
            marks["corrected_batches"] = f"its windows shared batches, although {reason}"
        return auto_class, shell, {"parameters": parameters, "marks": marks}

    *first, last = loading.auto_classes(config, label)
    for auto_class in first:  # an adapter fits only the class that it was trained on
        with suppress(Exception):
            return build(auto_class)
    return build(last)


def from_name(
    name: str, dtype: str | None, device: str, trust_remote_code: bool, notify: Notify = _ignore
) -> Checkpoint:
    files = find_model(name)
    warned: list[str] = []
    with loading.loader_warnings(name, warned.append), full_precision():
        auto_class, shell, found = _rehearse(files, name, trust_remote_code)
        tokenizer = loading.read_tokenizer(files, name, trust_remote_code)
    for message in warned:
        notify(message)
    (dtype,) = devices.choose_dtypes(devices.gpus(device), [(found["parameters"], dtype)])
    return Checkpoint(
        name,
        files.version,
        tokenizer,
        dtype,
        **_shape(shell),
        **found,
        files=files,
        auto_class=auto_class,
        trust_remote_code=trust_remote_code,
        warned=warned,
    )


def from_memory(model: Any, tokenizer: Any, dtype: str | None) -> Checkpoint:
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config") or tokenizer is None:
        raise TailwhError("Pass a model's name, or a transformers model with tokenizer=.")
    loaded: Any = model
    label = loaded.config.name_or_path or loaded.config.model_type
    _require_causal(label, loaded.config)
    dtype = dtype or str(loaded.dtype).removeprefix("torch.")
    version = in_memory.weights_version(model, label)
    with full_precision(), hub_kernels.set_aside(model):
        edits = find_edits(model)
    return Checkpoint(
        f"{label.rstrip('/')}-edited-{edits.id[:6]}" if edits.found else label,
        version,
        tokenizer,
        dtype,
        **_shape(model),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        in_memory=model,
        edits=edits,
        marks=in_memory.rounded_positions(model),
    )
