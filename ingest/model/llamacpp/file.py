"""A GGUF file as a model, before llama.cpp runs it."""

import ctypes
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import transformers

from tailwh.ingest.model.devices import Placement
from tailwh.ingest.model.engine import Engine, Model
from tailwh.ingest.model.files import ModelFiles, loading_errors
from tailwh.ingest.model.llamacpp.settings import Settings
from tailwh.warehouse.errors import Notify, TailwhError

# From 32 tokens on, builds with BLAS or a GPU take other kernels than those that generate.
_MICRO_BATCH, _PLAIN_MICRO_BATCH = 16, 128


@dataclass(kw_only=True)
class GgufFile(Model):
    """Its dtype is the file's type, such as q4_k_m."""

    engine = "llama.cpp"
    can_generate = False

    path: str
    settings: Settings

    @property
    def stem(self) -> str:
        k, v = self.settings.cache_type_k, self.settings.cache_type_v
        return self.name + (f"-k-{k}" if k != "f16" else "") + (f"-v-{v}" if v != "f16" else "")

    @property
    def weight_bytes(self) -> int:
        return self.file_bytes or 0

    def load(self, placement: Placement, context: int, stack: ExitStack, notify: Notify) -> Engine:
        from tailwh.ingest.model.llamacpp.engine import LlamaEngine

        return LlamaEngine(self.path, self.label, self.dtype, self.settings, stack)


def _shape(path: str, label: str) -> dict[str, Any]:
    import gguf
    import llama_cpp as llama

    from tailwh.ingest.model.llamacpp.engine import load_weights

    with ExitStack() as stack:
        model = load_weights(path, label, stack, n_gpu_layers=0, use_extra_bufts=False)
        causal = ctypes.create_string_buffer(64)
        llama.llama_model_meta_val_str(model, b"general.architecture", causal, len(causal))
        llama.llama_model_meta_val_str(
            model, causal.value + b".attention.causal", causal, len(causal)
        )
        if llama.llama_model_has_encoder(model) or causal.value == b"false":
            raise TailwhError(f"{label} is no causal language model.")
        kinds = {kind.value: kind.name.partition("_")[2].lower() for kind in gguf.LlamaFileType}
        limit = llama.llama_model_n_ctx_train(model)
        return {
            "vocab_size": llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model)),
            "parameters": llama.llama_model_n_params(model),
            "dtype": kinds.get(llama.llama_model_ftype(model) % 1024, "gguf"),  # 1024: guessed
            "context_limit": limit,
            "stated_limit": limit,
        }


def from_file(
    name: str, files: ModelFiles, settings: Settings, tokenizer: Any, device: str | None
) -> GgufFile:
    if not find_spec("llama_cpp"):
        raise TailwhError(
            f"{name} runs in llama.cpp, which needs the 'llama' extra: pip install '.[llama]'\n"
            "Or score a dequantised copy, whose numbers differ, with --engine transformers."
        )
    from tailwh.ingest.model.llamacpp.engine import backends, build, has_gpu

    path = str(files.path_of(files.gguf or ""))
    shape = _shape(path, name)
    usual = _PLAIN_MICRO_BATCH if backends() == ["CPU"] else _MICRO_BATCH
    settings = replace(settings, ubatch_size=settings.ubatch_size or usual)
    if device == "cpu" and has_gpu():
        settings = replace(settings, n_gpu_layers=0)
    if tokenizer is None:
        with loading_errors(f"the tokenizer in {name}, so give one with --tokenizer"):
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(
                files.location, **files.options
            )
    if len(tokenizer) > shape["vocab_size"]:
        raise TailwhError(
            f"The tokenizer has {len(tokenizer):,} tokens, but {name} only {shape['vocab_size']:,}."
        )
    identity = {"engine": GgufFile.engine, "engine_options": settings.identity()}
    return GgufFile(
        label=name,
        version=files.version,
        tokenizer=tokenizer,
        source=files.source,
        variations=identity | {"engine_build": build()},
        file_bytes=files.gguf_bytes,
        path=path,
        settings=settings,
        **shape,
    )
