"""Results for reading: rounded, and no wider than 100 columns."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby, zip_longest
from typing import Any

from rich.cells import cell_len, chop_cells

from tailwh.output.terminal import inert, visible
from tailwh.warehouse.sql.session import Statement

WIDTH = 100
_GAP = "  "
_CELL_CHARACTERS = 240
_NARROWEST_TEXT = 24
_LABELS = ("run", "oracle_run", "run_a", "run_b")
_UNGROUPED = ("doc", "pos", "seed", "_id", "_start", "_end", "_pos")


@dataclass
class Table:
    columns: list[str]
    rows: list[tuple[Any, ...]]

    @classmethod
    def fetch(cls, statement: Statement) -> "Table":
        cursor = statement.cursor()
        return cls([column[0] for column in cursor.description], cursor.fetchall())

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def select(self, names: Sequence[str]) -> "Table":
        indices = [self.columns.index(name) for name in names]
        return Table(list(names), [tuple(row[index] for index in indices) for row in self.rows])

    def for_reading(self, names: str | None) -> "Table":
        """The columns that an analysis's header lists, less those with nothing to show."""
        if not names:
            return self
        records = self.records()
        listed = [name.strip() for name in names.split(",") if name.strip() in self.columns]
        return self.select([n for n in listed if any(r[n] is not None for r in records)] or listed)


def rounded(value: float) -> str:
    size = abs(value)
    if not math.isfinite(value) or value == 0:
        return f"{value:g}".replace("-0", "0")
    if size < 1e-4 or size >= 1e9:
        return re.sub(r"\.?0*e([-+])0?", r"e\1", f"{value:.2e}")
    if size >= 1000:
        return f"{value:,.0f}"
    if 0.999 < size < 1:  # not yet 1, and often that is the point
        return f"{value:.{min(7, 1 - math.floor(math.log10(1 - size)))}g}"
    return f"{value:.4g}" if size >= 0.1 else f"{value:.3g}"


def cell_text(value: Any, column: str = "") -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value) if column.endswith(_UNGROUPED) else f"{value:,}"
    if isinstance(value, float | Decimal):
        return rounded(float(value))
    if isinstance(value, list):
        return f"[{', '.join(map(cell_text, value))}]"
    text = str(value)
    return visible(text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…")


def is_numeric(values: Sequence[Any]) -> bool:
    return all(value is None or type(value) in (int, float, Decimal) for value in values)


@dataclass
class _Column:
    cells: list[str]  # the title first
    numeric: bool
    width: int

    def lines(self, row: int) -> list[str]:
        text = self.cells[row]
        wrapped = [text] if cell_len(text) <= self.width else textwrap.wrap(text, self.width)
        lines = [piece for line in wrapped for piece in chop_cells(line, self.width)]
        pads = [" " * (self.width - cell_len(line)) for line in lines]
        return [p + s if self.numeric else s + p for p, s in zip(pads, lines, strict=True)]


def _total(columns: list[_Column]) -> int:
    return sum(column.width for column in columns) + len(_GAP) * (len(columns) - 1)


def _panels(columns: list[_Column]) -> list[list[_Column]]:
    """Wrap the widest text. If that is not enough, go on below, repeating the first column."""
    texts = [column for column in columns if not column.numeric]
    while _total(columns) > WIDTH and texts:
        widest = max(texts, key=lambda column: column.width)
        if widest.width <= _NARROWEST_TEXT:
            break
        widest.width -= 1
    panels = [columns[:1]]
    for column in columns[1:]:
        if _total([*panels[-1], column]) > WIDTH:
            panels.append(columns[:1])
        panels[-1].append(column)
    return panels


def _grid(table: Table) -> Iterator[str]:
    columns = []
    for index, name in enumerate(table.columns):
        values = [row[index] for row in table.rows]
        cells = [inert(name), *(cell_text(value, name) for value in values)]
        numeric = is_numeric(values) and len(name) <= 40
        columns.append(_Column(cells, numeric, max(1, *map(cell_len, cells))))
    for number, panel in enumerate(_panels(columns)):
        if number:
            yield ""
        for row in range(len(table.rows) + 1):
            for pieces in zip_longest(*(column.lines(row) for column in panel)):
                cells = [p or " " * c.width for p, c in zip(pieces, panel, strict=True)]
                yield _GAP.join(cells).rstrip()
            if not row:
                yield _GAP.join("─" * column.width for column in panel)


def render(table: Table, *, by_run: bool = False) -> Iterator[str]:
    """With `by_run`, a run of several rows gets a heading in place of a column of its name."""
    labels = [name for name in _LABELS if name in table.columns] if by_run else []
    if len(set(table.select(labels).rows)) == len(table.rows):
        labels = [name for name in labels if name == "oracle_run"]
    rest = [name for name in table.columns if name not in labels]
    keys = table.select(labels).rows
    if not labels or not rest or not keys:
        yield from _grid(table)
        return
    keyed = zip(keys, table.select(rest).rows, strict=True)
    for number, (key, group) in enumerate(groupby(keyed, key=lambda pair: pair[0])):
        if number:
            yield ""
        heading = "   ".join(f"{n}: {v}" for n, v in zip(labels, key, strict=True) if v is not None)
        yield from chop_cells(inert(heading), WIDTH)
        yield from _grid(Table(rest, [row for _, row in group]))
