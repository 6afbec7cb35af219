"""Draws an analysis's result. A run has the same colour and marker in every picture."""

import io
import math
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tailwh.output import export
from tailwh.output.tables import Table
from tailwh.output.terminal import inert
from tailwh.report.charts import CHARTS, Panel, Row
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Inventory

# Okabe and Ito's palette less its yellow, then three of Paul Tol's.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_COLOURS += ["#882255", "#999933", "#332288"]
_MARKERS = "osD^vP<X>"
_FORMATS = (".png", ".svg", ".pdf")
_BOUNDS_COLOUR = "#ececec"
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


@dataclass
class Series:
    label: str
    colour: str
    marker: str
    rows: list[Row]


def _plain(text: Any) -> str:
    return textwrap.fill(inert(str(text))[:120], 44).replace("$", r"\$")


def _series(rows: list[Row], inventory: Inventory) -> list[Series]:
    # By age, so that a new run never changes an old one's colour.
    order = sorted(inventory.runs, key=lambda r: (inventory.runs[r].manifest.get("created", ""), r))
    grouped: dict[tuple[str, Any], list[Row]] = {}
    several_oracles = len({(r.get("run"), r.get("oracle_run")) for r in rows}) > len(
        {r.get("run") for r in rows}
    )
    for row in rows:
        other = row.get("subset") or row.get("run_a") or (several_oracles and row["oracle_run"])
        grouped.setdefault((row.get("run") or row["run_b"], other), []).append(row)
    one_run = len({run for run, _ in grouped}) == 1 and len(grouped) > 1
    series = []
    for number, ((run, other), members) in enumerate(grouped.items()):
        place = order.index(run) if run in order else number
        label = f"{other} → {run}" if "run_a" in members[0] else f"{run}: {other}" if other else run
        colour = _COLOURS[(number if one_run else place) % len(_COLOURS)]
        marker = _MARKERS[(number if other else place) % len(_MARKERS)]
        series.append(Series(_plain(label), colour, marker, members))
    return series


def _values(panel: Panel, rows: list[Row], column: str) -> list[float]:
    values = []
    for row in rows:
        value = (
            math.nan if row[column] is None else row[column] / (panel.per(row) if panel.per else 1)
        )
        values.append(
            value if math.isfinite(value) and (value > 0 or not panel.log_y) else math.nan
        )
    return values


def _draw_dots(axes: Any, panel: Panel, series: list[Series]) -> None:
    for place, one in enumerate(series):
        style = {"color": one.colour, "marker": one.marker, "linestyle": "none", "markersize": 5}
        places = [place] * len(one.rows)
        if panel.interval is not None:
            low, high = (
                _values(panel, one.rows, f"{panel.interval}ci_{e}") for e in ("low", "high")
            )
            axes.hlines(places, low, high, color=one.colour, linewidth=1.3)
        if panel.control:
            below = [place + 0.22] * len(one.rows)
            axes.plot(
                _values(panel, one.rows, panel.control), below, fillstyle="none", alpha=0.7, **style
            )
        axes.plot(_values(panel, one.rows, panel.y), places, **style)
    axes.set_yticks(range(len(series)), [one.label for one in series])
    axes.set(ylim=(len(series) - 0.4, -0.6), xlabel=panel.y_label)
    axes.tick_params(axis="y", length=0, labelleft=axes.get_subplotspec().is_first_col())
    axes.locator_params(axis="x", nbins=4)
    if panel.null is not None:
        axes.axvline(panel.null, color="#555555", linewidth=0.8, zorder=0)


def _draw_curves(axes: Any, panel: Panel, series: list[Series]) -> None:
    def position(row: Row) -> Any:
        return panel.x(row) if callable(panel.x) else row[str(panel.x)]

    everywhere = [position(row) for one in series for row in one.rows]
    # Thresholds near 1 crowd together on any scale, so they are spaced evenly, like names.
    named = any(isinstance(x, str) for x in everywhere) or panel.x == "threshold"
    names = list(dict.fromkeys(everywhere)) if named else []
    log_x = panel.log_x and not named
    spots = [names.index(x) if named else math.log(x) if log_x else x for x in everywhere]
    spread = (max(spots) - min(spots)) * min(0.006, 0.04 / len(series))
    for number, one in enumerate(series):
        # Side by side, so that intervals do not hide each other.
        shift = (number - (len(series) - 1) / 2) * spread * (panel.x != "loss")
        xs = [position(row) for row in one.rows]
        xs = [
            names.index(x) + shift if named else x * math.exp(shift) if log_x else x + shift
            for x in xs
        ]
        style = {"color": one.colour, "marker": one.marker, "markersize": 3.5, "linewidth": 1}
        values = _values(panel, one.rows, panel.y)
        if panel.interval is not None:
            low, high = (
                _values(panel, one.rows, f"{panel.interval}ci_{e}") for e in ("low", "high")
            )
            axes.vlines(xs, low, high, color=one.colour, linewidth=0.9, alpha=0.65)
            if panel.x != "loss":  # too sparse for an interval: shown, but faintly
                sparse = [
                    v if math.isnan(x) else math.nan for v, x in zip(values, low, strict=True)
                ]
                axes.plot(xs, sparse, linestyle="none", alpha=0.3, **style)
                values = [
                    math.nan if math.isnan(x) else v for v, x in zip(values, low, strict=True)
                ]
        if panel.control:
            controls = _values(panel, one.rows, panel.control)
            axes.plot(xs, controls, linestyle=":", fillstyle="none", alpha=0.55, **style)
        axes.plot(xs, values, linestyle="none" if panel.x == "loss" else "-", **style)
    if panel.bounds:
        grid = [(step / 100) ** 2 for step in range(101)]
        lowest, highest = [-s for s in grid], [math.sqrt(s) - s for s in grid]
        axes.fill_between(grid, lowest, highest, color=_BOUNDS_COLOUR, linewidth=0, zorder=-1)
    if panel.null is not None:
        axes.axhline(panel.null, color="#555555", linewidth=0.8, zorder=0)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    axes.set(xscale="log" if log_x else "linear", yscale="log" if panel.log_y else "linear")
    if named:
        axes.set_xticks(range(len(names)), [x if isinstance(x, str) else f"{x:g}" for x in names])
        axes.tick_params(axis="x", labelrotation=45 if panel.facet else 0)


def _add_legend(figure: Figure, panels: list[Panel], series: list[Series]) -> None:
    entries: dict[str, Any] = {}
    if any(panel.x for panel in panels):
        entries = {
            s.label: Line2D([], [], color=s.colour, marker=s.marker, markersize=4) for s in series
        }
    for panel in panels:
        if panel.interval is not None:
            entries["95% interval"] = Line2D(
                [],
                [],
                color="#555555",
                marker="|" if panel.x else "_",
                linestyle="none",
                markersize=9,
            )
        if panel.control:
            entries[panel.control_label] = Line2D(
                [],
                [],
                color="#555555",
                marker="o",
                fillstyle="none",
                linestyle=":" if panel.x else "none",
            )
        if panel.bounds:
            entries["theoretical bounds"] = Patch(color=_BOUNDS_COLOUR)
    longest = max(len(line) for label in entries for line in label.split("\n"))
    columns = max(1, min(len(entries), int(figure.get_figwidth() * 13 / (longest + 7))))
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(entries) / columns))


def _figure(name: str, table: Table, inventory: Inventory) -> Figure:
    rows, panels = table.records(), CHARTS[name]
    series = _series(rows, inventory)
    cells = [
        (panel, values)
        for panel in panels
        for values in dict.fromkeys(tuple(row[column] for column in panel.facet) for row in rows)
    ]
    across = min(len(cells), 3 if len(cells) < 7 else 4)
    down = math.ceil(len(cells) / across)
    height = (3.3 if down == 1 else 2.5) if panels[0].x else 1.0 + 0.26 * len(series)
    figure = Figure(
        figsize=([6.2, 8.6, 9.4, 10.8][across - 1], height * down), layout="constrained"
    )
    for number, (panel, values) in enumerate(cells, 1):
        axes = figure.add_subplot(down, across, number)
        axes.set_title(
            ", ".join(values).replace("_", " ")
            if panel.facet != ("hill_order",)
            else f"order {values[0]}"
        )
        shown = [
            Series(
                s.label,
                s.colour,
                s.marker,
                [r for r in s.rows if tuple(r[c] for c in panel.facet) == values],
            )
            for s in series
        ]
        (_draw_curves if panel.x else _draw_dots)(axes, panel, shown)
    _add_legend(figure, panels, series)
    return figure


def require_drawable(name: str, path: Path) -> None:
    if name not in CHARTS:
        raise TailwhError(f"{name} has no picture. These have: {', '.join(sorted(CHARTS))}.")
    if path.suffix.lower() not in _FORMATS:
        raise TailwhError(f"Cannot draw to {path}. End it in {', '.join(_FORMATS)}.")


def draw(name: str, table: Table, inventory: Inventory, format: str) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _figure(name, table, inventory).savefig(picture, format=format, dpi=200)
    return picture.getvalue()


def save(name: str, table: Table, inventory: Inventory, path: Path) -> None:
    if not table.rows:
        raise TailwhError(f"{name} has no rows to draw.")
    with export.replacing(path) as temporary:
        temporary.write_bytes(draw(name, table, inventory, path.suffix[1:].lower()))
