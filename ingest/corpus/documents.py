"""Records, from any source, to documents: the text, its prompt and its other fields."""

import base64
import datetime
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.stages import Document
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.store import digest

MAX_CHARACTERS = 50_000_000
FIELD_OPTIONS = frozenset({"text_field", "prompt_field"})

Record = tuple[str, Any]  # where it stands, for messages; a string or a mapping


@dataclass
class Source:
    label: str
    stem: str  # for a run's default name
    content_id: Any
    records: Callable[[], Iterator[Record]]
    accepts: frozenset[str] = FIELD_OPTIONS
    size: int | None = None  # in whatever unit `position` counts
    position: Callable[[], int] | None = None  # None counts records
    revision: str | None = None


def too_long(where: str) -> TailwhError:
    return TailwhError(
        f"{where} is longer than the limit of {MAX_CHARACTERS:,} characters per document. "
        "Split it; for a text file, --lines makes each line a document."
    )


def same_field(name: Any, wanted: str) -> bool:
    return str(name).strip().casefold() == wanted.strip().casefold()


def no_such_field(where: str, wanted: str, found: Iterable[Any], flag: str) -> TailwhError:
    names = ", ".join(repr(str(name)[:40]) for name in list(found)[:20]) or "none"
    return TailwhError(
        f"{where} has no field {wanted!r}. Fields found: {names}. Choose one with {flag}."
    )


def _jsonable(value: Any) -> Any:
    if isinstance(value, str):  # JSON text can hold half a surrogate pair; UTF-8 cannot
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, Mapping):
        return {_jsonable(str(key)): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if value is None or isinstance(value, int | float) else str(value)


class Corpus:
    def __init__(self, source: Source, options: ReadOptions, notify: Notify) -> None:
        self.source, self.options, self._notify = source, options, notify
        self.label, self.settings = source.label, options.given()
        if self.settings.get("text_field") == "text":
            del self.settings["text_field"]
        if source.revision:
            self.settings["revision"] = source.revision
        self.id = digest([source.content_id, self.settings])
        self._records_read = 0
        self._reported_null = False

    def __iter__(self) -> Iterator[Document]:
        self._records_read = 0
        for where, record in self.source.records():
            self._records_read += 1
            yield self._document(where, record)

    def fraction_read(self) -> float | None:
        if not self.source.size:
            return None
        position = self.source.position() if self.source.position else self._records_read
        return position / self.source.size

    def _document(self, where: str, record: Any) -> Document:
        text_field, prompt_field = self.options.text_field or "text", self.options.prompt_field
        if isinstance(record, str):
            record = {text_field: record}
        if not isinstance(record, Mapping):
            raise TailwhError(f"{where} is a {type(record).__name__}, not a record or a string.")
        fields = dict(record)
        text = self._take(fields, text_field, where, "--text-field")
        prompt = self._take(fields, prompt_field, where, "--prompt-field") if prompt_field else None
        return Document(text, prompt, json.dumps(_jsonable(fields), ensure_ascii=False))

    def _take(self, fields: dict[Any, Any], wanted: str, where: str, flag: str) -> str:
        names = [wanted] if wanted in fields else [n for n in fields if same_field(n, wanted)]
        if len(names) != 1:
            raise no_such_field(where, wanted, fields, flag)
        value = fields.pop(names[0])
        if value is None:
            if not self._reported_null:
                self._notify(f"{where}: {wanted!r} is null. Nulls count as empty text.")
            self._reported_null = True
            return ""
        if not isinstance(value, str):
            raise TailwhError(
                f"{where}: {wanted!r} holds a {type(value).__name__}, not text. "
                f"Choose another field with {flag}."
            )
        if len(value) > MAX_CHARACTERS:
            raise too_long(where)
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise TailwhError(
                f"{where}: {wanted!r} holds half a surrogate pair, {value[error.start]!r}, "
                "which is not text. Repair that record."
            ) from None
        return value
