"""How models are loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from tailwh.ingest.model.llamacpp.settings import Settings
from tailwh.ingest.options import Option, Options, key_values, one_of

DTYPE = one_of("dtype", "float32", "bfloat16", "float16")
_ENGINES = one_of("engine", "transformers", "llama.cpp")
_ENGINE = "What runs a GGUF file: llama.cpp (default) or transformers."
_OPTION = "A setting for llama.cpp, such as cache-type-k=q4_0 or n-gpu-layers=20. Repeatable."
_DEVICE = "cpu, cuda, cuda:N or mps. By default, a GPU if there is one."
_TOKENIZER = "Use this model's tokenizer, for a checkpoint that has none or for a GGUF file."


def _settings(given: Any) -> Settings:
    if not isinstance(given, Mapping):
        given = key_values([given] if isinstance(given, str) else given or [], "--engine-option")
    return Settings.of(given)


def _check_settings(_: str, given: Any) -> None:
    _settings(given)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """The options that every command with a model takes."""

    tokenizer: Annotated[Any, Option("Models", "M", _TOKENIZER, typed_as=str)] = None
    engine: Annotated[str | None, Option("Models", "E", _ENGINE, _ENGINES)] = None
    engine_option: Annotated[
        Mapping[str, Any] | str | Sequence[str] | None,
        Option("Models", "KEY=VALUE", _OPTION, _check_settings, list[str]),
    ] = None
    dtype: Annotated[
        str | None,
        Option("Models", "TYPE", "float32 (default, if it fits), bfloat16 or float16.", DTYPE),
    ] = None
    oracle_dtype: Annotated[
        str | None, Option("Models", "TYPE", "The oracle's precision, as for --dtype.", DTYPE)
    ] = None
    trust_remote_code: Annotated[
        bool, Option("Models", None, "Run code that comes with a model.")
    ] = False
    device: Annotated[str | None, Option("Hardware", "D", _DEVICE)] = None

    @property
    def engine_settings(self) -> Settings:
        return _settings(self.engine_option)
