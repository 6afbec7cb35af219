"""A model for transformers, from its files or from memory. Its weights are loaded on demand."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import transformers

from tailwh.ingest.model.devices import Placement
from tailwh.ingest.model.engine import Engine, Model
from tailwh.ingest.model.files import ModelFiles, find_tokenizer, loading_errors
from tailwh.ingest.model.hf import hub_kernels, in_memory, loading, positions
from tailwh.ingest.model.hf.adapters import Adapter
from tailwh.ingest.model.hf.edits import Edits, find_edits
from tailwh.ingest.model.hf.engine import TransformersEngine
from tailwh.ingest.model.precision import full_precision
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


@dataclass(kw_only=True)
class Checkpoint(Model):
    """It has either `files`, or the model itself in memory."""

    has_states = takes_dtype = True

    files: ModelFiles | None = None
    auto_class: str = ""
    trust_remote_code: bool = False
    in_memory: Any = None
    edits: Edits = field(default_factory=Edits)

    def end_ids(self) -> list[int]:
        config = getattr(self.in_memory, "generation_config", None)
        if self.files:
            files = _layers(self.files)[0]
            try:
                config = transformers.GenerationConfig.from_pretrained(
                    files.location, revision=files.commit
                )
            except OSError:  # many models have none
                stated = loading.read_config(files, self.trust_remote_code)
                config = transformers.GenerationConfig.from_model_config(stated)
        ids = getattr(config, "eos_token_id", None)
        return [] if ids is None else list(np.ravel(ids).tolist())

    def load(self, placement: Placement, context: int, stack: ExitStack, notify: Notify) -> Engine:
        stack.enter_context(quiet_libraries())
        model = self.read_weights(placement, notify)
        with torch.inference_mode():
            return TransformersEngine(model, self.label, context, stack, notify, self.edits)

    def read_weights(self, placement: Placement, notify: Notify) -> Any:
        dtype, label = getattr(torch, self.dtype), self.label
        if self.files is None:
            return in_memory.converted(self.in_memory, label, self.edits, placement.device, dtype)
        weights, adapters = _layers(self.files)
        with loading.loader_warnings(label, notify):
            model = loading.read_weights(
                weights, label, self.auto_class, dtype, placement, self.trust_remote_code
            )
            for files in adapters:
                model = Adapter(files, label).put_on(model)
        return model


def _layers(files: ModelFiles) -> tuple[ModelFiles, list[ModelFiles]]:
    """Gives the base model, and the adapters in the order in which they go on."""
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
    """Counts the numbers that a token adds to the cache: 0 for a model without attention.

    Sliding windows need less than this.
    """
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
    }


def _rehearse(files: ModelFiles, label: str, trusted: bool) -> tuple[str, Any, int]:
    """Builds the model without weights, so that a misfit shows before any run is looked for."""
    weights, adapters = _layers(files)
    config = loading.read_config(weights, trusted)
    _require_causal(label, config)

    def build(auto_class: str) -> tuple[str, Any, int]:
        shell = model = loading.empty_model(auto_class, copy.deepcopy(config), trusted)
        if weights.gguf:
            loading.require_whole_gguf(weights, label, shell)
        parameters = shell.num_parameters()
        for layer in adapters:
            model = Adapter(layer, label).try_on(model)
        return auto_class, shell, parameters

    *first, last = loading.auto_classes(config, label)
    for auto_class in first:  # an adapter fits only the class that it was trained on
        with suppress(Exception):
            return build(auto_class)
    return build(last)


def from_files(
    name: str,
    files: ModelFiles,
    dtype: str | None,
    tokenizer: Any,
    trust_remote_code: bool,
    notify: Notify,
) -> Checkpoint:
    """Without a `tokenizer` it takes its own."""
    with quiet_libraries(), loading.loader_warnings(name, notify), full_precision():
        auto_class, shell, parameters = _rehearse(files, name, trust_remote_code)
        tokenizer = tokenizer or loading.read_tokenizer(files, name, trust_remote_code)
    variations = {}
    if method := loading.dequantised_from(shell.config):
        variations["dequantised_from"] = method
        notify(
            f"{name} is stored in {method.upper()}. Its weights are widened as they load, and "
            "its activations are not rounded as a server's kernels may round them."
        )
    return Checkpoint(
        label=name,
        version=files.version,
        tokenizer=tokenizer,
        dtype=dtype or "float32",
        parameters=parameters,
        variations=variations,
        source=files.source,
        file_bytes=files.gguf_bytes,
        **_shape(shell),
        files=files,
        auto_class=auto_class,
        trust_remote_code=trust_remote_code,
    )


def tokenizer_of(name: str, trust_remote_code: bool) -> Any:
    files = find_tokenizer(name)
    with quiet_libraries(), loading_errors(name):
        return loading.read_tokenizer(files, name, trust_remote_code)


def from_memory(model: Any, tokenizer: Any, dtype: str | None) -> Checkpoint:
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config") or tokenizer is None:
        raise TailwhError("Pass a model's name, or a transformers model with tokenizer=.")
    loaded: Any = model
    label = loaded.config.name_or_path or loaded.config.model_type
    _require_causal(label, loaded.config)
    version = in_memory.weights_version(model, label)
    with quiet_libraries(), full_precision(), hub_kernels.set_aside(model):
        edits = find_edits(model)
    variations: dict[str, Any] = dict(in_memory.rounded_positions(model))
    if edits.found:
        variations |= {"edits": list(edits.found[:_LISTED_EDITS]), "edits_id": edits.id}
    return Checkpoint(
        label=f"{label.rstrip('/')}-edited-{edits.id[:6]}" if edits.found else label,
        version=version,
        tokenizer=tokenizer,
        dtype=dtype or str(loaded.dtype).removeprefix("torch."),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        variations=variations,
        loaded_on=str(loaded.device),
        **_shape(model),
        in_memory=model,
        edits=edits,
    )
