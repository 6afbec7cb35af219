"""The one identity of a model. It follows from a run's manifest, so old runs have it too."""

from collections.abc import Mapping
from typing import Any

from tailwh.warehouse.hashing import digest

GGUF_MARK = "gguf-"  # begins the id of a tokenizer that llama.cpp runs

# The other variations are about the text.
_OF_THE_MODEL = {"edits_id", "behaviour", "rope_frequencies"}
_OF_THE_MODEL |= {"engine", "engine_options", "engine_build"}


def model_id(revision: str | None, dtype: str | None, variations: Mapping[str, Any] | None) -> str:
    edits = {key: value for key, value in (variations or {}).items() if key in _OF_THE_MODEL}
    return digest([revision, dtype, edits])[:16]


def model_of(run: Mapping[str, Any]) -> str:
    """Gives the model's id from a run's manifest."""
    return model_id(run.get("model_revision"), run.get("dtype"), run.get("variations"))


def weights_of(run: Mapping[str, Any]) -> str | None:
    """Gives an id that is equal for a model in any dtype or engine, if it has the same edits."""
    revision, edits = run.get("model_revision"), (run.get("variations") or {}).get("edits_id")
    return f"{revision}-{edits}" if revision and edits else revision
