"""The rows of Parquet and Arrow files, and of data sets."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tailwh.ingest.corpus.json_values import parse_json
from tailwh.ingest.corpus.records import Record
from tailwh.warehouse.errors import TailwhError, first_line

BATCH_ROWS = 256


def _is_flat(kind: Any) -> bool:
    return bool(pa.types.is_primitive(kind.value_type))


def _as_written(value: Any, kind: Any, where: str) -> Any:
    if value is None:
        return None
    if getattr(kind, "extension_name", "") == "arrow.json":
        return parse_json(value, where)
    if pa.types.is_struct(kind):
        return {
            key: _as_written(item, kind.field(key).type, where)
            for key, item in value.items()
            if item is not None
        }
    if pa.types.is_map(kind):
        return {key: _as_written(item, kind.item_type, where) for key, item in value}
    if isinstance(value, list) and hasattr(kind, "value_type") and not _is_flat(kind):
        return [_as_written(item, kind.value_type, where) for item in value]
    return value


class ArrowRow(dict[str, Any]):
    """A row of an Arrow table, which knows the table's schema."""

    schema: Any

    def as_written(self, name: str, where: str) -> Any:
        """A column's structs all have every key, filled with nulls. This takes those out."""
        return _as_written(self[name], self.schema.field(name).type, where)


def read_batches(batches: Iterable[Any], name: str, rows_before: int = 0) -> Iterator[Record]:
    number = rows_before
    for batch in batches:
        schema = batch.schema
        if len(set(names := schema.names)) < len(names):
            twice = max(names, key=names.count)
            raise TailwhError(f"{name} names {twice!r} twice. Rename one of those columns.")
        for offset in range(0, batch.num_rows, BATCH_ROWS):
            try:
                rows = batch.slice(offset, BATCH_ROWS).to_pylist()
            except (ValueError, OverflowError) as error:
                cause = first_line(error)
                raise TailwhError(f"Cannot read {name} after row {number}: {cause}") from None
            for row in map(ArrowRow, rows):
                number, row.schema = number + 1, schema
                yield f"{name}, row {number}", row


def open_parquet(file: IO[bytes]) -> Any:
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def read_parquet(
    file: IO[bytes], name: str, row_groups: range | None = None, rows_before: int = 0
) -> Iterator[Record]:
    batches = open_parquet(file).iter_batches(BATCH_ROWS, row_groups, use_threads=False)
    return read_batches(batches, name, rows_before)


def read_arrow(file: IO[bytes], name: str) -> Iterator[Record]:
    """Both Arrow layouts go by .arrow: `datasets` writes streams, Feather writes files."""
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        return read_batches(pa.ipc.open_stream(file), name)
    reader = pa.ipc.open_file(file)
    return read_batches(map(reader.get_batch, range(reader.num_record_batches)), name)
