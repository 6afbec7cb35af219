"""A part: its Parquet files come first, then the commit file that makes them count."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.kinds import STORED
from tailwh.warehouse.storage.ledger import COMMIT_SUFFIX, Commit, Ledger
from tailwh.warehouse.storage.store import Store, encode_json

_ARROW_TYPES = {
    "BIGINT": pa.int64(),
    "INTEGER": pa.int32(),
    "SMALLINT": pa.int16(),
    "USMALLINT": pa.uint16(),
    "UTINYINT": pa.uint8(),
    "DOUBLE": pa.float64(),
    "FLOAT": pa.float32(),
    "BOOLEAN": pa.bool_(),
    "VARCHAR": pa.large_string(),
    "JSON": pa.large_string(),
    "BLOB": pa.large_binary(),
}
# No list holds a NULL, and Arrow encodes lists faster if it knows that.
_ARROW_TYPES |= {
    f"{name}[]": pa.list_(pa.field("element", kind, nullable=False))
    for name, kind in _ARROW_TYPES.items()
}
_COUNTERS = {column.name for columns in STORED.values() for column in columns if column.counter}
_GROUP_ROWS = 131_072
_LIST_GROUP_ROWS = 16_384  # a row group is one thread's work, and a spectrum is much work
_BATCH_VALUES = 4_096  # that Arrow encodes at a time; its default of 1,024 is a fifth slower

SCHEMAS = {
    table: pa.schema([(column.name, _ARROW_TYPES[column.type]) for column in columns])
    for table, columns in STORED.items()
}


def to_table(table: str, columns: Mapping[str, Any]) -> pa.Table:
    """An optional column may be left out, and is then NULL."""
    rows = len(next(iter(columns.values())))
    absent = {c.name: pa.nulls(rows) for c in STORED[table] if c.optional}
    given = absent | dict(columns)
    return pa.table({name: given[name] for name in SCHEMAS[table].names}, schema=SCHEMAS[table])


def _take(column: pa.Array, rows: Any) -> pa.Array:
    """Arrow takes a list's items one by one, and a string's bytes ten times as fast."""
    if not pa.types.is_list(column.type) or column.null_count:
        return column.take(rows)
    items, size = column.flatten(), column.type.value_type.bit_width // 8
    offsets = column.offsets.to_numpy().astype(np.int64)
    buffers = [None, pa.py_buffer((offsets - offsets[0] + items.offset) * size), items.buffers()[1]]
    as_bytes = pa.Array.from_buffers(pa.large_binary(), len(column), buffers)
    _, edges, data = as_bytes.take(rows).buffers()
    offsets = np.frombuffer(edges, np.int64, len(rows) + 1) // size
    items = pa.Array.from_buffers(items.type, offsets[-1], [None, data])
    return pa.ListArray.from_arrays(offsets.astype(np.int32), items, column.type)


def _row_groups(table: pa.Table) -> Iterator[pa.Table]:
    """Gives the row groups one at a time, so that each reuses the memory of the one before."""
    if "tier" not in table.column_names:
        yield table
        return
    batches, tiers = table.to_batches(), table["tier"].to_numpy()
    starts = np.cumsum([0, *map(len, batches)])
    for tier in np.unique(tiers):
        rows = np.flatnonzero(tiers == tier)
        for group in np.split(rows, range(_LIST_GROUP_ROWS, len(rows), _LIST_GROUP_ROWS)):
            by_batch = np.split(group, np.searchsorted(group, starts[1:-1]))
            taken = [
                pa.record_batch(
                    [_take(column, own - start) for column in batch.columns], table.schema
                )
                for batch, start, own in zip(batches, starts[:-1], by_batch, strict=True)
                if len(own)
            ]
            yield pa.Table.from_batches(taken)


def _encode(table: pa.Table) -> memoryview:
    encodings = {}
    for field in table.schema:
        if field.name in _COUNTERS and pa.types.is_integer(field.type):
            encodings[field.name] = "DELTA_BINARY_PACKED"
        elif field.type == pa.float32():
            encodings[field.name] = "BYTE_STREAM_SPLIT"
        elif pa.types.is_list(field.type):
            encodings[f"{field.name}.list.element"] = "BYTE_STREAM_SPLIT"
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        use_dictionary=False,
        column_encoding=encodings,
        write_statistics=[name for name in ("doc", "pos", "tier") if name in table.column_names],
        store_schema=False,
        write_batch_size=_BATCH_VALUES,
    ) as writer:
        for rows in _row_groups(table):
            writer.write_table(rows, _GROUP_ROWS)
    return memoryview(sink.getvalue())


def encode_part(tables: Mapping[str, pa.Table]) -> dict[str, memoryview]:
    return {name: _encode(table) for name, table in tables.items() if table.num_rows}


def commit_part(
    store: Store, folder: str, tables: Mapping[str, pa.Table], summary: Mapping[str, Any]
) -> None:
    commit_encoded(store, folder, encode_part(tables), summary)


def commit_encoded(
    store: Store, folder: str, encoded: Mapping[str, memoryview], summary: Mapping[str, Any]
) -> None:
    """`summary` holds the rows' range as `start` and `end`; docs/storage.md lists the rest."""
    stem = f"{folder}/{summary['start']:015}-{summary['end']:015}-{uuid.uuid4().hex[:12]}"
    files = {}
    for name, data in encoded.items():
        store.write(f"{stem}.{name}.parquet", data)
        files[name] = {"size": len(data), "xxh3_128": xxhash.xxh3_128_hexdigest(data)}
    summary = {**summary, "files": files}
    store.write(stem + COMMIT_SUFFIX, encode_json({**summary, "check": digest(summary)}))


def read_part(
    ledger: Ledger, commit: Commit, table: str, columns: list[str] | None = None
) -> pa.Table:
    """A column that an old part lacks is left out."""
    if (data := ledger.read(commit, table)) is None:
        raise TailwhError(f"{commit.key(table)} was altered. Run: tailwh verify")
    return pq.ParquetFile(pa.BufferReader(data)).read(columns)


def combine_summaries(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """Gives the summary of adjacent parts taken as one."""
    return {
        **summaries[0],
        "end": summaries[-1]["end"],
        "rows": sum(s.get("rows", s["end"] - s["start"]) for s in summaries),
        "documents": sum(summary["documents"] for summary in summaries),
        "scored_documents": sum(summary["scored_documents"] for summary in summaries),
        "impossible": sum(summary.get("impossible", 0) for summary in summaries),
        "devices": sorted({device for summary in summaries for device in summary["devices"]}),
        "arithmetic": sorted({kind for s in summaries for kind in s.get("arithmetic", ())}),
        "batch_tokens": max(summary["batch_tokens"] for summary in summaries),
    }
