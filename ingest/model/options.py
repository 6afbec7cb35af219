"""How models are loaded."""

from dataclasses import dataclass
from typing import Annotated, Any

from tailwh.ingest.options import Option, Options, one_of

DTYPE = one_of("dtype", "float32", "bfloat16", "float16")


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """The options that every command with a model takes."""

    tokenizer: Any = None
    dtype: Annotated[
        str | None,
        Option("Models", "TYPE", "float32 (default, if it fits), bfloat16 or float16.", DTYPE),
    ] = None
    oracle_dtype: Annotated[
        str | None, Option("Models", "TYPE", "The same, for the oracle.", DTYPE)
    ] = None
    trust_remote_code: Annotated[
        bool, Option("Models", None, "Run code that comes with a model.")
    ] = False
    device: Annotated[str | None, Option("Hardware", "D", "Default: cuda, else mps, else cpu.")] = (
        None
    )
