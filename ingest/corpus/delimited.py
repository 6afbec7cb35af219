"""CSV and TSV as spreadsheets save them. Every cell stays text."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, NamedTuple

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.header import SEARCHED_LINES, Columns, FirstLines, Line
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.plain import bounded_lines
from tailwh.ingest.corpus.quoting import is_quoted
from tailwh.ingest.corpus.records import Record
from tailwh.warehouse.errors import Notices, TailwhError


class Dialect(NamedTuple):
    """A dialect says where a table's header is, and whether quotation marks enclose cells."""

    header: Line
    quoted: bool


def _lines_from(number: int, stream: IO[str], name: str) -> Iterator[str]:
    stream.seek(0)
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_CHARACTERS))
    return islice(bounded_lines(stream, name, 2 * records.MAX_CHARACTERS), max(number - 1, 0), None)


def _split(head: list[str], first: int, delimiter: str, *, quoted: bool) -> Iterator[Line]:
    """A stray quotation mark in a title spoils only its own line."""
    index = 0
    while index < len(head):
        text = head[index]
        reader = csv.reader(head[index:], delimiter=delimiter, skipinitialspace=True, strict=True)
        cells, length = text.rstrip("\r\n").split(delimiter), 1
        if quoted and '"' in text:
            try:
                cells, length = next(reader), reader.line_num
            except csv.Error:
                cells = [cell.strip().strip('"') for cell in cells]
        spaced = text.count(delimiter + " ") == text.count(delimiter) > 0
        yield Line(first + index, cells, delimiter, spaced)
        index += length


def find_dialect(
    stream: IO[str], name: str, options: ReadOptions, notices: Notices, *, tabs: bool
) -> Dialect:
    first, quoted = options.header_row or 1, options.quoting != "none"
    head = list(islice(_lines_from(first, stream, name), SEARCHED_LINES))
    delimiters = options.delimiter_character or ("\t,;|" if tabs else ",;\t|")
    lines = [line for each in delimiters for line in _split(head, first, each, quoted=quoted)]
    header = FirstLines(lines, options).header(name, notices)
    if header.delimiter == "\t" and not options.quoting:
        columns = Columns(header.cells, f"{name}, line {header.number}", options)
        rest = _lines_from(header.number, stream, name)
        rest = rest if header.number else chain(["\t".join(header.cells) + "\n"], rest)
        quoted = is_quoted(rest, name, header.number, columns, notices)
    return Dialect(header, quoted)


def _swallows_rows(cell: str, columns: Columns, delimiter: str) -> bool:
    """Says whether a quoted cell's further lines each look like a row that begins with an id."""
    rows = [line.split(delimiter) for line in cell.splitlines()[1:]]
    return bool(rows) and all(len(r) == len(columns.titles) > 1 and " " not in r[0] for r in rows)


def read_delimited(
    stream: IO[str], name: str, dialect: Dialect, options: ReadOptions, notices: Notices
) -> Iterator[Record]:
    first, delimiter = dialect.header.number, dialect.header.delimiter
    reader = csv.reader(
        _lines_from(first, stream, name),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.header.spaced,  # "id, text" shows how the writer spaces its cells
        strict=True,
    )
    where = f"{name}, line {first}"
    try:
        columns = Columns(next(reader) if first else dialect.header.cells, where, options)
        width = len(columns.titles)
        while True:
            lines_before = reader.line_num
            where = f"{name}, line {max(first, 1) + lines_before}"
            if (cells := next(reader, None)) is None:
                return
            if len(cells) > width and width - 1 in columns.read and columns.fit(cells):
                notices.once(
                    "trailing",
                    f"{where} ends in {delimiter!r}, which is read as a delimiter and not scored. "
                    "Quote the cell if it is part of the text.",
                )
            if not "".join(cells).strip() and not len(cells) == width == 1:
                continue
            if not columns.fit(cells):
                raise TailwhError(
                    f"{where} has {len(cells)} cells where the header has {width}.\nQuote cells "
                    f"that hold {delimiter!r} or a line break, or pass --delimiter or --quoting."
                )
            may_be_rows = reader.line_num > lines_before + 1 and not options.quoting
            if may_be_rows and any(_swallows_rows(cell, columns, delimiter) for cell in cells):
                notices.once(
                    "swallowed",
                    f"{where}: quotation marks join lines that look like rows into one cell. "
                    "If they are rows, pass --quoting none.",
                )
            yield where, columns.record(cells, where, notices)
    except csv.Error as error:
        if "field limit" in str(error):
            raise records.too_long(where) from None
        raise TailwhError(
            f"{where} is a broken record: {error}.\n"
            "Check its quotes, or pass --quoting none if they are all part of the text."
        ) from None
