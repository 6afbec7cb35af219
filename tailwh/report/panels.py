"""Draws one panel: a dot for each series, or a curve."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tailwh.output.tables import is_numeric
from tailwh.output.terminal import inert
from tailwh.report.charts import Panel, Row
from tailwh.report.series import Series, plain

BOUNDS_COLOUR, GREY = "#ececec", "#555555"
_LOG_SPAN = 20  # from this ratio of the largest x to the least, "auto" is logarithmic


def label(text: str) -> str:
    return inert(text).replace("$", r"\$").replace(r"\n", "\n")


def _axis_label(text: str, series: list[Series]) -> str:
    """{column} stands for that column's value."""
    row: Row = next((point["row"] for one in series for point in one.points), {})
    for name, value in row.items():
        text = text.replace(f"{{{name}}}", str(value).replace("_", " "))
    return label(text)


def _values(panel: Panel, points: list[Row], key: str) -> list[float]:
    """What cannot be drawn is NaN."""
    values = []
    for point in points:
        value, per = point.get(key), point.get("per", 1) if key != "null" else 1
        value = math.nan if value is None or not per else float(value) / float(per)
        drawable = math.isfinite(value) and (value > 0 or panel.y_scale != "log")
        values.append(value if drawable else math.nan)
    return values


def _estimates(panel: Panel, points: list[Row]) -> list[list[float]]:
    return [_values(panel, points, key) for key in ("y", "low", "high", "control")]


def draw_dots(axes: Any, panel: Panel, series: list[Series]) -> None:
    if panel.series:  # runs keep their line in every panel, so that one column of names serves
        series = [one for one in series if one.points]
    for place, one in enumerate(series):
        style = {"color": one.colour, "marker": one.marker, "linestyle": "none", "markersize": 5}
        y, low, high, control = _estimates(panel, one.points)
        axes.hlines([place] * len(y), low, high, color=one.colour, linewidth=1.3)
        axes.plot(control, [place + 0.22] * len(y), fillstyle="none", alpha=0.7, **style)
        axes.plot(y, [place] * len(y), **style)
    axes.set_yticks(range(len(series)), [one.label for one in series])
    axes.set(ylim=(len(series) - 0.4, -0.6), xlabel=_axis_label(panel.y_label, series))
    named = bool(panel.series) or axes.get_subplotspec().is_first_col()
    axes.tick_params(axis="y", length=0, labelleft=named)
    axes.locator_params(axis="x", nbins="auto", min_n_ticks=3, steps=[1, 2, 2.5, 5, 10])
    axes.ticklabel_format(axis="x", scilimits=(-3, 6), useMathText=True)
    axes.grid(axis="x", color=BOUNDS_COLOUR)
    if panel.y_scale == "log":
        axes.set_xscale("log")
    nulls = _values(panel, [point for one in series for point in one.points], "null")
    if nulls and math.isfinite(nulls[0]):
        axes.axvline(nulls[0], color=GREY, linewidth=0.8, zorder=1)


def _x_scale(panel: Panel, xs: list[Any]) -> str:
    if panel.x_scale == "even" or not is_numeric(xs):
        return "even"
    if panel.x_scale != "auto":
        return panel.x_scale
    positive = [x for x in xs if x is not None and x > 0]
    if not positive or max(positive) < _LOG_SPAN * min(positive):
        return "linear"
    return "symlog" if any(x is not None and x <= 0 for x in xs) else "log"


def _draw_series(axes: Any, panel: Panel, one: Series, xs: list[float], points: list[Row]) -> None:
    style: dict[str, Any] = {"color": one.colour, "marker": one.marker, "markersize": 3.5}
    style["linewidth"] = 1
    if one.is_baseline:
        style |= {"linewidth": 2.5, "zorder": 1.5}
    elif panel.series and len(points) == 1:
        style["markersize"] = 7
    y, low, high, control = _estimates(panel, points)
    axes.vlines(xs, low, high, color=one.colour, linewidth=0.9, alpha=0.65)
    for x, height, point in zip(xs, y, points, strict=True):
        if point.get("tag") is not None and math.isfinite(x + height):
            tag = f"{point['tag']:g}" if isinstance(point["tag"], float) else plain(point["tag"])
            where = {
                "xytext": (5, -7) if not one.is_baseline else (-5, 4),
                "textcoords": "offset points",
            }
            align = "right" if one.is_baseline else "left"
            axes.annotate(tag, (x, height), fontsize=7, color=one.colour, ha=align, **where)
    joined = panel.style != "scatter"
    if joined and not panel.series and not np.isnan(low).all():
        # Too sparse for an interval: shown, but faintly.
        axes.plot(xs, np.where(np.isnan(low), y, np.nan), linestyle="none", alpha=0.3, **style)
        y = list(np.where(np.isnan(low), np.nan, y))
    axes.plot(xs, control, linestyle=":", fillstyle="none", alpha=0.55, **style)
    axes.plot(xs, y, linestyle="-" if joined else "none", **style)


def _draw_null(axes: Any, panel: Panel, points: list[Row], spot: Callable[[Any], float]) -> None:
    nulls = zip((spot(point["x"]) for point in points), _values(panel, points, "null"), strict=True)
    line = sorted(pair for pair in nulls if math.isfinite(sum(pair)))
    if len({y for _, y in line}) == 1:
        axes.axhline(line[0][1], color=GREY, linewidth=0.8, zorder=0)
    elif line:
        axes.plot(*zip(*line, strict=True), color=GREY, linewidth=0.8, zorder=0)


def draw_curves(axes: Any, panel: Panel, series: list[Series]) -> str:
    """Returns the scale of the x axis."""
    points = [point for one in series for point in one.points]
    everywhere = [point["x"] for point in points]
    scale = _x_scale(panel, everywhere)
    names = list(dict.fromkeys(everywhere)) if scale == "even" else []

    def spot(x: Any) -> float:
        if names:
            return names.index(x)
        return math.nan if x is None or (scale == "log" and x <= 0) else float(x)

    # Side by side, so that intervals do not hide each other.
    spots = [x for x in map(spot, everywhere) if math.isfinite(x)] or [1]
    span = math.log(max(spots) / min(spots)) if scale == "log" else max(spots) - min(spots)
    apart = not (panel.style == "scatter" or panel.series or scale == "symlog")
    step = span * min(0.006, 0.04 / len(series)) * apart
    for number, one in enumerate(series):
        ordered = one.points
        if panel.series:
            ordered = sorted(ordered, key=lambda point: np.nan_to_num(spot(point["x"])))
        shift = (number - (len(series) - 1) / 2) * step
        xs = [spot(point["x"]) for point in ordered]
        xs = [x * math.exp(shift) if scale == "log" else x + shift for x in xs]
        _draw_series(axes, panel, one, xs, ordered)
    _draw_null(axes, panel, points, spot)
    if panel.style == "bounds":
        root = np.linspace(0, 1, 101)
        simpson = root**2
        axes.fill_between(simpson, -simpson, root - simpson, color=BOUNDS_COLOUR, lw=0, zorder=-1)
    axes.set(xlabel=_axis_label(panel.x_label, series), ylabel=_axis_label(panel.y_label, series))
    axes.set_yscale(panel.y_scale)
    if scale == "symlog":
        axes.set_xscale(scale, linthresh=min(x for x in spots if x > 0))
    elif scale == "log":
        axes.set_xscale(scale)
    if names:
        ticks = [f"{x:g}" if isinstance(x, float) else plain(x) for x in names]
        long = sum(map(len, ticks)) > (24 if panel.facet else 60)
        axes.set_xticks(
            range(len(names)), ticks, rotation=45 * long, ha="right" if long else "center"
        )
    return scale
