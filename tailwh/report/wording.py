"""Puts names, counts and estimates into the sentences of a report's opening."""

import math
from collections.abc import Iterable

from tailwh.output.short import to_interval
from tailwh.output.tables import cell_text
from tailwh.report.charts import Row

_MOST_NAMES = 6
_MOST_TIMES = 100
# A 95% interval misses 0 four times in five once the effect is 1.96 + 0.84 standard errors.
_FOR_POWER = (1.96 + 0.84) / 1.96


def listed(names: Iterable[str], plural: str = "runs") -> str:
    *first, last = unique = list(dict.fromkeys(names))
    if len(unique) > _MOST_NAMES:
        return f"{len(unique)} {plural} (from {first[0]} to {last})"
    return f"{', '.join(first)} and {last}" if first else last


def counted(numbers: Iterable[int], noun: str) -> str:
    """Gives one count, or the range of several."""
    low, high = min(numbers := list(numbers)), max(numbers)
    amount = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return f"{amount} {noun}{'s' * (high != 1)}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def ends(row: Row, column: str) -> tuple[float | None, float | None]:
    """A further estimate's interval bears its name, and the main one's does not."""
    prefix = f"{column}_" if f"{column}_ci_low" in row else ""
    return row[f"{prefix}ci_low"], row[f"{prefix}ci_high"]


def with_interval(row: Row, column: str) -> str:
    value, low, high = to_interval(row[column], *ends(row, column))
    return cell_text(row[column]) if "–" in (low, high) else f"{value} [{low}, {high}]"


def side(row: Row, column: str, null: float = 0) -> int:
    """Returns 1 or -1 if the whole interval lies above or below the null, and otherwise 0."""
    low, high = ends(row, column)
    return 0 if low is None or high is None else (low > null) - (high < null)


def times_needed(row: Row, column: str, nulls: Iterable[float] = (0,)) -> float | None:
    """Estimates how many times the data would decide, if the effect is as large as it looks.

    An interval narrows with the root of the data, and must clear all the nulls. The answer is
    None without an interval, and infinite if the estimate is too near to them.
    """
    (low, high), value, nulls = ends(row, column), row[column], list(nulls)
    if low is None or high is None or value is None:
        return None
    above, below = value - max(nulls), min(nulls) - value
    distance, margin = (above, value - low) if above > 0 else (below, high - value)
    times = (_FOR_POWER * margin / distance) ** 2 if distance > 0 else math.inf
    return max(2, float(f"{times:.1g}")) if times <= _MOST_TIMES else math.inf


def more_data(row: Row, column: str, unit: str, count: int, nulls: Iterable[float] = (0,)) -> str:
    """Says what would decide an open question. The row rests on `count` of the `unit`."""
    times = times_needed(row, column, nulls)
    if times is None:
        return f"There is no interval, since the {unit} are too few or too much alike."
    if math.isinf(times):
        return (
            f"The measured difference is so small that {_MOST_TIMES} times as many {unit} might "
            "not confirm it. Four times as many would halve the interval."
        )
    total = float(f"{times * count:.2g}")
    return (
        f"If the difference is as large as it looks, about {times:.0f} times as many {unit} "
        f"({total:,.0f}) would probably show it."
    )
