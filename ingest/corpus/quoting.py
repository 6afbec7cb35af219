"""Tab-separated files come quoted, as CSV is, and raw. A file's own rows show which it is."""

import csv
from collections.abc import Iterable, Iterator

from tailwh.ingest.corpus.header import Columns
from tailwh.warehouse.errors import Notices, TailwhError


def _quoted_rows(lines: Iterable[str], first: int) -> Iterator[tuple[int, list[str], list[str]]]:
    """Gives each row with a quotation mark: its line, its cells if quotes count, its lines."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line.rstrip("\r\n"))
            yield line

    for cells in csv.reader(take(), delimiter="\t", strict=True):
        if '"' in taken[0]:
            yield first, cells, taken.copy()
        first += len(taken)
        taken.clear()


def _sign(cell: str) -> str:
    if not cell.startswith('"'):
        return "bare"  # a writer that quotes would have quoted this cell
    return "doubled" if '""' in cell[1:-1] else "enclosed"


def is_quoted(
    lines: Iterable[str], name: str, header_line: int, columns: Columns, notices: Notices
) -> bool:
    """`lines` begin with the header."""
    signs: dict[str, int] = {}  # the first line that shows each
    try:
        for number, cells, raw_lines in _quoted_rows(lines, header_line):
            raw_rows = [line.split("\t") for line in raw_lines if line.strip()]
            if number == header_line:
                if raw_rows[0] != cells:
                    return True
            elif not all(map(columns.fit, raw_rows)):
                return True
            elif not columns.fit(cells):
                return False
            elif len(raw_lines) > 1:
                signs.setdefault("doubled" if '""' in "\n".join(raw_lines) else "joins", number)
            else:
                for cell in raw_rows[0]:
                    if '"' in cell:
                        signs.setdefault(_sign(cell), number)
    except csv.Error:
        if "doubled" in signs:
            _say(name, signs["doubled"], notices, quoted=False)
        return False
    if "doubled" in signs and "bare" not in signs:
        return True
    if "joins" in signs and ("doubled" in signs or "bare" not in signs):
        raise TailwhError(
            f"{name}, line {signs['joins']} opens a quotation that closes on a later line.\n"
            "Pass --quoting none if each line is a row, or --quoting csv if that is one cell."
        )
    quoted = "doubled" in signs or "bare" not in signs
    if doubtful := [line for sign, line in signs.items() if sign != "bare"]:
        _say(name, min(doubtful), notices, quoted=quoted)
    return quoted


def _say(name: str, line: int, notices: Notices, *, quoted: bool) -> None:
    reading = (
        "are removed. --quoting none keeps them"
        if quoted
        else "are kept as text, since other cells are not quoted. --quoting csv removes them"
    )
    notices.once("quoting", f"{name}, line {line}: quotation marks around a cell {reading}.")
