"""The short form of a table, for a paper: each estimate beside its interval, and rounded to it."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tailwh.output.tables import Table, is_numeric, whole_text
from tailwh.output.terminal import inert

_MOST_DIGITS = 7  # what float32 holds


@dataclass
class ShortColumn:
    """A column's cells as they are printed."""

    title: str
    cells: list[str]
    numeric: bool


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _to_place(value: float, place: int, *, scientific: bool) -> str:
    """`place` is the power of ten of the last digit."""
    number = Decimal(value).quantize(Decimal(1).scaleb(place))
    if scientific:
        return re.sub(r"e\+?", "e", f"{number:e}") if number else "0"
    return f"{number:z,f}"


def to_interval(estimate: Any, low: Any, high: Any) -> list[str]:
    """Rounds all three to the second digit of the margin of error."""
    given = [estimate, low, high]
    if not all(value is not None and math.isfinite(value) for value in given) or low >= high:
        return [whole_text(value) for value in given]
    estimate, low, high = values = list(map(float, given))
    # A lopsided interval gets the digits of its shorter side, but at most one more.
    margin = max(min(estimate - low, high - estimate), (high - low) / 20)
    largest = _exponent(max(map(abs, values)))
    place = max(_exponent(float(f"{margin:.1e}")) - 1, largest + 1 - _MOST_DIGITS)
    return [_to_place(value, place, scientific=not -4 <= largest < 9) for value in values]


def _holds(table: Table, names: list[str]) -> bool:
    """Says whether the first column can be the estimate that the other two bound."""
    rows = table.select(names).rows
    if not all(map(is_numeric, rows)) or any(type(row[0]) is int for row in rows):
        return False
    return not any(
        value < low or value > high for value, low, high in rows if None not in (value, low, high)
    )


def _intervals(table: Table) -> dict[str, list[str]]:
    """Gives each estimate's two ends. The main estimate stands before ci_low, and before any se."""
    ends = {name: [f"{name}_ci_low", f"{name}_ci_high"] for name in table.columns}
    if "ci_low" in table.columns:
        before = [name for name in table.columns[: table.columns.index("ci_low")] if name != "se"]
        ends |= {name: ["ci_low", "ci_high"] for name in before[-1:]}
    return {
        name: pair
        for name, pair in ends.items()
        if set(pair) <= set(table.columns) and _holds(table, [name, *pair])
    }


def short_form(table: Table, reading_columns: str | None) -> list[ShortColumn]:
    """An interval is shown if its ends are among the columns for reading. It rounds either way."""
    shown = table.for_reading(reading_columns)
    intervals = _intervals(table) if len(set(table.columns)) == len(table.columns) else {}
    joined = {n: ends for n, ends in intervals.items() if {n, *ends} <= set(shown.columns)}
    columns = []
    for index, name in enumerate(shown.columns):
        if any(name in ends for ends in joined.values()):
            continue
        values = shown.values(index)
        title, cells = inert(name), [whole_text(value, name) for value in values]
        if name in intervals:
            triples = table.select([name, *intervals[name]]).rows
            texts = [to_interval(*triple) for triple in triples]
            cells = [
                f"{value} [{low}, {high}]"
                if name in joined and (low, high) != ("–", "–")
                else value
                for value, low, high in texts
            ]
        if name in joined:
            title += " [95% CI]"
        columns.append(ShortColumn(title, cells, is_numeric(values)))
    return columns
