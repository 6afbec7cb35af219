"""Draws one panel: a dot for each series, or a curve."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from tailwh.output.tables import is_numeric
from tailwh.output.terminal import inert
from tailwh.report.charts import Panel, Row
from tailwh.report.quantities import in_words, is_read_in_ratios
from tailwh.report.series import Series, plain

BOUNDS_COLOUR, GREY = "#ececec", "#555555"
_LOG_SPAN = 20  # from this ratio of the largest x to the least, "auto" is logarithmic


def label(text: str) -> str:
    return inert(text).replace("$", r"\$").replace(r"\n", "\n")


def axis_label(text: str, series: list[Series]) -> str:
    """{column} stands for that column's value."""
    row: Row = next((point["row"] for one in series for point in one.points), {})
    for name, value in row.items():
        text = text.replace(f"{{{name}}}", in_words(str(value)))
    return label(text)


def with_scales(panel: Panel, series: list[Series]) -> Panel:
    """Settles the scales that the Chart line leaves open."""
    points = [point for one in series for point in one.points]
    if not panel.y_scale:
        is_positive = all(point["y"] is None or point["y"] > 0 for point in points)
        in_ratios = is_read_in_ratios(axis_label(panel.y_label, series))
        panel = replace(panel, y_scale="log" if is_positive and in_ratios else "linear")
    xs = [point["x"] for point in points] if panel.x else []
    if panel.x_scale == "even" or not is_numeric(xs):
        return replace(panel, x_scale="even")
    if panel.x_scale not in ("", "auto"):
        return panel
    positive = [x for x in xs if x is not None and x > 0]
    is_wide = panel.x_scale == "auto" and positive and max(positive) >= _LOG_SPAN * min(positive)
    if not (positive and (is_wide or is_read_in_ratios(axis_label(panel.x_label, series)))):
        return replace(panel, x_scale="linear")
    return replace(panel, x_scale="symlog" if any(x is not None and x <= 0 for x in xs) else "log")


def _short_number(value: float, _: Any = None) -> str:
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size * (10 if unit == "k" else 1):
            return f"{value / size:g}{unit}"
    return f"{value:g}" if value == 0 or abs(value) >= 1e-3 else f"{value:.0e}".replace("e-0", "e-")


def plain_log_ticks(axis: Any) -> None:
    """Over a short span, powers of ten alone would leave it nearly bare."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log" and high < 5 * low:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    elif axis.get_scale() == "log" and high < 200 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    elif axis.get_scale() != "linear":  # over many decades, small ticks are only a blur
        axis.set_minor_locator(NullLocator())
    if axis.get_scale() != "linear":
        axis.set_major_formatter(FuncFormatter(_short_number))
        axis.set_minor_formatter(NullFormatter())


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


def null_style(panel: Panel) -> dict[str, Any]:
    return {"color": GREY, "linewidth": 0.8, "linestyle": "--" if panel.null_label else "-"}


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
    axes.set(ylim=(len(series) - 0.4, -0.6), xlabel=axis_label(panel.y_label, series))
    named = bool(panel.series) or axes.get_subplotspec().is_first_col()
    axes.tick_params(axis="y", length=0, labelleft=named)
    axes.locator_params(axis="x", nbins="auto", min_n_ticks=3, steps=[1, 2, 2.5, 5, 10])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 12):g}"))
    axes.set_gid("dots")
    axes.grid(axis="x", color=BOUNDS_COLOUR)
    if panel.y_scale == "log":
        axes.set_xscale("log")
    nulls = _values(panel, [point for one in series for point in one.points], "null")
    if nulls and math.isfinite(nulls[0]):
        axes.axvline(nulls[0], **null_style(panel), zorder=1)


def curve_through(xs: list[float], ys: list[float]) -> tuple[list[float], list[float]]:
    """Traces the curve that `gain_over_temperature` reads.

    Between two neighbours, it is the parabola through them and the next nearest point.
    """
    known = {round(x, 6): y for x, y in zip(xs, ys, strict=True) if math.isfinite(x + y)}
    places, heights = [], []
    for left, right in pairwise(sorted(known)):
        for x in map(float, np.linspace(left, right, 25)):
            others = sorted(known.keys() - {left, right}, key=lambda other: abs(other - x))
            used = [left, right, *others[:1]]
            weights = (math.prod((x - b) / (a - b) for b in used if b != a) for a in used)
            places.append(x)
            heights.append(sum(w * known[a] for w, a in zip(weights, used, strict=True)))
    return places, heights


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
        if point.get("tag") not in (None, "") and math.isfinite(x + height):
            tag = f"{point['tag']:g}" if isinstance(point["tag"], float) else plain(point["tag"])
            style_of_tag = {"fontsize": "small", "color": one.colour, "in_layout": False}
            axes.annotate(tag, (x, height), (0, 0), textcoords="offset points", **style_of_tag)
    if panel.style == "curve" and one.is_baseline:
        for heights, line, alpha in ((y, "-", 1), (control, ":", 0.55)):
            traced = curve_through(xs, heights)
            axes.plot(*traced, linestyle=line, alpha=alpha, **style | {"marker": None})
    joined = panel.style not in ("scatter", "curve")
    if joined and not panel.series and not np.isnan(low).all():
        # Too sparse for an interval: shown, but faintly.
        axes.plot(xs, np.where(np.isnan(low), y, np.nan), linestyle="none", alpha=0.3, **style)
        y = list(np.where(np.isnan(low), np.nan, y))
    dotted = "none" if panel.style == "curve" else ":"
    axes.plot(xs, control, linestyle=dotted, fillstyle="none", alpha=0.55, **style)
    axes.plot(xs, y, linestyle="-" if joined else "none", **style)


def _draw_null(axes: Any, panel: Panel, points: list[Row], spot: Callable[[Any], float]) -> None:
    nulls = zip((spot(point["x"]) for point in points), _values(panel, points, "null"), strict=True)
    line = sorted(pair for pair in nulls if math.isfinite(sum(pair)))
    if len({y for _, y in line}) == 1:
        axes.axhline(line[0][1], **null_style(panel), zorder=0)
    elif line:
        axes.plot(*zip(*line, strict=True), **null_style(panel), zorder=0)


def draw_curves(axes: Any, panel: Panel, series: list[Series]) -> None:
    points = [point for one in series for point in one.points]
    everywhere = [point["x"] for point in points]
    scale = panel.x_scale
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
    if any(point.get("tag") for point in points):
        axes.margins(0.12)
    if panel.style == "bounds":
        root = np.linspace(0, 1, 101)
        simpson = root**2
        axes.fill_between(simpson, -simpson, root - simpson, color=BOUNDS_COLOUR, lw=0, zorder=-1)
    axes.set(xlabel=axis_label(panel.x_label, series), ylabel=axis_label(panel.y_label, series))
    axes.set_yscale(panel.y_scale)
    if scale == "symlog":
        axes.set_xscale(scale, linthresh=min(x for x in spots if x > 0))
    elif scale == "log":
        axes.set_xscale(scale)
    if names:
        ticks = [f"{x:g}" if isinstance(x, float) else plain(x) for x in names]
        axes.set_xticks(range(len(names)), ticks, rotation=90 * (max(map(len, ticks)) > 8))
