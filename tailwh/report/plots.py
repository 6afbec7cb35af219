"""Draws an analysis's result. A run has the same colour and marker in every picture."""

import io
import math
import textwrap
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tailwh.output import export
from tailwh.output.tables import Table, is_numeric
from tailwh.output.terminal import inert
from tailwh.report import charts
from tailwh.report.charts import Panel, Row
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.analyses import Analysis, built_in
from tailwh.warehouse.storage.outputs import Inventory

# Okabe and Ito's palette less its yellow, then three of Paul Tol's.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_COLOURS += ["#882255", "#999933", "#332288"]
_MARKERS = "osD^vP<X>"
_MOST_FACETS = 48
_FORMATS = (".png", ".svg", ".pdf")
_BOUNDS_COLOUR, _GREY = "#ececec", "#555555"
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "tailwh",
    "text.usetex": False,
}
Cell = tuple[Panel, str, list[Row]]  # a panel, the value of its facet, and all its points


@dataclass
class Series:
    label: str
    colour: str
    marker: str
    points: list[Row]


def _plain(text: Any) -> str:
    return textwrap.fill(inert(str(text))[:120], 44).replace("$", r"\$")


def _label(text: str) -> str:
    return inert(text).replace("$", r"\$").replace(r"\n", "\n")


def _is_split(points: list[Row]) -> bool:
    return any(point["row"].get("subset") is not None for point in points)


def _subset(point: Row) -> str:
    subset = point["row"].get("subset")
    return "(no value)" if subset is None else str(subset)


def _series(points: list[Row], inventory: Inventory) -> list[Series]:
    # By age, so that a new run never changes an old one's colour.
    order = sorted(inventory.runs, key=lambda r: (inventory.runs[r].manifest.get("created", ""), r))
    pairs = {(p["row"].get("run"), p["row"].get("oracle_run")) for p in points}
    several_oracles = len(pairs) > len(dict(pairs))
    split = _is_split(points)
    grouped: dict[tuple[str, str | None, str | None], list[Row]] = {}
    for point in points:
        row = point["row"]
        other = row.get("run_a") or (row["oracle_run"] if several_oracles else None)
        subset = _subset(point) if split else None
        grouped.setdefault((row.get("run") or row.get("run_b", "all"), other, subset), []).append(
            point
        )
    kinds = list(dict.fromkeys(key[1:] for key in grouped))
    one_run = len({run for run, _, _ in grouped}) == 1 and len(grouped) > 1
    series = []
    for number, ((run, other, subset), members) in enumerate(grouped.items()):
        place = order.index(run) if run in order else number
        paired = "run_a" in members[0]["row"]
        label = f"{other} → {run}" if paired else f"{run}: {other}" if other else run
        colour = _COLOURS[(number if one_run else place) % len(_COLOURS)]
        shape = kinds.index((other, subset)) if split else number if other else place
        label = f"{label}: {subset}" if split else label
        series.append(Series(_plain(label), colour, _MARKERS[shape % len(_MARKERS)], members))
    return series


def _values(panel: Panel, one: Series, key: str) -> list[float]:
    """What cannot be drawn is NaN."""
    values = []
    for point in one.points:
        value, per = point.get(key), point.get("per", 1)
        value = math.nan if value is None or not per else float(value) / float(per)
        drawable = math.isfinite(value) and (value > 0 or panel.y_scale != "log")
        values.append(value if drawable else math.nan)
    return values


def _draw_dots(axes: Any, panel: Panel, series: list[Series]) -> None:
    for place, one in enumerate(series):
        style = {"color": one.colour, "marker": one.marker, "linestyle": "none", "markersize": 5}
        y, low, high, control = (_values(panel, one, k) for k in ("y", "low", "high", "control"))
        axes.hlines([place] * len(y), low, high, color=one.colour, linewidth=1.3)
        axes.plot(control, [place + 0.22] * len(y), fillstyle="none", alpha=0.7, **style)
        axes.plot(y, [place] * len(y), **style)
    axes.set_yticks(range(len(series)), [one.label for one in series])
    axes.set(ylim=(len(series) - 0.4, -0.6), xlabel=_label(panel.y_label))
    axes.tick_params(axis="y", length=0, labelleft=axes.get_subplotspec().is_first_col())
    axes.locator_params(axis="x", nbins=4)
    if panel.y_scale == "log":
        axes.set_xscale("log")


def _draw_curves(axes: Any, panel: Panel, series: list[Series]) -> None:
    everywhere = [point["x"] for one in series for point in one.points]
    named = panel.x_scale == "even" or not is_numeric(everywhere)
    names = list(dict.fromkeys(everywhere)) if named else []
    log_x, scatter = panel.x_scale == "log" and not named, panel.style == "scatter"

    def spot(x: Any) -> float:
        if named:
            return names.index(x)
        return math.nan if x is None or (log_x and x <= 0) else math.log(x) if log_x else float(x)

    spots = [x for x in map(spot, everywhere) if math.isfinite(x)] or [0]
    # Side by side, so that intervals do not hide each other.
    spread = 0 if scatter else (max(spots) - min(spots)) * min(0.006, 0.04 / len(series))
    for number, one in enumerate(series):
        xs = [spot(point["x"]) + (number - (len(series) - 1) / 2) * spread for point in one.points]
        xs = list(map(math.exp, xs)) if log_x else xs
        style = {"color": one.colour, "marker": one.marker, "markersize": 3.5, "linewidth": 1}
        y, low, high, control = (_values(panel, one, k) for k in ("y", "low", "high", "control"))
        axes.vlines(xs, low, high, color=one.colour, linewidth=0.9, alpha=0.65)
        if not scatter and any("low" in point for point in one.points):
            # Too sparse for an interval: shown, but faintly.
            axes.plot(xs, np.where(np.isnan(low), y, np.nan), linestyle="none", alpha=0.3, **style)
            y = list(np.where(np.isnan(low), np.nan, y))
        axes.plot(xs, control, linestyle=":", fillstyle="none", alpha=0.55, **style)
        axes.plot(xs, y, linestyle="none" if scatter else "-", **style)
    if panel.style == "bounds":
        root = np.linspace(0, 1, 101)
        simpson = root**2
        axes.fill_between(simpson, -simpson, root - simpson, color=_BOUNDS_COLOUR, lw=0, zorder=-1)
    axes.set(xlabel=_label(panel.x_label), ylabel=_label(panel.y_label))
    axes.set(xscale="log" if log_x else "linear", yscale=panel.y_scale)
    if named:
        ticks = [f"{x:g}" if isinstance(x, float) else _plain(x) for x in names]
        axes.set_xticks(range(len(names)), ticks, rotation=45 if panel.facet else 0)


def _add_legend(figure: Figure, cells: list[Cell], series: list[Series]) -> None:
    entries: dict[str, Any] = {}
    if any(panel.x for panel, _, _ in cells):
        entries = {s.label: Line2D([], [], c=s.colour, marker=s.marker, ms=4) for s in series}
    for panel, _, points in cells:
        bar, dots = ("|", ":") if panel.x else ("_", "none")
        if "low" in points[0]:
            entries["95% interval"] = Line2D([], [], c=_GREY, marker=bar, ls="none", ms=9)
        if panel.control:
            ring = Line2D([], [], c=_GREY, marker="o", fillstyle="none", ls=dots)
            entries[_label(panel.control_label)] = ring
        if panel.style == "bounds":
            entries["theoretical bounds"] = Patch(color=_BOUNDS_COLOUR)
    if not entries:
        return
    longest = max(len(line) for label in entries for line in label.split("\n"))
    columns = max(1, min(len(entries), int(figure.get_figwidth() * 13 / (longest + 7))))
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(entries) / columns))


def _facet_by_subset(points: list[Row]) -> None:
    """With several runs, each subset gets a panel, or their curves would hide each other."""
    runs = {(p["row"].get("run"), p["row"].get("run_a"), p["row"].get("run_b")) for p in points}
    titles = [", ".join(filter(None, [str(p.get("facet", "")), _subset(p)])) for p in points]
    if len(runs) > 1 and len(set(titles)) <= _MOST_FACETS:
        for point, title in zip(points, titles, strict=True):
            point |= {"facet": title, "row": point["row"] | {"subset": None}}


def _figure(analysis: Analysis, table: Table, inventory: Inventory) -> Figure:
    cells: list[Cell] = []
    for panel in charts.panels(analysis):
        try:
            points = charts.points(panel, table)
        except TailwhError as error:
            raise TailwhError(f"A Chart line of {analysis.name} is wrong: {error}") from None
        if panel.x and _is_split(points):
            _facet_by_subset(points)
        titles = dict.fromkeys(str(point.get("facet", "")) for point in points)
        cells += [(panel, title, points) for title in titles]
    series = _series(points, inventory)
    across = min(len(cells), 3 if len(cells) < 7 else 4)
    down = math.ceil(len(cells) / across)
    height = (3.3 if down == 1 else 2.5) if cells[0][0].x else 1.0 + 0.26 * len(series)
    width = [6.2, 8.6, 9.4, 10.8][across - 1]
    figure = Figure(figsize=(width, height * down), layout="constrained")
    for number, (panel, title, points) in enumerate(cells, 1):
        axes = figure.add_subplot(down, across, number, title=_plain(title.replace("_", " ")))
        shown = [
            replace(one, points=[p for p in one.points if str(p.get("facet", "")) == title])
            for one in _series(points, inventory)
        ]
        (_draw_curves if panel.x else _draw_dots)(axes, panel, shown)
        if (null := points[0].get("null")) is not None:
            rule = axes.axhline if panel.x else axes.axvline
            rule(float(null), color=_GREY, linewidth=0.8, zorder=0)
    _add_legend(figure, cells, series)
    # A picture travels without the terminal that warned of it.
    if said := list(dict.fromkeys(filter(None, (p["row"].get("warning") for p in points)))):
        lines = textwrap.wrap(
            _label(f"Warning: {' '.join(map(str, said))}"), int(width * 16), max_lines=4
        )
        figure.suptitle("\n".join(lines), fontsize=8, color=_GREY)
        figure.set_figheight(figure.get_figheight() + 0.15 * len(lines))
    return figure


def require_drawable(analysis: Analysis, path: Path) -> None:
    if not charts.panels(analysis):
        drawn = ", ".join(name for name, other in built_in().items() if other.charts)
        raise TailwhError(
            f"{analysis.name} has no picture: its header has no Chart line. These have: {drawn}."
        )
    if path.suffix.lower() not in _FORMATS:
        raise TailwhError(f"Cannot draw to {path}. End it in {', '.join(_FORMATS)}.")


def draw(analysis: Analysis, table: Table, inventory: Inventory, format: str) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _figure(analysis, table, inventory).savefig(picture, format=format, dpi=200)
    return picture.getvalue()


def save(analysis: Analysis, table: Table, inventory: Inventory, path: Path) -> None:
    if not table.rows:
        raise TailwhError(f"{analysis.name} has no rows to draw.")
    with export.replacing(path) as temporary:
        temporary.write_bytes(draw(analysis, table, inventory, path.suffix[1:].lower()))
