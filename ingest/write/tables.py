"""A block's scores and text as the tables of a part."""

import json
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from tailwh.ingest.types import Block, Choice, Columns, Document, Ints, Result, TokenSequence

TokenTexts = Callable[[Ints], pa.Array]


def _stretches(block: Block, start: int, end: int) -> Iterator[tuple[TokenSequence, slice]]:
    """Gives each sequence with rows in [start, end), and which of its rows those are."""
    for sequence in block.sequences:
        first = max(start - sequence.first_row, 0)
        last = min(end - sequence.first_row, sequence.rows)
        if first < last:
            yield sequence, slice(first, last)


def _anchored(block: Block, start: int, end: int) -> list[TokenSequence]:
    """A document is stored with its first row. One without rows goes with the row before."""
    origin = block.origin
    return [s for s in block.sequences if start <= max(origin, s.first_row - (not s.rows)) < end]


class Span(NamedTuple):
    """A range of row numbers to be written: its rows' keys, and what its commit says of them."""

    start: int
    end: int
    keys: Columns
    documents: int  # that are stored with it
    scored_documents: int
    first_doc: int  # that of its first row, from which planning can start again
    first_doc_row: int
    block: Block | None = None  # for the text, which only `tokens` stores

    def summary(self) -> dict[str, Any]:
        facts = self._asdict()
        del facts["keys"], facts["block"]
        return facts | {"rows": len(self.keys["doc"])}


def _keys(block: Block, start: int, end: int) -> Columns:
    windows = block.windows
    sizes = np.array([len(window.scored) for window in windows], np.int64)
    doc, first_pos, first_row = (
        np.fromiter(map(attrgetter(name), windows), np.int64).repeat(sizes)
        for name in ("doc", "pos", "row")
    )
    step = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    place, row = np.concatenate([sizes[:0], *(w.scored for w in windows)]), first_row + step
    wanted = slice(*np.searchsorted(row, [start, end]))
    columns = {"doc": doc, "pos": first_pos + step, "context": place + 1, "row": row}
    return {name: values[wanted] for name, values in columns.items()}


def span_of(block: Block, start: int, end: int) -> Span:
    anchored = _anchored(block, start, end)
    counts = len(anchored), sum(sequence.rows > 0 for sequence in anchored)
    first = next(((s.doc, s.first_row) for s, _ in _stretches(block, start, end)), (0, 0))
    return Span(start, end, _keys(block, start, end), *counts, *first, block)


def sparse(rows: Ints, given: Result) -> pa.Array:
    """Gives a value for each of these rows that has one, and NULL for the others."""
    values = np.full(len(rows), np.nan, np.float32)
    values[np.searchsorted(rows, given.rows)] = given.values
    return pa.array(values, mask=np.isnan(values))


def _source(document: Document) -> str | None:
    given = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name in (
            "messages",
            "tools",
            "prompt_messages",
            "template_variables",
            "prompt_ids",
            "ids",
        )
        if (value := getattr(document, name)) is not None
    }
    return json.dumps(given, default=str) if given else None


def text_columns(block: Block, start: int, end: int) -> Columns:
    stretches = [(s.text_columns(), rows) for s, rows in _stretches(block, start, end)]
    joined = {}
    for name, sample in stretches[0][0].items():
        join = np.concatenate if isinstance(sample, np.ndarray) else pa.concat_arrays
        joined[name] = join([columns[name][rows] for columns, rows in stretches])
    return joined


def _lists(arrays: list[Ints]) -> pa.Array:
    edges = np.cumsum([0, *map(len, arrays)])
    joined = np.concatenate([np.empty(0, np.int64), *arrays])
    return pa.ListArray.from_arrays(edges.astype(np.int32), joined.astype(np.int32))


def document_columns(block: Block, start: int, end: int) -> Columns:
    anchored = _anchored(block, start, end)
    encoded = [sequence.document.text.encode() for sequence in anchored]
    choices = [sequence.document.choice for sequence in anchored]
    return {
        **{name: [c and getattr(c, name) for c in choices] for name in Choice._fields},
        "doc": [sequence.doc for sequence in anchored],
        "text": encoded,
        "prompt": [sequence.document.prompt for sequence in anchored],
        "bytes": list(map(len, encoded)),
        "meta": [sequence.document.meta for sequence in anchored],
        "source": [_source(sequence.document) for sequence in anchored],
        "ids": _lists([sequence.ids for sequence in anchored]),
        "intervals": [list(chain(*sequence.intervals)) for sequence in anchored],
        "first_row": [sequence.first_row for sequence in anchored],
        "all_rows": [sequence.rows for sequence in anchored],
        "text_id": list(map(xxhash.xxh3_64_hexdigest, encoded)),
        "zlib_bytes": [len(zlib.compress(text)) for text in encoded],
    }
