"""Excel workbooks. As in a CSV, every cell becomes text."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, Any

from tailwh.ingest.corpus.header import SEARCHED_LINES, Columns, FirstLines, Line
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.records import Record
from tailwh.warehouse.errors import Notices, TailwhError, first_line, unknown


@contextmanager
def _workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    except TailwhError:
        raise
    except Exception as error:  # openpyxl lets those of zipfile and of its XML parser through
        raise TailwhError(f"Cannot read {name} as a workbook: {first_line(error)}") from None


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return str(unescape(value))  # a carriage return is stored as _x000D_
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)


def _head(sheet: Any, options: ReadOptions) -> list[Line]:
    sheet.reset_dimensions()  # some writers record them wrongly, which would cut the table short
    first = options.header_row or 1
    rows = islice(sheet.iter_rows(min_row=first, values_only=True), SEARCHED_LINES)
    return [Line(number, list(map(_text, row))) for number, row in enumerate(rows, first)]


def _choose_sheet(book: Any, name: str, options: ReadOptions, notices: Notices) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet:
        if options.sheet not in sheets:
            raise unknown("sheet", options.sheet, sheets)
        return sheets[options.sheet]
    heads = {title: _head(sheet, options) for title, sheet in sheets.items()}
    used = [title for title, head in heads.items() if any(line.filled for line in head)]
    if len(used) < 2:
        return sheets[next(iter(used or sheets))]
    fitting = [title for title in used if FirstLines(heads[title], options).candidates]
    if len(fitting) != 1:
        titles = ", ".join(map(repr, fitting or used))
        raise TailwhError(f"{name} has the sheets {titles}. Choose one with --sheet.")
    notices.once("sheet", f"{name}: only the sheet {fitting[0]!r} is read. --sheet names another.")
    return sheets[fitting[0]]


def _check_cell(cell: Any, where: str, field: str, notices: Notices) -> None:
    """A spreadsheet turns what is typed into numbers, dates and formulas."""
    if cell.data_type == "e":
        raise TailwhError(f"{where}: {field!r} holds the error {cell.value}. Repair that cell.")
    if cell.value is None:
        message = "is empty, or a formula that was never computed, and is read as empty."
        notices.once("empty cell", f"{where}: {field!r} {message}")
    elif not isinstance(cell.value, str):
        message = f"is not stored as text, and is read as {_text(cell.value)!r}."
        notices.once("typed cell", f"{where}: {field!r} {message}")


def read_sheet(
    file: IO[bytes], name: str, options: ReadOptions, notices: Notices
) -> Iterator[Record]:
    import openpyxl

    with _workbook_errors(name), warnings.catch_warnings(action="ignore"):  # of styles and such
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    with _workbook_errors(name), closing(book):
        sheet = _choose_sheet(book, name, options, notices)
        header = FirstLines(_head(sheet, options), options).header(name, notices, "row")
        columns = Columns(header.cells, f"{name}, row {header.number}", options)
        scored = [index for index in columns.read if columns.titles[index] not in options.groups]
        for number, row in enumerate(sheet.iter_rows(min_row=header.number + 1), header.number + 1):
            where, cells = f"{name}, row {number}", [_text(cell.value) for cell in row]
            if not any(cell.strip() for cell in cells):
                continue
            for index in scored:
                if index < len(row):
                    _check_cell(row[index], where, columns.titles[index], notices)
            cells += [""] * (len(columns.titles) - len(cells))
            beyond = enumerate(cells[len(columns.titles) :], len(columns.titles) + 1)
            notes = {f"column_{column}": cell for column, cell in beyond if cell}
            yield where, columns.record(cells, where, notices) | notes
