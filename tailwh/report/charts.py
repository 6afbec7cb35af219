"""Reads the Chart lines of an analysis's header, and finds the points that they ask for."""

import shlex
from dataclasses import dataclass, fields, replace
from typing import Any

import duckdb

from tailwh.output.tables import Table, is_numeric
from tailwh.report.quantities import in_words
from tailwh.warehouse.errors import TailwhError, first_line, unknown
from tailwh.warehouse.sql import declarations
from tailwh.warehouse.sql.analyses import Analysis
from tailwh.warehouse.sql.quoting import identifier

Row = dict[str, Any]
_ANY_TYPE = ("x", "facet", "series", "tag", "x_names", "where")
_CHOICES = {
    "x_scale": ("linear", "log", "even", "auto"),
    "share": ("curves", "all", "none"),
    "y_scale": ("linear", "log"),
    "style": ("lines", "scatter", "bounds", "curve"),
}


@dataclass(frozen=True)
class Panel:
    """Holds a Chart line. The settings up to `where` are columns, or SQL expressions over them."""

    y: str
    x: str = ""  # without it, one dot per run
    control: str = ""
    null: str = ""  # the y that means no effect
    per: str = ""  # divides the estimate, its interval and its control
    facet: str = ""  # each of its values gets a copy of the panel
    series: str = ""  # each of its values gets a curve or a dot, in place of each run
    tag: str = ""  # text beside each point
    x_names: str = ""  # takes the place of x where some row has no x
    where: str = ""  # only these rows are drawn
    baseline: str = ""  # the series to draw in grey, behind the others
    share: str = "curves"  # whether the panel's copies have the same axes
    y_label: str = ""
    x_label: str = ""
    value_label: str = ""  # names y in the legend, beside its control
    null_label: str = ""
    control_label: str = "sampled control"
    x_scale: str = ""  # by default, logarithmic for a size, a step or a KL
    y_scale: str = ""
    style: str = "lines"


def _panel(line: str) -> Panel:
    settings, known = {}, [field.name for field in fields(Panel)]
    for word in shlex.split(line):
        key, _, value = word.partition("=")
        if key not in known:
            raise unknown("setting", key, known)
        if value not in _CHOICES.get(key, [value]):
            raise unknown(key, value, _CHOICES[key])
        settings[key] = value
    if not settings.get("y"):
        raise TailwhError("Say what to draw, such as y=gap.")
    labels = {f"{axis}_label": in_words(settings.get(axis, "")) for axis in "xy"}
    return Panel(**labels | settings)


def panels(analysis: Analysis) -> list[Panel]:
    try:
        return [_panel(line) for line in analysis.charts]
    except (ValueError, TailwhError) as error:
        raise TailwhError(f"A Chart line of {analysis.name} is wrong: {error}") from None


def less_baseline(analysis: Analysis, baseline: str) -> list[Panel]:
    """Returns the panels that show differences, without what holds only of a run's own value."""
    changed = declarations.subtracted(analysis.header)
    found = [panel for panel in panels(analysis) if panel.y in changed and not panel.per]
    return [
        replace(
            panel,
            y_label=f"{panel.y_label}\ndifference from {baseline}",
            y_scale="linear",
            control=panel.control if panel.control in changed else "",
            null="0",
            null_label="no difference",
            style="lines" if panel.style in ("bounds", "curve") else panel.style,
        )
        for panel in found
    ]


def _evaluate(expression: str, table: Table) -> list[Any]:
    columns = dict(zip(table.columns, map(list, zip(*table.rows, strict=True)), strict=True))
    if expression in columns:
        return columns[expression]
    if expression.isidentifier():
        raise unknown("column", expression, columns)
    used = {name: values for name, values in columns.items() if name in expression}
    used["_row"] = list(range(len(table.rows)))
    # Small integers would otherwise overflow in a product.
    casts = {n: "::HUGEINT" * (int in map(type, values)) for n, values in used.items()}
    lists = ", ".join(f"unnest(?){cast} AS {identifier(name)}" for name, cast in casts.items())
    try:
        rows = duckdb.execute(f"SELECT {expression}\nFROM (SELECT {lists})", list(used.values()))
        return [value for (value,) in rows.fetchall()]
    except (duckdb.Error, ValueError, OverflowError) as error:
        raise TailwhError(f"{expression}: {first_line(error)}") from None


def _interval(y: str, columns: list[str]) -> dict[str, str]:
    """A further estimate's interval bears its name. The main one's follows it, after any se."""
    after = columns[columns.index(y) + 1 :] if y in columns else []
    prefix = "" if [name for name in after if name != "se"][:1] == ["ci_low"] else f"{y}_"
    ends = {"low": f"{prefix}ci_low", "high": f"{prefix}ci_high"}
    return ends if set(ends.values()) <= set(columns) else {}


def points(panel: Panel, table: Table) -> list[Row]:
    """Gives each row's value of each setting, and the low and high ends of its interval."""
    settings = ("y", "control", "null", "per", *_ANY_TYPE)
    wanted = {key: getattr(panel, key) for key in settings}
    wanted |= _interval(panel.y, table.columns)
    found = [{"row": row} for row in table.records()]
    for key, expression in wanted.items():
        values = _evaluate(expression, table) if expression else []
        if key not in _ANY_TYPE and not is_numeric(values):
            raise TailwhError(f"{key} must be a number, and {expression} is not.")
        for point, value in zip(found, values, strict=False):
            point[key] = value
    found = [point for point in found if point.get("where", True)] or found
    if panel.x_names and any(point["x"] is None for point in found):
        return [point | {"x": point["x_names"]} for point in found]
    return found
