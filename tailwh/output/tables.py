"""A result in memory, and its values as a reader wants them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tailwh.output.terminal import visible
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.sql.session import Statement

RUN_COLUMNS = ("run", "oracle_run", "run_a", "run_b", "baseline")
CELL_CHARACTERS = 240
_UNGROUPED = ("doc", "pos", "seed", "_id", "_ids", "_start", "_end", "_pos")


@dataclass
class Table:
    """A query's columns and rows."""

    columns: list[str]
    rows: list[tuple[Any, ...]]

    @classmethod
    def fetch(cls, statement: Statement) -> "Table":
        cursor = statement.cursor()
        return cls([column[0] for column in cursor.description], cursor.fetchall())

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def values(self, index: int) -> list[Any]:
        return [row[index] for row in self.rows]

    def select(self, names: Sequence[str]) -> "Table":
        indices = [self.columns.index(name) for name in names]
        return Table(list(names), [tuple(row[index] for index in indices) for row in self.rows])

    def for_reading(self, names: str | None) -> "Table":
        """Gives the columns that an analysis's header lists, less those with nothing to show."""
        listed = [name.strip() for name in (names or "").split(",") if name.strip() in self.columns]
        if not listed:
            return self
        if "subset" in self.columns and "subset" not in listed:  # or rows could not be told apart
            listed.insert(sum(name in RUN_COLUMNS for name in listed), "subset")
        # Without it, differences would pass for values.
        if "baseline" in self.columns and "baseline" not in listed:
            listed.insert(listed.index("run") + 1 if "run" in listed else 0, "baseline")
        filled = [
            name
            for name in listed
            if any(value is not None for value in self.values(self.columns.index(name)))
        ]
        return self.select(filled or listed)

    def relabelled(self, labels: Mapping[str, str]) -> "Table":
        """Gives the table with labels in place of runs' names."""
        rows = (
            [
                tuple(
                    labels.get(value, value) if name in RUN_COLUMNS else value
                    for name, value in zip(self.columns, row, strict=True)
                )
                for row in self.rows
            ]
            if labels
            else self.rows
        )
        return Table(self.columns, rows)


def column_places(columns: Sequence[str], asked: Sequence[str] | None) -> list[int]:
    """Says where the columns that a user asked for stand. None asks for all."""
    if asked is None:
        return list(range(len(columns)))
    if not asked:
        raise TailwhError(f"Name at least one column of: {', '.join(columns)}.")
    for name in asked:
        if name not in columns:
            raise unknown("column", name, columns)
    return [columns.index(name) for name in dict.fromkeys(asked)]


def column_names(given: str | Sequence[str] | None) -> list[str] | None:
    names = given.split(",") if isinstance(given, str) else given
    return None if names is None else [name.strip() for name in names if name.strip()]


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


def whole_text(value: Any, column: str = "") -> str:
    """Numbers are rounded, and text is inert."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value) if column.endswith(_UNGROUPED) else f"{value:,}"
    if isinstance(value, float | Decimal):
        return rounded(float(value))
    if isinstance(value, list | tuple):
        # Commas within the numbers would read as those between them.
        items = (str(item) if type(item) is int else whole_text(item) for item in value)
        return f"[{', '.join(items)}]"
    return visible(str(value))


def cell_text(value: Any, column: str = "") -> str:
    """Gives what `whole_text` does, with an ellipsis for the end of a long text."""
    text = whole_text(value, column)
    return text if len(text) <= CELL_CHARACTERS else text[: CELL_CHARACTERS - 1] + "…"


def is_numeric(values: Sequence[Any]) -> bool:
    return all(value is None or type(value) in (int, float, Decimal) for value in values)
