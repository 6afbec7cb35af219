"""What an engine writes for one token: a value, and perhaps its id or its spelling."""

import re
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.corpus.ids import spelt_id
from tailwh.ingest.jobs.imports.lexicon import Lexicon
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError

Mask = NDArray[np.bool_]
Values = NDArray[np.float32]

_ROUNDING = 1e-6
_PLACEHOLDER = -9999  # what OpenAI-style servers write for a value that they do not have
_LOWEST = float(np.finfo(np.float32).min) * (1 + 1e-6)
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


def _is_triple(entry: Any) -> bool:
    """SGLang writes a value, an id and a text or null. TRL's lists hold only values."""
    if not isinstance(entry, list) or len(entry) not in (2, 3):
        return False
    return type(entry[1]) is int and entry[1] >= 0


def own_id(entry: Any) -> Any:
    """Gives the id that the entry states, or None."""
    if isinstance(entry, dict):
        # vLLM maps the ids of the token and its rivals to entries.
        if "logprob" not in entry and "prob" not in entry:
            only = str(next(iter(entry))) if len(entry) == 1 else ""
            return int(only) if only.isdecimal() and len(only) < 19 else None
        found = entry.get("id", entry.get("token_id"))
        if found is None and isinstance(token := entry.get("token"), str):
            found = spelt_id(token)
        return None if isinstance(found, str) else found
    return entry[1] if _is_triple(entry) else None


def _spelling(entry: Any) -> bytes | None:
    if not isinstance(entry, dict):
        return None
    if given := entry.get("bytes"):
        try:
            return bytes(iter(given))
        except (TypeError, ValueError):
            return None
    if not isinstance(token := entry.get("token"), str):
        return None
    spelling = token.encode(errors="replace")
    if token.startswith(("bytes:", "\\x")):  # OpenAI's ways to write part of a character
        return _ESCAPE.sub(lambda m: bytes([int(m[1], 16)]), spelling.removeprefix(b"bytes:"))
    return spelling


def ids_of(entries: list[Any], lexicon: Lexicon, where: str) -> list[Any]:
    """Takes the ids from the entries, for a record that has no list of ids."""
    ids = list(map(own_id, entries))
    for index in (index for index, found in enumerate(ids) if found is None):
        if (spelling := _spelling(entries[index])) is None:
            raise TailwhError(
                f"{where} has log-probabilities, but no ids for them. Name those with --ids-field."
            )
        ids[index] = lexicon.id_of(spelling, f"{where}, token {index}")
    return ids


def _value(entry: Any, token_id: int, rivals: Any) -> Any:
    """`rivals` are the ids that a list of several values belongs to. Raises LookupError."""
    if isinstance(entry, dict) and "prob" in entry and "logprob" not in entry:
        raise LookupError(
            "has a 'prob' and no 'logprob'. llama-server writes that with post_sampling_probs, "
            "whose values are the sampler's and not the model's. Ask again with that option off."
        )
    stated = own_id(entry)
    if stated is not None and stated != token_id:
        raise LookupError(
            f"is for the id {stated!r:.20}, but the list of ids has {token_id} there. "
            "The two do not belong together."
        )
    if isinstance(entry, dict) and "logprob" not in entry:
        entry = entry.get(str(token_id), entry.get(token_id))
        if entry is None:
            raise LookupError(f"has no logprob for the id {token_id}.")
    if isinstance(entry, dict):
        return entry.get("logprob")
    if isinstance(entry, list) and isinstance(rivals, list):
        if token_id not in rivals[: len(entry)]:
            raise LookupError(f"has no value for the id {token_id}.")
        return entry[rivals.index(token_id)]
    if isinstance(entry, list) and (len(entry) == 1 or stated is not None):
        return entry[0]
    return entry.item() if getattr(entry, "size", 0) == 1 else entry


def _is_logprob(value: Any) -> bool:
    if type(value) is not float and (not isinstance(value, Real) or isinstance(value, bool)):
        return False
    number: Any = value
    return bool(_LOWEST <= number <= _ROUNDING and number != _PLACEHOLDER) or number == -np.inf


def values_of(
    entries: list[Any], ids: Ints, wanted: Mask, rivals: list[Any], where: str, field: str
) -> Values:
    """Gives the entries' values, with NaN wherever none is wanted, whatever stands there."""
    values, places = np.full(len(ids), np.nan, np.float32), np.flatnonzero(wanted).tolist()
    found, listed = [], ids.tolist()
    for index in places:
        value = entries[index]
        if type(value) is not float:
            own = rivals[index] if index < len(rivals) else None
            try:
                value = _value(value, listed[index], own)
            except LookupError as fault:
                raise TailwhError(f"{where}: entry {index} of {field!r} {fault}") from None
        if not _is_logprob(value):
            raise TailwhError(
                f"{where}: {field!r} holds {value!r:.40} at index {index}. A log-probability is "
                "a number up to 0 that fits a float, and no placeholder."
            )
        found.append(value)
    values[places] = np.array(found, np.float32).clip(max=0)
    return values
