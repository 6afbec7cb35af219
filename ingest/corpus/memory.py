"""Corpora that need no file: the demo, and what a Python caller passes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

from tailwh.ingest.corpus.arrow import BATCH_ROWS, ArrowRow, read_batches
from tailwh.ingest.corpus.fields import is_array, jsonable, same_field, to_json
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.records import Record, Source
from tailwh.warehouse.errors import TailwhError

_DEMO_CHARACTERS = 3000


def demo(options: ReadOptions) -> Source:
    from pydoc_data.topics import topics

    first_names = {text: name for name, text in reversed(topics.items())}
    records = [
        {"text": text, "topic": name}
        for name, text in topics.items()
        if first_names[text] == name and len(text) < _DEMO_CHARACTERS
    ]
    return from_memory(records, options, label="demo")


def _abridged(value: Any) -> bool:
    """Says whether it holds an array that is printed with an ellipsis."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif is_array(value) and "..." in repr(value):
            return True
    return False


def _fingerprint(where: str, record: Any, options: ReadOptions) -> str:
    """Stored runs know a record of text by how it prints. Others go by their values."""
    if isinstance(record, str):
        return ascii(record)
    values = to_json(jsonable(record, where), where)
    if options.messages_field or options.ids_field or options.word_field:
        return values
    field = options.text_field or "text"
    if not isinstance(record, Mapping) or not any(same_field(name, field) for name in record):
        return values
    printed = ascii(record)
    return values if "..." in printed and _abridged(record) else printed


def _with_schema(rows: list[dict[str, Any]], schema: Any) -> list[Any]:
    """Keeps the schema with the rows, so that the nulls that fill up structs can be taken out."""
    typed = list(map(ArrowRow, rows))
    for row in typed:
        row.schema = schema
    return typed


def _items(corpus: Any) -> list[Any]:
    """Iterating a frame would give its columns."""
    if hasattr(corpus, "to_dicts"):
        return _with_schema(corpus.to_dicts(), corpus.clear().to_arrow().schema)
    if hasattr(corpus, "columns") and hasattr(corpus, "to_dict"):
        return list(corpus.to_dict("records"))
    if hasattr(corpus, "to_pylist") and hasattr(corpus, "schema"):
        return _with_schema(corpus.to_pylist(), corpus.schema)
    return list(corpus.to_pylist() if hasattr(corpus, "to_pylist") else corpus)


def from_memory(corpus: Any, options: ReadOptions, label: str = "memory") -> Source:
    is_table = hasattr(corpus, "to_pylist")
    if isinstance(corpus, Mapping | bytes) or not (isinstance(corpus, Iterable) or is_table):
        raise TailwhError(
            f"A {type(corpus).__name__} is not a corpus. Pass a path, a list of strings or "
            "records, a data frame, or one split of a data set."
        )
    is_dataset = hasattr(corpus, "with_format") and hasattr(corpus, "__len__")
    # Asking for Arrow would undo a transform that the caller has set.
    as_arrow = is_dataset and getattr(corpus, "format", {}).get("type") != "custom"
    items: Any = corpus if as_arrow else _items(corpus)

    def records() -> Iterator[Record]:
        if as_arrow:
            return read_batches(items.with_format("arrow").iter(BATCH_ROWS), label)
        return ((f"Item {index} of the corpus", item) for index, item in enumerate(items))

    hasher = xxhash.xxh3_128()
    for where, record in records():
        hasher.update(_fingerprint(where, record, options).encode() + b"\n")
    return Source(label, label, hasher.hexdigest(), records, size=len(items))
