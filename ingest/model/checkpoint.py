"""A model as the planner sees it: identity, tokenizer and limits, with weights loaded on demand."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
import xxhash

from tailwh.ingest.model.devices import choose_dtype, device_map
from tailwh.ingest.model.files import ModelFiles, find_model, loading_errors
from tailwh.warehouse.errors import TailwhError

_LIMIT_NAMES = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")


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


@dataclass
class Checkpoint:
    label: str
    version: str
    tokenizer: Any
    vocab_size: int
    context_limit: int | None
    hidden_size: int  # of the head's input
    parameters: int
    dtype: str
    files: ModelFiles | None = None
    in_memory: Any = None
    trust_remote_code: bool = False

    @property
    def stem(self) -> str:
        return Path(self.label).name.lower() or "model"

    def load(self, device: str) -> Any:
        dtype = getattr(torch, self.dtype)
        if self.files is None:
            model = self.in_memory
            if model.dtype == dtype and model.device == torch.empty(0, device=device).device:
                return model
            return copy.deepcopy(model).to(device=device, dtype=dtype)
        with loading_errors(self.label):
            return self._load_files(self.files, device, dtype)

    def _load_files(self, files: ModelFiles, device: str, dtype: torch.dtype) -> Any:
        if files.base:
            import peft

            base = self._load_files(files.base, device, dtype)
            return peft.PeftModel.from_pretrained(base, files.source, revision=files.commit)
        config = _read_config(files, self.trust_remote_code)
        # Fused attention would drop Gemma 2's cap on attention scores without a word.
        capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            files.source,
            revision=files.commit,
            dtype=dtype,
            device_map=device_map(device, self.parameters * dtype.itemsize),
            attn_implementation="eager" if capped else None,
            trust_remote_code=self.trust_remote_code,
            output_loading_info=True,
        )
        model, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise TailwhError(
                f"{self.label} lacks weights such as {missing[0]}, which would be random. "
                "Use a checkpoint of a causal language model, head included."
            )
        return model


def _read_config(files: ModelFiles, trust_remote_code: bool) -> Any:
    return transformers.AutoConfig.from_pretrained(
        files.source, revision=files.commit, trust_remote_code=trust_remote_code
    )


def _require_causal(label: str, config: Any) -> None:
    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder-decoder model"
    elif any(name.endswith("ForMaskedLM") for name in config.architectures or ()):
        kind = "a masked language model"
    else:
        return
    raise TailwhError(f"{label} is {kind}. Use a causal one, which predicts the next token.")


def _limits(config: Any) -> tuple[int, int | None]:
    text = config.get_text_config()
    limits = (getattr(text, name, None) for name in _LIMIT_NAMES)
    return text.vocab_size, next((n for n in limits if isinstance(n, int) and n > 0), None)


def _hidden_size(model: Any) -> int:
    size = getattr(model.get_output_embeddings(), "in_features", None)
    return int(size or getattr(model.config.get_text_config(), "hidden_size", 0))


def _read_tokenizer(files: ModelFiles, label: str, trust_remote_code: bool) -> Any:
    try:
        with loading_errors(label):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                files.source, revision=files.commit, trust_remote_code=trust_remote_code
            )
        if not tokenizer("a", add_special_tokens=False)["input_ids"]:
            raise TailwhError(f"{label} has no usable tokenizer. Save its tokenizer beside it.")
        return tokenizer
    except TailwhError:
        if files.base is None:
            raise
        return _read_tokenizer(files.base, label, trust_remote_code)


def from_name(name: str, dtype: str | None, device: str, trust_remote_code: bool) -> Checkpoint:
    files = weights = find_model(name)
    while weights.base:
        weights = weights.base
    with loading_errors(name):
        config = _read_config(weights, trust_remote_code)
        _require_causal(name, config)
        with torch.device("meta"):
            shell = transformers.AutoModelForCausalLM.from_config(
                config, trust_remote_code=trust_remote_code
            )
    parameters = shell.num_parameters()
    return Checkpoint(
        name,
        files.version,
        _read_tokenizer(files, name, trust_remote_code),
        *_limits(config),
        _hidden_size(shell),
        parameters,
        dtype or choose_dtype(device, parameters),
        files=files,
        trust_remote_code=trust_remote_code,
    )


def from_memory(model: Any, tokenizer: Any, dtype: str | None) -> Checkpoint:
    if not isinstance(model, torch.nn.Module) or tokenizer is None:
        raise TailwhError("Pass a model's name, or a transformers model with tokenizer=.")
    loaded: Any = model
    label = loaded.config.name_or_path or loaded.config.model_type
    _require_causal(label, loaded.config)
    hasher = xxhash.xxh3_128(loaded.config.to_json_string().encode())
    # Which adapters act, and how strongly, is in neither the weights nor the config.
    for module in model.modules():
        switches = [
            vars(module).get(k) for k in ("_active_adapter", "_disable_adapters", "scaling")
        ]
        hasher.update(repr(switches).encode())
    for name, tensor in model.state_dict().items():
        hasher.update(name.encode())
        with suppress(AttributeError):  # extra state need not be a tensor
            hasher.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return Checkpoint(
        label,
        hasher.hexdigest(),
        tokenizer,
        *_limits(loaded.config),
        _hidden_size(loaded),
        sum(parameter.numel() for parameter in model.parameters()),
        dtype or str(loaded.dtype).removeprefix("torch."),
        in_memory=model,
    )
