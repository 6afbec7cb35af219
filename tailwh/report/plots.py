"""An analysis's result as a figure: its panels, legend and warnings."""

import io
import math
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tailwh.output import export
from tailwh.output.tables import Table
from tailwh.report import charts
from tailwh.report.charts import Panel
from tailwh.report.panels import BOUNDS_COLOUR, GREY, draw_curves, draw_dots, label
from tailwh.report.series import Runs, Series, assign_facets, group, plain
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.relations import role
from tailwh.warehouse.sql.analyses import Analysis, built_in
from tailwh.warehouse.storage.outputs import Inventory, Output

_FORMATS = (".png", ".svg", ".pdf")
_WIDTHS = [6.2, 8.6, 9.4, 10.8]  # in inches, by the number of panels across
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.formatter.useoffset": False,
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
    """One panel of a figure, with its points."""

    panel: Panel
    title: str
    series: list[Series]


def _cells(analysis: Analysis, table: Table, runs: Runs) -> list[Cell]:
    cells = []
    for panel in charts.panels(analysis):
        try:
            points = charts.points(panel, table)
        except TailwhError as error:
            raise TailwhError(f"A Chart line of {analysis.name} is wrong: {error}") from None
        assign_facets(panel, points, runs)
        series = group(panel, points, runs)
        for title in dict.fromkeys(point["title"] for point in points):
            shown = [
                replace(s, points=[p for p in s.points if p["title"] == title]) for s in series
            ]
            cells.append(Cell(panel, title, shown))
    return cells


def _add_legend(figure: Figure, cells: list[Cell]) -> float:
    """Returns the height that it needs, in inches."""
    entries: dict[str, Any] = {}
    for one in (one for cell in cells if cell.panel.x for one in cell.series):
        entries[one.label] = Line2D([], [], c=one.colour, marker=one.marker, ms=4)
    for cell in cells:
        bar, dots = ("|", ":") if cell.panel.x else ("_", "none")
        if any(point.get("low") is not None for one in cell.series for point in one.points):
            entries["95% interval"] = Line2D([], [], c=GREY, marker=bar, ls="none", ms=9)
        if cell.panel.value_label:
            entries[label(cell.panel.value_label)] = Line2D([], [], c=GREY, marker="o", ms=4)
        if cell.panel.control:
            ring = Line2D([], [], c=GREY, marker="o", fillstyle="none", ls=dots)
            entries[label(cell.panel.control_label)] = ring
        if cell.panel.style == "bounds":
            entries["theoretical bounds"] = Patch(color=BOUNDS_COLOUR)
    if not entries:
        return 0
    longest = max(len(line) for name in entries for line in name.split("\n"))
    columns = max(1, min(len(entries), int(figure.get_figwidth() * 13 / (longest + 7))))
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
    return 0.2 * math.ceil(len(entries) / columns)


def _share_axes(drawn: list[tuple[Cell, Any, str]]) -> None:
    """Copies of one panel get the same axes, so that they can be compared by eye."""
    firsts: dict[int, Any] = {}
    for cell, axes, scale in drawn:
        panel, first = cell.panel, firsts.setdefault(id(cell.panel), axes)
        if first is axes or panel.share == "none" or not (panel.x or panel.share == "all"):
            continue
        if scale != "even" and axes.get_xscale() == first.get_xscale():
            axes.sharex(first)
            first.autoscale(axis="x")
        if panel.x:
            axes.sharey(first)
            first.autoscale(axis="y")


def _add_heading(figure: Figure, title: str | None, table: Table) -> float:
    # A picture travels without the terminal that warned of it.
    said = dict.fromkeys(filter(None, (row.get("warning") for row in table.records())))
    warning = label(f"Warning: {' '.join(map(str, said))}") if said else ""
    lines = textwrap.wrap(warning, int(figure.get_figwidth() * 16), max_lines=4)
    heading = [label(title), *lines] if title else lines
    if heading:
        size, colour = (8, GREY) if lines else (11, "black")
        figure.suptitle("\n".join(heading), fontsize=size, color=colour)
    return 0.15 * len(heading) + 0.1 * bool(title)


def _seniority(run: Output) -> tuple[bool, str, str]:
    """Judges' and oracles' runs on samples are seldom drawn, so they take no colour from others."""
    return role(run.manifest) == "judge", run.manifest.get("created", ""), run.run


def figure(
    analysis: Analysis,
    table: Table,
    inventory: Inventory,
    *,
    size: tuple[float, float] | None = None,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    require_drawable(analysis)
    if not table.rows:
        raise TailwhError(f"{analysis.name} has no rows to draw.")
    order = [run.run for run in sorted(inventory.runs.values(), key=_seniority)]
    cells = _cells(analysis, table, Runs(order, labels or {}))
    most_across = 2 if cells[0].panel.series and len(cells) < 5 else 3 if len(cells) < 10 else 4
    across = 2 if len(cells) == 4 else min(len(cells), most_across)
    down = math.ceil(len(cells) / across)
    lines = max(sum(bool(s.points) or not c.panel.series for s in c.series) for c in cells)
    curves = any(cell.panel.x for cell in cells)
    height = down * ((3.3 if down == 1 else 2.5) if curves else 1.0 + 0.26 * lines)
    with matplotlib.rc_context(_STYLE):
        made = NotebookFigure(figsize=size or (_WIDTHS[across - 1], height), layout="constrained")
        drawn = []
        for number, cell in enumerate(cells, 1):
            axes = made.add_subplot(down, across, number, title=plain(cell.title))
            if cell.panel.x:
                drawn.append((cell, axes, draw_curves(axes, cell.panel, cell.series)))
            else:
                draw_dots(axes, cell.panel, cell.series)
                drawn.append((cell, axes, ""))
        _share_axes(drawn)
        extra = _add_legend(made, cells) + _add_heading(made, title, table)
    if not size:
        made.set_figheight(height + extra)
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
    return _render(figure(analysis, table, inventory, **look), format)


def save(analysis: Analysis, table: Table, inventory: Inventory, path: Path, **look: Any) -> None:
    """`look` holds the keywords of `figure`."""
    picture = draw(analysis, table, inventory, path.suffix[1:].lower(), **look)
    with export.replacing(path) as temporary:
        temporary.write_bytes(picture)
