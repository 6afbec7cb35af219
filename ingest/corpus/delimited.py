"""CSV and TSV as spreadsheets save them. Every cell stays text."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from tailwh.ingest.corpus.fields import no_such_field, same_field
from tailwh.ingest.corpus.plain import bounded_lines
from tailwh.ingest.corpus.records import MAX_CHARACTERS, Record
from tailwh.warehouse.errors import TailwhError

_HEADER_SEARCH_LINES = 30


def follows_quoting(lines: Iterable[str]) -> bool:
    """TSV comes both quoted and raw. A quote that breaks the rules shows that it is raw."""
    csv.field_size_limit(MAX_CHARACTERS)
    try:
        for _ in csv.reader(lines, delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True


def _find_header(head: list[str], name: str, field: str, delimiters: str) -> tuple[int, str]:
    """The line that names the text field, and the delimiter that splits it into most cells."""
    rows = []
    for index, line in enumerate(head):
        for delimiter in delimiters:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                rows.append((index, delimiter, cells))
    headers = [row for row in rows if any(same_field(cell, field) for cell in row[2])]
    if not headers:
        widest = max((cells for _, _, cells in rows), key=lambda c: sum(map(bool, c)), default=[])
        raise no_such_field(name, field, widest, "--text-field")
    # A lone "Text" may be a title, if a fuller header follows.
    index, delimiter, _ = min(headers, key=lambda h: (sum(map(bool, h[2])) < 2, h[0], -len(h[2])))
    return index, delimiter


def read_delimited(
    stream: IO[str], name: str, field: str, *, tabs: bool, quoted: bool
) -> Iterator[Record]:
    csv.field_size_limit(MAX_CHARACTERS)
    lines = bounded_lines(stream, name, 2 * MAX_CHARACTERS)
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    skipped, delimiter = _find_header(head, name, field, "\t,;|" if tabs else ",;\t|")
    reader = csv.reader(
        chain(head[skipped:], lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        # "id, text" shows that the writer puts a space after each delimiter.
        skipinitialspace=head[skipped].count(delimiter + " ") == head[skipped].count(delimiter) > 0,
        strict=True,
    )
    where = f"{name}, line {skipped + 1}"
    try:
        header = [cell.strip() for cell in next(reader)]
        if header.count(field) > 1:
            raise TailwhError(f"{where} names {field!r} twice. Rename one of those columns.")
        names = [
            cell if cell and cell not in header[:index] else f"{cell or 'column'}_{index + 1}"
            for index, cell in enumerate(header)
        ]
        needed = max(index for index, cell in enumerate(header) if cell) + 1
        while True:
            where = f"{name}, line {skipped + reader.line_num + 1}"
            if (cells := next(reader, None)) is None:
                return
            if not "".join(cells).strip() and not len(cells) == len(header) == 1:
                continue
            if len(cells) < needed or any(cells[len(header) :]):
                raise TailwhError(
                    f"{where} has {len(cells)} cells where the header has {len(header)}. "
                    f"Quote cells that hold {delimiter!r} or a line break."
                )
            triples = zip(names, header, cells, strict=False)
            yield where, {key: cell for key, title, cell in triples if title or cell}
    except csv.Error as error:
        raise TailwhError(f"{where} is a broken record: {error}. Check its quotes.") from None
