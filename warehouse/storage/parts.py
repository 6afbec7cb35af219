"""Writing a part: its Parquet files first, then the commit record that makes them count."""

import uuid
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tailwh.warehouse.columns import STORED
from tailwh.warehouse.storage.ledger import COMMIT_SUFFIX
from tailwh.warehouse.storage.store import Store, digest, encode_json

_ARROW_TYPES = {
    "BIGINT": pa.int64(),
    "INTEGER": pa.int32(),
    "FLOAT": pa.float32(),
    "FLOAT[]": pa.list_(pa.float32()),
    "BOOLEAN": pa.bool_(),
    "VARCHAR": pa.large_string(),
    "JSON": pa.large_string(),
}
_COUNTERS = {"doc", "pos", "context", "byte_start", "byte_end", "word_pos", "first_row"}
_ROW_GROUP_ROWS = 131_072

SCHEMAS = {
    kind: pa.schema([(column.name, _ARROW_TYPES[column.type]) for column in columns])
    for kind, columns in STORED.items()
}


def to_table(kind: str, columns: Mapping[str, Any]) -> pa.Table:
    return pa.table({name: columns[name] for name in SCHEMAS[kind].names}, schema=SCHEMAS[kind])


def _encode(table: pa.Table) -> bytes:
    encodings = {}
    for field in table.schema:
        if field.name in _COUNTERS:
            encodings[field.name] = "DELTA_BINARY_PACKED"
        elif field.type == pa.float32():
            encodings[field.name] = "BYTE_STREAM_SPLIT"
        elif pa.types.is_list(field.type):
            encodings[f"{field.name}.list.element"] = "BYTE_STREAM_SPLIT"
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=False,
        column_encoding=encodings,
        row_group_size=_ROW_GROUP_ROWS,
        write_statistics=["doc", "pos"],
        store_schema=False,
    )
    return bytes(sink.getvalue())


def commit_part(
    store: Store, folder: str, tables: Mapping[str, pa.Table], record: Mapping[str, Any]
) -> None:
    """`record` holds the rows' range as `start` and `end`; docs/storage.md lists the rest."""
    stem = f"{folder}/{record['start']:015}-{record['end']:015}-{uuid.uuid4().hex[:12]}"
    files = {}
    for kind, table in tables.items():
        if table.num_rows:
            data = _encode(table)
            store.write(f"{stem}.{kind}.parquet", data)
            files[kind] = {"size": len(data), "xxh3_128": xxhash.xxh3_128_hexdigest(data)}
    record = {**record, "files": files}
    store.write(stem + COMMIT_SUFFIX, encode_json({**record, "check": digest(record)}))


def combine_records(records: list[dict[str, Any]]) -> dict[str, Any]:
    """The record of adjacent parts taken as one."""
    return {
        **records[0],
        "end": records[-1]["end"],
        "documents": sum(record["documents"] for record in records),
        "scored_documents": sum(record["scored_documents"] for record in records),
        "devices": sorted({device for record in records for device in record["devices"]}),
        "batch_tokens": max(record["batch_tokens"] for record in records),
    }
