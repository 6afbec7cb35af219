"""A block's scores and text as the tables of a part."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tailwh.ingest.stages import Block, Columns, Ints, TokenSequence

TokenTexts = Callable[[Ints], pa.Array]


def _stretches(block: Block, start: int, end: int) -> Iterator[tuple[TokenSequence, slice]]:
    """Each sequence with rows in [start, end), and which of its rows those are."""
    for sequence in block.sequences:
        first = max(start - sequence.first_row, 0)
        last = min(end - sequence.first_row, sequence.rows)
        if first < last:
            yield sequence, slice(first, last)


def _anchored(block: Block, start: int, end: int) -> list[TokenSequence]:
    """A document is stored with its first row. One without rows goes with the row before."""
    return [s for s in block.sequences if start <= max(0, s.first_row - (not s.rows)) < end]


def keys(block: Block, start: int, end: int) -> Columns:
    windows, rows = block.windows, slice(start - block.start, end - block.start)
    sizes = [len(window.scored) for window in windows]
    doc, first_row = np.repeat([(w.doc, w.row - w.pos) for w in windows], sizes, axis=0)[rows].T
    places = np.concatenate([window.scored for window in windows])[rows]
    return {"doc": doc, "pos": np.arange(start, end) - first_row, "context": places + 1}


def text_columns(block: Block, start: int, end: int) -> Columns:
    stretches = [(s.text_columns(), rows) for s, rows in _stretches(block, start, end)]
    joined = {}
    for name, sample in stretches[0][0].items():
        join = np.concatenate if isinstance(sample, np.ndarray) else pa.concat_arrays
        joined[name] = join([columns[name][rows] for columns, rows in stretches])
    return joined


def document_columns(block: Block, start: int, end: int) -> Columns:
    anchored = _anchored(block, start, end)
    encoded = [sequence.document.text.encode() for sequence in anchored]
    return {
        "doc": [sequence.doc for sequence in anchored],
        "text": encoded,
        "prompt": [sequence.document.prompt for sequence in anchored],
        "bytes": list(map(len, encoded)),
        "meta": [sequence.document.meta for sequence in anchored],
        "first_row": [sequence.first_row for sequence in anchored],
        "all_rows": [sequence.rows for sequence in anchored],
        "text_id": list(map(xxhash.xxh3_64_hexdigest, encoded)),
    }


def summary(block: Block, start: int, end: int) -> dict[str, Any]:
    anchored = _anchored(block, start, end)
    first, _ = next(_stretches(block, start, end))
    return {
        "start": start,
        "end": end,
        "documents": len(anchored),
        "scored_documents": sum(sequence.rows > 0 for sequence in anchored),
        "first_doc": first.doc,
        "first_doc_row": first.first_row,
    }
