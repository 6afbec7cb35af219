"""The one identity of a model. It follows from a run's manifest, so old runs have it too."""

from collections.abc import Mapping
from typing import Any

from tailwh.warehouse.storage.store import digest

_OF_THE_MODEL = ("edits_id", "rope_frequencies")  # a run's other variations are about its text


def model_id(revision: str | None, dtype: str | None, variations: Mapping[str, Any] | None) -> str:
    edits = {key: value for key, value in (variations or {}).items() if key in _OF_THE_MODEL}
    return digest([revision, dtype, edits])[:16]
