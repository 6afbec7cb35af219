"""A record as its replies: the choices of a response, or the rows of a trainer's batch."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tailwh.ingest.corpus.fields import Fields, is_array, is_null
from tailwh.ingest.jobs.imports.names import Names
from tailwh.warehouse.errors import TailwhError

_SCALARS = (str, bytes, int, float, type(None))
_CHOSEN = re.compile(r"(.*\b(?:choices|outputs))\.-?\d+\..*")
FAILED = "failed requests"
UNNAMED = "choices that the field options do not name"


def plain(value: Any) -> Any:
    """Turns an engine's objects, such as vLLM's RequestOutput and Logprob, into their JSON."""
    if isinstance(value, _SCALARS) or hasattr(value, "tolist"):
        return value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [plain(item) for item in value]
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    is_output = any(hasattr(value, name) for name in ("logprob", "logprobs", "outputs", "choices"))
    return plain(vars(value)) if is_output and hasattr(value, "__dict__") else value


def first_of(fields: Fields, names: Iterable[str]) -> str | None:
    """Gives the first of these fields that is there and not null."""
    keys = {str(key).strip().casefold() for key in fields.rest}
    for name in names:
        wanted = name.strip().casefold()
        may_have = wanted in keys or wanted.partition(".")[0] in keys  # far quicker than `has`
        if may_have and fields.has(name) and not is_null(fields.peek(name)):
            return name
    return None


def value_of(fields: Fields, *names: str) -> Any:
    name = first_of(fields, names)
    return fields.peek(name) if name else None


def _like(fields: Fields, record: Mapping[str, Any], place: str = "") -> Fields:
    return Fields(fields.where + place, record, "", fields.notices)


def _has_failed(fields: Fields) -> bool:
    status = value_of(fields, "response.status_code")
    is_error = value_of(fields, "error", "response.body.error")
    return bool(is_error) or fields.rest.get("object") == "error" or status not in (None, 200)


def _opened(fields: Fields) -> Fields:
    """A line of a batch file wraps the response. The request may have been saved beside it."""
    record = dict(fields.rest)
    for name in ("body", "request", "response"):
        if isinstance(inner := record.get(name), Mapping):
            del record[name]
            record |= inner["body"] if isinstance(inner.get("body"), Mapping) else inner
    if record.get("object") == "response" and isinstance(record.get("output"), list):
        items = (item for item in record.pop("output") if isinstance(item, Mapping))
        parts = [p for item in items for p in item.get("content") or () if isinstance(p, Mapping)]
        record["text"] = "".join(str(part.get("text") or "") for part in parts)
        record["logprobs"] = [entry for part in parts for entry in part.get("logprobs") or ()]
    return _like(fields, record)


def _choices(fields: Fields) -> list[Fields]:
    name = first_of(fields, ["choices", "outputs"])
    choices = fields.peek(name) if name else None
    if not isinstance(choices, list) or not all(isinstance(c, Mapping) for c in choices):
        return [fields]
    if any("delta" in choice for choice in choices):
        raise TailwhError(f"{fields.where} is a piece of a stream. Save whole responses.")
    shared, found = {key: item for key, item in fields.rest.items() if key != name}, []
    for number, choice in enumerate(choices):
        own = {key: item for key, item in choice.items() if item is not None or key not in shared}
        place = f", choice {number}" * (len(choices) > 1)
        found.append(_like(fields, shared | own | {"choice": number}, place))
    return found


def _is_matrix(value: Any) -> bool:
    if is_array(value):
        return bool(value.ndim > 1 or (len(value) and is_array(value[0])))
    is_list = isinstance(value, list) and len(value) > 0
    return is_list and (isinstance(value[0], list) or is_array(value[0]))


def _rows(fields: Fields, names: Names) -> list[Fields]:
    """TRL's server gives each prompt once, and then its completions in turn."""
    name = first_of(fields, names.ids)
    if not name or not _is_matrix(ids := fields.peek(name)) or (is_array(ids) and len(ids) == 1):
        return [fields]
    paths = [first_of(fields, own) for own in (names.ids, names.values, names.prompts)]
    columns = {path: fields.take(path, "") for path in paths if path} | fields.rest
    rows: list[dict[str, Any]] = [{} for _ in ids]
    for key, column in columns.items():
        size = len(column) if isinstance(column, list) or is_array(column) else 0
        is_split = _is_matrix(column) if key == paths[2] else size == len(rows)
        if is_split and len(rows) % size:
            raise TailwhError(f"{fields.where} has {size} prompts for {len(rows)} completions.")
        for number, row in enumerate(rows):
            row[key] = column[number * size // len(rows)] if is_split else column
    return [_like(fields, row, f", row {number}") for number, row in enumerate(rows)]


def replies_of(fields: Fields, names: Names, left_out: Counter[str]) -> Iterator[list[Fields]]:
    """Gives the replies of each response.

    `fields` itself comes back where it is one reply as it stands.
    """
    listed = fields.rest.get("")
    if isinstance(listed, list) and all(isinstance(item, Mapping) for item in listed):
        for number, item in enumerate(listed):  # SGLang answers n=3 with three responses
            yield from replies_of(_like(fields, item, f", item {number}"), names, left_out)
    elif name := first_of(fields, names.values):
        chosen = _CHOSEN.fullmatch(name)
        if chosen and isinstance(choices := value_of(fields, chosen[1]), list):
            left_out[UNNAMED] += len(choices) - 1
        yield _rows(fields, names)
    elif _has_failed(fields):
        left_out[FAILED] += 1
    else:
        yield [row for choice in _choices(_opened(fields)) for row in _rows(choice, names)]
