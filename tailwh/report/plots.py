"""Draws an analysis's result as a figure, with its panels, legend and warnings."""

import io
import math
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tailwh.output import export
from tailwh.output.tables import Table
from tailwh.output.terminal import notice
from tailwh.report import charts, fitting
from tailwh.report.charts import Panel
from tailwh.report.panels import (
    BOUNDS_COLOUR,
    GREY,
    axis_label,
    draw_curves,
    draw_dots,
    label,
    null_style,
    plain_log_ticks,
    with_scales,
)
from tailwh.report.series import Runs, Series, assign_facets, group, plain
from tailwh.warehouse.errors import Notices, Notify, TailwhError, ignore, unknown
from tailwh.warehouse.relations import role
from tailwh.warehouse.sql.analyses import Analysis, built_in
from tailwh.warehouse.storage.outputs import Inventory, Output

_FORMATS = (".png", ".svg", ".pdf")
_WIDTHS = [6.2, 8.6, 9.4, 10.8]  # in inches, by the number of panels across
_LEAST_PANEL, _DOT_LINE = (2.2, 1.7), 0.115  # in inches
_LOGS = ("x", "y", "xy", "none")
_GROUPS = ("run", "subset")
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "axes.formatter.useoffset": False,
    "figure.autolayout": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "tailwh",
    "text.usetex": False,
}


class NotebookFigure(Figure):
    """It shows itself in a notebook, though pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        return _render(self, "png", dpi=110)


@dataclass
class Cell:
    """Holds one panel of a figure, with its points."""

    panel: Panel
    title: str
    series: list[Series]
    line: int  # the number of its Chart line
    name: str  # by which --panel knows it


@dataclass(frozen=True)
class Look:
    """Holds the options of a picture."""

    size: tuple[float, float] | None = None  # in inches
    title: str | None = None
    labels: Mapping[str, str] | None = None  # for runs
    log: str | None = None
    x_label: str | None = None
    y_label: str | None = None
    panel: Any = None
    group: str | None = None
    warns: bool = True  # a page that shows the warnings itself turns them off

    def __post_init__(self) -> None:
        if self.log not in (None, *_LOGS):
            raise unknown("--log", str(self.log), _LOGS)
        if self.group not in (None, *_GROUPS):
            raise unknown("--group", str(self.group), _GROUPS)


def _cells(analysis: Analysis, table: Table, runs: Runs, together: str | None) -> list[Cell]:
    cells, panels = [], charts.panels(analysis)
    if "baseline" in analysis.options and "baseline" in table.columns:
        panels = charts.less_baseline(analysis, runs.name(table.records()[0]["baseline"]))
    for line, panel in enumerate(panels):
        try:
            points = charts.points(panel, table)
        except TailwhError as error:
            raise TailwhError(f"A Chart line of {analysis.name} is wrong: {error}") from None
        assign_facets(panel, points, runs, together)
        series = group(panel, points, runs, together)
        for title in dict.fromkeys(point["title"] for point in points):
            shown = [
                replace(s, points=[p for p in s.points if p["title"] == title]) for s in series
            ]
            name = next(point["facet_name"] for point in points if point["title"] == title)
            cells.append(Cell(panel, title, shown, line, name or panel.y))
    return cells


def _chosen(cells: list[Cell], asked: Any) -> list[Cell]:
    """Picks panels by their numbers from 1, or by the metrics or other values that they show."""
    names = {str(number): [cell] for number, cell in enumerate(cells, 1)}
    for cell in cells:
        names.setdefault(cell.name, []).append(cell)
    wanted = [str(one) for one in (asked if isinstance(asked, list | tuple) else [asked])]
    for name in (name for name in wanted if name not in names):
        listed = ", ".join(f"{n} ({cell.name})" for n, cell in enumerate(cells, 1))
        raise TailwhError(f"There is no panel {name!r}. There are: {listed}.")
    return [cell for name in wanted for cell in names[name]]


def _restyled(cell: Cell, look: Look) -> Cell:
    """In a panel of dots, the estimate lies along x."""
    panel, changes = cell.panel, dict[str, Any]()
    for axis, text in (("x", look.x_label), ("y", look.y_label)):
        own = axis if panel.x else "y"
        if text is not None and (panel.x or axis == "x"):
            changes[f"{own}_label"] = text
        if look.log and (axis in look.log or f"{own}_scale" not in changes):
            changes[f"{own}_scale"] = "log" if axis in look.log else "linear"
    panel = with_scales(panel, cell.series)
    if panel.x_scale == "even" and panel.x:
        changes.pop("x_scale", None)
    is_repeated = label(cell.title) == axis_label(panel.y_label, cell.series)
    return replace(cell, panel=replace(panel, **changes), title="" if is_repeated else cell.title)


def _legend(cells: list[Cell]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the series' marks by name, and the marks that explain the rest."""
    curves = (one for cell in cells if cell.panel.x for one in cell.series if one.points)
    series = {one.label: Line2D([], [], c=one.colour, marker=one.marker, ms=4) for one in curves}
    keys: dict[str, Any] = {}
    if len(series) == 1 and cells[0].panel.tag:  # its points have names
        series = {}
    for cell in cells:
        panel, points = cell.panel, [point for one in cell.series for point in one.points]
        has = {key for point in points for key, value in point.items() if value is not None}
        bar, dots = ("|", ":") if panel.x else ("_", "none")
        if "low" in has:
            keys["95% interval"] = Line2D([], [], c=GREY, marker=bar, ls="none", ms=9)
        if panel.value_label:
            keys[label(panel.value_label)] = Line2D([], [], c=GREY, marker="o", ms=4)
        if "control" in has:
            ring = Line2D([], [], c=GREY, marker="o", fillstyle="none", ls=dots)
            keys[label(panel.control_label)] = ring
        if panel.null_label and "null" in has:
            keys[label(panel.null_label)] = Line2D([], [], **null_style(panel))
        if panel.style == "bounds":
            keys["theoretical bounds"] = Patch(color=BOUNDS_COLOUR)
    return series, keys


def _share_axes(drawn: list[tuple[Cell, Any]]) -> None:
    """Copies of one panel get the same axes, so that they can be compared by eye."""
    firsts: dict[int, Any] = {}
    for cell, axes in drawn:
        panel, first = cell.panel, firsts.setdefault(cell.line, axes)
        if first is axes or panel.share == "none" or not (panel.x or panel.share == "all"):
            continue
        if panel.x_scale != "even" and axes.get_xscale() == first.get_xscale():
            axes.sharex(first)
            first.autoscale(axis="x")
        if panel.x and axes.get_yscale() == first.get_yscale():
            axes.sharey(first)
            first.autoscale(axis="y")


def _add_heading(figure: Figure, title: str | None, rows: list[charts.Row]) -> float:
    """Adds the title and warnings, and returns about the height that they need, in inches."""
    # A picture travels without the terminal that warned of it.
    said = dict.fromkeys(filter(None, (row.get("warning") for row in rows)))
    warning = label(f"Warning: {' '.join(map(str, said))}") if said else ""
    width, height = figure.get_size_inches()
    lines = textwrap.wrap(warning, int(width * 16), max_lines=4 if height > 3 else 1)
    heading = [label(title), *lines] if title else lines
    if heading:
        size, colour = ("small", GREY) if lines else ("large", "black")
        figure.suptitle("\n".join(heading), fontsize=size, color=colour)
    return 0.15 * len(heading) + 0.1 * bool(title)


def _lines(cell: Cell) -> int:
    """Counts the lines of dots in a panel."""
    return 0 if cell.panel.x else sum(bool(s.points) or not cell.panel.series for s in cell.series)


def _grid(
    cells: list[Cell], size: tuple[float, float] | None, notify: Notify
) -> tuple[list[Cell], int]:
    """Returns the panels that fit, and how many stand side by side."""
    most_across = 2 if cells[0].panel.series and len(cells) < 5 else 3 if len(cells) < 10 else 4
    across = 2 if len(cells) == 4 else min(len(cells), most_across)
    if not size:
        return cells, across
    least_height = max(_LEAST_PANEL[1], 0.9 + _DOT_LINE * max(map(_lines, cells)))
    wide, down = max(1, int(size[0] / _LEAST_PANEL[0])), max(1, int(size[1] / least_height))
    across = min(wide, max(across, math.ceil(len(cells) / down)))
    if len(cells) > across * down:
        others = ", ".join(dict.fromkeys(cell.name for cell in cells[across * down :]))
        notify(f"At this size {across * down} of {len(cells)} panels fit. --panel has: {others}.")
    cells, most = cells[: across * down], max(1, int((size[1] / down - 1) / _DOT_LINE))
    for number, cell in enumerate(cells):
        if _lines(cell) > most:
            notify(f"Only {most} of {_lines(cell)} lines fit. Choose runs, or a larger size.")
            cells[number] = replace(cell, series=[one for one in cell.series if one.points][:most])
    return cells, across


def _seniority(run: Output) -> tuple[bool, str, str]:
    """Judges' and oracles' runs on samples are seldom drawn, so they take no colour from others."""
    return role(run.manifest) == "judge", run.manifest.get("created", ""), run.run


def figure(
    analysis: Analysis, table: Table, inventory: Inventory, notify: Notify = ignore, **style: Any
) -> Figure:
    """`style` holds the fields of a `Look`."""
    require_drawable(analysis)
    if not table.rows:
        raise TailwhError(f"{analysis.name} has no rows to draw.")
    look, notify = Look(**style), Notices(notify)
    order = [run.run for run in sorted(inventory.runs.values(), key=_seniority)]
    cells = _cells(analysis, table, Runs(order, look.labels or {}), look.group)
    cells = cells if look.panel in (None, []) else _chosen(cells, look.panel)
    cells, across = _grid([_restyled(cell, look) for cell in cells], look.size, notify)
    down = math.ceil(len(cells) / across)
    curves, lines = any(cell.panel.x for cell in cells), max(map(_lines, cells))
    height = down * ((3.3 if down == 1 else 2.5) if curves else 1.0 + 0.26 * lines)
    size = look.size or (_WIDTHS[across - 1], height + 3)
    is_small = look.size and min(size[0] / across, 1.3 * size[1] / down) < 3.6
    with matplotlib.rc_context(_STYLE | {"font.size": 7 if is_small else 9}):
        made = NotebookFigure(figsize=size, layout="constrained")
        FigureCanvasAgg(made)
        drawn = []
        for number, cell in enumerate(cells, 1):
            axes = made.add_subplot(down, across, number, title=plain(cell.title))
            axes.tick_params(labelsize=matplotlib.rcParams["font.size"])
            (draw_curves if cell.panel.x else draw_dots)(axes, cell.panel, cell.series)
            if look.y_label and not cell.panel.x:
                axes.set_ylabel(label(look.y_label))
            drawn.append((cell, axes))
        _share_axes(drawn)
        for axis in (axis for axes in made.axes for axis in (axes.xaxis, axes.yaxis)):
            plain_log_ticks(axis)
        extra = _add_heading(made, look.title, table.records() if look.warns else [])
        with warnings.catch_warnings(action="ignore"):  # fit says which characters are missing
            if any(marks := _legend(cells)):
                fitting.add_legend(made, *marks, notify)
            if not look.size:
                extra += sum(
                    legend.get_window_extent().height / made.dpi for legend in made.legends
                )
                made.set_figheight(height + extra)
            fitting.fit(made, across, notify)
    return made


def require_drawable(analysis: Analysis, path: Path | None = None) -> None:
    if not charts.panels(analysis):
        drawn = ", ".join(name for name, other in built_in().items() if other.charts)
        raise TailwhError(
            f"{analysis.name} has no picture: its header has no Chart line. These have: {drawn}."
        )
    if path and path.suffix.lower() not in _FORMATS:
        raise TailwhError(f"Cannot draw to {path}. End it in {', '.join(_FORMATS)}.")


def _render(made: Figure, format: str, dpi: int = 200) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        made.savefig(picture, format=format, dpi=dpi)
    return picture.getvalue()


def draw(analysis: Analysis, table: Table, inventory: Inventory, format: str, **look: Any) -> bytes:
    made = figure(analysis, table, inventory, **look)
    with matplotlib.rc_context(_STYLE):
        made.set_layout_engine(None)  # it is laid out already, which takes most of the time
    return _render(made, format)


def for_page(analysis: Analysis, table: Table, inventory: Inventory) -> bytes:
    """Draws an SVG whose text the browser sets, which is quicker and has every character."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        return draw(analysis, table, inventory, "svg", warns=False)


def save(analysis: Analysis, table: Table, inventory: Inventory, path: Path, **look: Any) -> None:
    """`look` holds the keywords of `figure`."""
    picture = draw(analysis, table, inventory, path.suffix[1:].lower(), notify=notice, **look)
    with export.replacing(path) as temporary:
        temporary.write_bytes(picture)
