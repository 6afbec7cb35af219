"""The fields of one record: those that the model reads are taken, and the rest are its meta."""

import base64
import datetime
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

from tailwh.ingest.corpus import paths, records
from tailwh.ingest.corpus.arrow import ArrowRow
from tailwh.ingest.corpus.json_values import parse_json
from tailwh.warehouse.errors import Notices, TailwhError

_ENCODER = json.JSONEncoder(ensure_ascii=False)
_FEWEST_RECORDS = 10  # a shorter list is more likely a part of one record


def same_field(name: Any, wanted: str) -> bool:
    return str(name).strip().casefold() == wanted.strip().casefold()


def no_such_field(
    where: str, wanted: str, found: Iterable[Any], flag: str, advice: str = ""
) -> TailwhError:
    names = ", ".join(repr(str(name)[:40]) for name in list(found)[:20]) or "none"
    return TailwhError(
        f"{where} has no field {wanted!r}. Fields found: {names}. Choose one with {flag}.{advice}"
    )


def is_array(value: Any) -> bool:
    """Says whether it is an array of numpy, torch or pandas, without importing them."""
    return bool(getattr(value, "ndim", 0)) and hasattr(value, "tolist")


def is_null(value: Any) -> bool:
    """pandas has NaN and NA where a file has null."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def jsonable(value: Any, where: str, limit: int = records.MAX_DEPTH, depth: int = 0) -> Any:
    if isinstance(value, str):  # JSON text can hold half a surrogate pair; UTF-8 cannot
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if depth > limit:
        raise records.too_deep(where, limit)
    # Loops, because a comprehension would take a second stack frame at each level.
    if isinstance(value, Mapping):
        mapping = {}
        for key, item in value.items():
            mapping[jsonable(str(key), where)] = jsonable(item, where, limit, depth + 1)
        return mapping
    if isinstance(value, list | tuple) or is_array(value):
        items = []
        for item in value if isinstance(value, list | tuple) else value.tolist():
            items.append(jsonable(item, where, limit, depth + 1))
        return items
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return int(value) if isinstance(value, Integral) else jsonable(str(value), where)


def to_json(plain: Any, where: str) -> str:
    try:
        return _ENCODER.encode(plain)
    except ValueError:
        raise records.too_many_digits(where) from None


def checked_text(text: str, where: str, field: str) -> str:
    if len(text) > records.MAX_CHARACTERS:
        raise records.too_long(where)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise TailwhError(
            f"{where}: {field!r} holds half a surrogate pair, {text[error.start]!r}, "
            "which is not text. Repair that record."
        ) from None
    return text


def joined(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


class Fields:
    """One record, from which fields are taken by name."""

    def __init__(self, where: str, record: Any, scored: str, notices: Notices) -> None:
        """A record that is only a string, a list or an array stands for the field `scored`."""
        self.where, self.notices, self._record = where, notices, record
        if isinstance(record, Mapping):
            self.rest = dict(record)
        elif isinstance(record, str | list | tuple) or is_array(record):
            self.rest = {scored: record}
        else:
            raise TailwhError(f"{where} is a {type(record).__name__}, not a record or a string.")

    def matches(self, wanted: str) -> list[Any]:
        return [wanted] if wanted in self.rest else [n for n in self.rest if same_field(n, wanted)]

    def _path(self, wanted: str) -> tuple[Any, list[str]] | None:
        """A field of that very name comes before a dotted path."""
        if len(names := self.matches(wanted)) == 1:
            return names[0], []
        root, *steps = wanted.split(".")
        if steps and len(names := self.matches(root)) == 1:
            with suppress(LookupError):
                paths.follow(self.rest[names[0]], steps)
                return names[0], steps
        return None

    def has(self, wanted: str) -> bool:
        return self._path(wanted) is not None

    def require(self, wanted: str, flag: str) -> tuple[Any, list[str]]:
        if path := self._path(wanted):
            return path
        raise no_such_field(self.where, wanted, self.rest, flag, self._advice_on_lists())

    def _advice_on_lists(self) -> str:
        """Many JSON files are one object, with the real records in a list inside it."""
        sizes = {name: len(value) for name, value in self.rest.items() if isinstance(value, list)}
        longest = max(sizes, key=sizes.__getitem__, default=None)
        if sizes.get(longest, 0) < _FEWEST_RECORDS:
            return ""
        return (
            f"\nIf this is JSON whose records are in {longest!r}, name that with --records-field."
        )

    def peek(self, wanted: str, flag: str = "another option") -> Any:
        """Gives a field's value, which also stays in the metadata."""
        name, steps = self.require(wanted, flag)
        if isinstance(self._record, ArrowRow):
            with suppress(LookupError):  # a null that the path names
                return paths.follow(self._record.as_written(name, self.where), steps)
        return paths.follow(self.rest[name], steps)

    def take(self, wanted: str, flag: str) -> Any:
        value, (name, steps) = self.peek(wanted, flag), self.require(wanted, flag)
        if steps:
            self.rest[name] = paths.without(self.rest[name], steps)
        else:
            del self.rest[name]
        return value

    def each(self, wanted: str) -> Iterator["Fields"]:
        """For the path tokens.*, gives a record for each item, in which it is called tokens.*."""
        items = self.peek(wanted) or []
        del self.rest[self.require(wanted, "another option")[0]]
        for number, item in enumerate(items):
            own = {wanted: item}
            if isinstance(item, Mapping):
                own = {f"{wanted}.{key}": value for key, value in item.items()}
            yield Fields(f"{self.where}, item {number}", self.rest | own, wanted, self.notices)

    def take_text(self, wanted: str, flag: str) -> str:
        return self.as_text(self.take(wanted, flag), wanted, flag)

    def as_text(self, value: Any, wanted: str, flag: str) -> str:
        if "*" in wanted and isinstance(value, list):
            return joined(self.as_text(item, wanted, flag) for item in value)
        if isinstance(value, str):
            return checked_text(value, self.where, wanted)
        if not is_null(value):
            raise TailwhError(
                f"{self.where}: {wanted!r} holds a {type(value).__name__}, not text. Choose "
                f"another field with {flag}, or use --messages-field or --ids-field for a list."
            )
        self.notices.once("null", f"{self.where}: {wanted!r} is null. Nulls count as empty text.")
        return ""

    def take_prompt(self, names: list[str]) -> str | None:
        """Several fields cannot be had back once they are joined, so they stay in the metadata."""
        read = self.take if len(names) == 1 else self.peek
        parts = [self.as_text(read(n, "--prompt-field"), n, "--prompt-field") for n in names]
        return joined(parts) if names else None

    def take_list(self, wanted: str, flag: str, of: str) -> list[Any]:
        """Takes a list, an array, or the JSON of one, as a table's cell has it. A null is empty."""
        return self.as_list(self.take(wanted, flag), wanted, of)

    def as_list(self, value: Any, wanted: str, of: str) -> list[Any]:
        if isinstance(value, str):
            value = parse_json(value, f"{self.where}: {wanted!r}") if value.strip() else None
        if is_null(value):
            return []
        if is_array(value):  # a tokenizer returns one text as a batch of one
            value = value[0] if value.ndim == 2 and len(value) == 1 else value
            value = value.tolist()
        if not isinstance(value, list | tuple):
            raise TailwhError(
                f"{self.where}: {wanted!r} holds a {type(value).__name__}, not a list of {of}."
            )
        return list(value)

    def identity(self) -> Any:
        """Gives the record as it was read, whatever has been taken or added since."""
        return jsonable(self._record, self.where)

    def meta(self) -> str:
        return to_json(jsonable(self.rest, self.where), self.where) if self.rest else "{}"
