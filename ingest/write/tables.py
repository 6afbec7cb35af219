"""A block's scores and text as the tables of a part."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tailwh.ingest.kernels.layout import PAIR_LAYOUT, TOKEN_LAYOUT, Layout
from tailwh.ingest.text.planner import Block, PlannedDocument
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.warehouse.columns import DECADES
from tailwh.warehouse.storage.parts import to_table

_PROBABILITIES = ("mass", "simpson", "power3", "tv", "dot", "threshold")


def computed_columns(layout: Layout, records: NDArray[np.float32]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for column in layout.columns:
        index = layout.index[column.name]
        values = records[:, index : index + (DECADES if column.type == "FLOAT[]" else 1)].ravel()
        # Rounding must not carry a value out of its range.
        if any(word in column.name for word in _PROBABILITIES):
            values = values.clip(0, 1)
        elif column.name.endswith("logprob"):
            values = np.minimum(values, 0)
        elif column.name.startswith("kl"):
            values = np.maximum(values, 0)
        if column.type == "FLOAT[]":
            offsets = np.arange(0, len(values) + 1, DECADES, dtype=np.int32)
            columns[column.name] = pa.ListArray.from_arrays(offsets, values)
        elif column.type == "FLOAT":
            columns[column.name] = pa.array(values, mask=np.isnan(values))
        else:
            columns[column.name] = values.astype(bool if column.type == "BOOLEAN" else np.int32)
    return columns


def _stretches(block: Block, start: int, end: int) -> Iterator[tuple[PlannedDocument, int, int]]:
    """Each document with rows in [start, end), and their positions in it."""
    for document in block.documents:
        first = max(start, document.first_row) - document.first_row
        last = min(end - document.first_row, document.rows)
        if first < last:
            yield document, document.first_pos + first, document.first_pos + last


def keys(block: Block, start: int, end: int) -> dict[str, NDArray[np.int64]]:
    fields = np.array([(w.targets, w.doc, w.pos, w.length, w.row) for w in block.windows])
    rows = slice(start - block.start, end - block.start)
    targets, doc, pos, length, first_row = np.repeat(fields, fields[:, 0], axis=0)[rows].T
    step = np.arange(start, end) - first_row
    return {"doc": doc, "pos": pos + step, "context": length - targets + step + 1}


def pair_tables(
    block: Block, start: int, end: int, records: NDArray[np.float32]
) -> dict[str, pa.Table]:
    return {
        "pairs": to_table("pairs", keys(block, start, end) | computed_columns(PAIR_LAYOUT, records))
    }


def run_tables(
    block: Block, start: int, end: int, records: NDArray[np.float32], tokenizer: Tokenizer
) -> dict[str, pa.Table]:
    stretches = list(_stretches(block, start, end))
    pieces = [
        (d.ids[a:b], d.spans.bounds[a:b], d.spans.bounds[a + 1 : b + 1], d.spans.word_pos[a:b])
        for d, a, b in stretches
    ]
    names = ("token_id", "byte_start", "byte_end", "word_pos")
    tokens = keys(block, start, end) | computed_columns(TOKEN_LAYOUT, records)
    tokens |= dict(zip(names, map(np.concatenate, zip(*pieces, strict=True)), strict=True))
    tokens["word"] = pa.concat_arrays([d.spans.words.slice(a, b - a) for d, a, b in stretches])
    tokens["token"] = tokenizer.texts(tokens["token_id"])
    tokens["top1_token"] = tokenizer.texts(tokens["top1_id"])

    anchored = [d for d in block.documents if start <= d.anchor_row < end]
    encoded = [d.document.text.encode() for d in anchored]
    documents = {
        "doc": [d.number for d in anchored],
        "text": encoded,
        "prompt": [d.document.prompt for d in anchored],
        "bytes": list(map(len, encoded)),
        "meta": [d.document.meta for d in anchored],
        "first_row": [d.first_row for d in anchored],
        "all_rows": [d.rows for d in anchored],
        "text_id": list(map(xxhash.xxh3_64_hexdigest, encoded)),
    }
    return {"tokens": to_table("tokens", tokens), "documents": to_table("documents", documents)}


def commit_record(block: Block, start: int, end: int) -> dict[str, Any]:
    anchored = [d for d in block.documents if start <= d.anchor_row < end]
    first = next(_stretches(block, start, end))[0]
    return {
        "start": start,
        "end": end,
        "documents": len(anchored),
        "scored_documents": sum(d.rows > 0 for d in anchored),
        "first_doc": first.number,
        "first_doc_row": first.first_row,
    }
