"""Prepares a result's table and caption for the report, so that the two agree."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tailwh.output.short import ShortColumn, short_form
from tailwh.output.tables import CELL_CHARACTERS, RUN_COLUMNS, Table
from tailwh.warehouse.sql.analyses import Analysis

_MOST_ROWS = 500
_NAMES = (*RUN_COLUMNS, "versus", "judge")
_LONGEST_WORD = 24
_NUMBER_AND_INTERVAL = " [95% CI]"


class Column(NamedTuple):
    """Holds a column's cells, and the kind that decides how they align and wrap."""

    title: str
    cells: list[str]
    kind: str  # number, run, prose or word


@dataclass
class Grid:
    """Holds a table as it is shown. A run that all rows share is named once, above them."""

    columns: list[Column]
    shared: dict[str, str]
    left_out: int  # rows

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


def _column(column: ShortColumn) -> Column:
    most = CELL_CHARACTERS
    title = column.title.replace("95% CI", "95%\N{NO-BREAK SPACE}CI")
    cells = [cell if len(cell) <= most else f"{cell[: most - 1]}…" for cell in column.cells]
    if column.numeric or column.title.endswith(_NUMBER_AND_INTERVAL):
        return Column(title, cells, "number")
    if column.title in _NAMES:
        return Column(title, cells, "run")
    return Column(title, cells, "prose" if max(map(len, cells)) > _LONGEST_WORD else "word")


def grid(table: Table, columns: list[str] | None = None) -> Grid:
    shown = Table(table.columns, table.rows[:_MOST_ROWS])
    made = list(map(_column, short_form(shown, ",".join(columns or ()))))
    is_long = len(shown.rows) > 1 and columns is not None
    shared = {
        column.title: column.cells[0]
        for column in made
        if is_long and column.title in _NAMES and len(set(column.cells)) == 1
    }
    rest = [column for column in made if column.title not in shared]
    return Grid(rest or made, shared if rest else {}, len(table.rows) - len(shown.rows))


def _sentences(text: str) -> list[list[str]]:
    return [sentence.split(" ") for sentence in re.split(r"(?<=[.?]) ", text)]


def _named(sentence: list[str]) -> set[str]:
    """Returns the words that may name columns. In mid-sentence, only an underscore tells."""
    return {sentence[0], *re.findall(r"\w+_\w+", " ".join(sentence))}


def shown_columns(analysis: Analysis, table: Table) -> list[str]:
    """Returns the header's Table, and any further column that the caption explains."""
    listed = table.for_reading(analysis.header.get("Table")).columns
    text = " ".join(analysis.header.get(key, "") for key in ("Reading", "Note"))
    named = {name for sentence in _sentences(text) for name in _named(sentence)}
    further = [name for name in table.columns if name in named and name not in listed]
    filled = (n for n in further if any(v is not None for v in table.select([n]).values(0)))
    return [*listed, *filled]


def caption(text: str, columns: list[str], shown: list[str]) -> list[tuple[str, bool]]:
    """Splits a caption into words and names of columns. It explains no column that is hidden."""
    hidden = set(columns) - set(shown)
    kept = (s for s in _sentences(text) if s[0] not in hidden or _named(s) & set(shown))
    sentences = map(" ".join, kept)
    names = "|".join(map(re.escape, shown)) or "(?!)"
    # A name is marked where it has an underscore, or begins a sentence.
    marked = rf"((?:^|(?<=\. ))(?:{names})\b|\b[a-z]\w*_\w+)"
    parts = re.split(marked, " ".join(sentences))
    return [(part, bool(number % 2)) for number, part in enumerate(parts) if part]
