"""Where a file can be cut, and how many records lie between two cuts, without parsing them."""

import io
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import IO, Any

from tailwh.ingest.corpus import arrow, records, tallies
from tailwh.ingest.corpus.formats import FileReader
from tailwh.ingest.corpus.partitions import Totals
from tailwh.ingest.corpus.records import Record, Section
from tailwh.ingest.corpus.streams import Slice
from tailwh.warehouse.errors import TailwhError

_COMPRESSION_RATIO = 4
_LINE_END = re.compile(rb"\n")
# Within a JSON value a comma would stand between the braces, and a string has no line break.
_BETWEEN_OBJECTS = re.compile(rb"\}[ \t\r\n]*\n(?=\{)")


class WholeFile(Section):
    """A whole file is a section whose records are counted by reading it."""

    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        self.size = reader.file.size * (_COMPRESSION_RATIO if reader.compression else 1)
        is_one_text = reader.kind == "text" and not reader.options.lines
        self._count = 1 if is_one_text else None

    def count(self) -> int:
        return sum(1 for _ in self.records()) if self._count is None else self._count

    def records(self) -> Iterator[Record]:
        count = 0
        for record in self._reader.records():
            count += 1
            yield record
        self._count = count


class RowGroups(Section):
    """Adjacent row groups of a Parquet file."""

    def __init__(self, reader: FileReader, span: range, rows: range, size: int) -> None:
        self._reader, self._span, self._rows, self.size = reader, span, rows, size

    def count(self) -> int:
        return len(self._rows)

    def records(self) -> Iterator[Record]:
        return _as_counted(self._reader.records(self._span, self._rows.start), self, self._reader)


class Lines(Section):
    """A span of a file with a record on each line, or all of it. Counted by its lines."""

    def __init__(self, reader: FileReader, span: range | None, lines: Totals) -> None:
        self._reader, self._span = reader, span
        self._lines_before: Callable[[], int] = partial(lines.before, len(lines.counts))
        lines.counts.append(self._lines)
        self.size = WholeFile(reader).size if span is None else len(span)

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process should not have to count the file again."""
        return vars(self) | {"_lines_before": partial(int, self._lines_before())}

    def _lines(self) -> int:
        return self._tally.lines

    def _read(self) -> Iterator[Record]:
        return self._reader.records(self._span, self._lines_before())

    @cached_property
    def _tally(self) -> tallies.Tally:
        reader, span, is_json = self._reader, self._span, self._reader.kind == "json"
        with reader.open() as data:
            if reader.encoding(data).startswith("utf-8"):
                data.seek(0)
                own = data if span is None else io.BufferedReader(Slice(data, span))
                at_start = span is None or not span.start
                if tally := tallies.of_utf8(own, reader.name, at_start=at_start, is_json=is_json):
                    return tally
            return tallies.of_text(reader.text(data, span), reader.name, is_json=is_json)

    def count(self) -> int:
        if not self._tally.is_sure:
            self._tally = self._tally._replace(records=sum(1 for _ in self._read()), is_sure=True)
        return self._tally.records

    def records(self) -> Iterator[Record]:
        return _as_counted(self._read(), self, self._reader)


def _as_counted(found: Iterator[Record], section: Section, reader: FileReader) -> Iterator[Record]:
    """Later documents are numbered by the count, so one that is wrong must not pass."""
    count, where = 0, reader.name
    for where, record in found:
        count += 1
        yield where, record
    if count != section.count():
        raise TailwhError(
            f"Up to {where} there are {count:,} records where {section.count():,} were counted, so "
            "later documents would be misnumbered. Write the file again, one record on each line."
        )


def _row_groups(reader: FileReader) -> Iterator[Section]:
    with reader.open() as data:
        footer = arrow.open_parquet(data).metadata
    first_group = first_row = rows = size = 0
    for index in range(footer.num_row_groups):
        group = footer.row_group(index)
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if size >= records.PARTITION_BYTES or index + 1 == footer.num_row_groups:
            yield RowGroups(reader, range(first_group, index + 1), range(first_row, rows), size)
            first_group, first_row, size = index + 1, rows, 0


def _cuts(data: IO[bytes], size: int, boundary: re.Pattern[bytes]) -> Iterator[int]:
    """Gives the first boundary in each stretch of the file but the first."""
    step = records.PARTITION_BYTES
    for start in range(step, size, step):
        for length in (min(2**16, step), step):
            data.seek(start)
            if match := boundary.search(data.read(length)):
                yield start + match.end()
                break


def cut(reader: FileReader) -> list[Section]:
    if reader.kind == "parquet":
        return list(_row_groups(reader))
    is_json = reader.kind == "json" and not (reader.is_one_array or reader.options.records_field)
    if not (is_json or (reader.kind == "text" and reader.options.lines)):
        return [WholeFile(reader)]
    size, spans = reader.file.size, list[range | None]([None])
    if not reader.compression and size > records.PARTITION_BYTES:
        with reader.open() as data:
            if reader.encoding(data).startswith("utf-8"):
                cuts = _cuts(data, size, _BETWEEN_OBJECTS if is_json else _LINE_END)
                spans = [range(*ends) for ends in pairwise(sorted({0, *cuts, size}))]
    lines = Totals()
    return [Lines(reader, span, lines) for span in spans]
