"""The log-probabilities that another engine gave for a record's ids."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from tailwh.ingest.corpus.fields import Fields
from tailwh.ingest.types import Document
from tailwh.warehouse.errors import TailwhError

_ROUNDING = 1e-6
_PLACEHOLDER = -9999  # what OpenAI-style servers write for a value that they do not have


def _value(item: Any, token_id: int) -> Any:
    """vLLM maps ids to entries. An OpenAI-style entry has a logprob, and SGLang's starts so."""
    if isinstance(item, Mapping):
        item = item.get(str(token_id), item.get(token_id, item))
    if isinstance(item, Mapping):
        return item.get("logprob")
    if isinstance(item, list | tuple) and len(item) == 3 and item[1] == token_id:
        return item[0]
    return item.item() if getattr(item, "ndim", None) == 0 else item


def with_logprobs(document: Document, fields: Fields, field: str) -> Document:
    items, where = fields.take_list(field, "--logprobs-field", "numbers"), fields.where
    ids = [] if document.ids is None else document.ids.tolist()
    if len(items) != len(ids):
        raise TailwhError(f"{where} has {len(ids):,} ids, but {len(items):,} values in {field!r}.")
    values = list(map(_value, items, ids))
    if values and (document.prompt_ids is None or not len(document.prompt_ids)):
        values[0] = 0  # nothing predicts it, and it gets no row
    for index, value in enumerate(values):
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not is_number or not float(value) <= _ROUNDING or value == _PLACEHOLDER:
            raise TailwhError(
                f"{where}: {field!r} holds {value!r:.40} at index {index}. A log-probability is "
                "a number up to 0, and no placeholder."
            )
    return document._replace(logprobs=np.array(values, np.float32).clip(max=0), meta=fields.meta())
