"""A part: its Parquet files come first, then the commit file that makes them count."""

import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.kinds import STORED
from tailwh.warehouse.storage.ledger import COMMIT_SUFFIX, Commit, Ledger
from tailwh.warehouse.storage.store import Store, digest, encode_json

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
_ARROW_TYPES |= {f"{name}[]": pa.list_(kind) for name, kind in _ARROW_TYPES.items()}
_COUNTERS = {column.name for columns in STORED.values() for column in columns if column.counter}
_GROUP_ROWS = 131_072
_LIST_GROUP_ROWS = 16_384  # a row group is one thread's work, and a spectrum is much work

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


def _by_tier(table: pa.Table) -> list[pa.Table]:
    if "tier" not in table.column_names:
        return [table]
    tiers = table["tier"].to_numpy()
    return [table.filter(tiers == tier) for tier in np.unique(tiers)]


def _encode(table: pa.Table) -> bytes:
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
    ) as writer:
        for rows in _by_tier(table):
            writer.write_table(
                rows, _LIST_GROUP_ROWS if "tier" in table.schema.names else _GROUP_ROWS
            )
    return bytes(sink.getvalue())


def commit_part(
    store: Store, folder: str, tables: Mapping[str, pa.Table], summary: Mapping[str, Any]
) -> None:
    """`summary` holds the rows' range as `start` and `end`; docs/storage.md lists the rest."""
    stem = f"{folder}/{summary['start']:015}-{summary['end']:015}-{uuid.uuid4().hex[:12]}"
    files = {}
    for name, table in tables.items():
        if table.num_rows:
            data = _encode(table)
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
    """The summary of adjacent parts taken as one."""
    return {
        **summaries[0],
        "end": summaries[-1]["end"],
        "rows": sum(s.get("rows", s["end"] - s["start"]) for s in summaries),
        "documents": sum(summary["documents"] for summary in summaries),
        "scored_documents": sum(summary["scored_documents"] for summary in summaries),
        "devices": sorted({device for summary in summaries for device in summary["devices"]}),
        "batch_tokens": max(summary["batch_tokens"] for summary in summaries),
    }
