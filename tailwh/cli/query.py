"""`tailwh query`."""

import math
import textwrap
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tailwh.cli.options import Exact, Format, OutputFile, Runs, WarehousePath
from tailwh.ingest.options import flag_of, key_values
from tailwh.output.destination import ROUNDED, Destination
from tailwh.output.tables import column_names
from tailwh.output.terminal import WIDTH, inert, notice
from tailwh.service import Service, remarks
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.analyses import Analysis
from tailwh.warehouse.sql.declarations import subtracted
from tailwh.warehouse.storage.outputs import Inventory

_PICTURE = "Picture"


def _why_empty(analysis: Analysis, where: str | None) -> str:
    if where is not None:
        return f"No rows: nothing that {analysis.name} reads meets where={where}"
    needs = analysis.header.get("Needs")
    return f"No rows: {analysis.name} needs {needs}." if needs else "No rows."


def _labels(given: list[str] | None, inventory: Inventory) -> dict[str, str]:
    labels = {}
    for setting in given or []:
        # A run's name may hold = too, as a sampler's does.
        named = [run for run in inventory.runs if setting.startswith(f"{run}=")]
        typed, equals, _ = setting.partition("=")
        if not equals:
            raise TailwhError(f"--label takes RUN=TEXT, not {setting!r}.")
        run = max(named, key=len, default=typed)
        inventory.require_runs([run])
        if run in labels:
            raise TailwhError(f"--label sets {run} twice. Give it once.")
        labels[run] = setting[len(run) + 1 :]
    return labels


def _inches(size: str) -> tuple[float, float]:
    try:
        width, height = map(float, size.lower().replace("×", "x").split("x"))
    except ValueError:
        width = height = math.nan
    if not (1 <= width <= 50 and 1 <= height <= 50):
        raise TailwhError(f"--size takes inches from 1 to 50, such as 6x4, not {size!r}.")
    return width, height


def query(
    name: Annotated[str, Argument(help="An analysis from `tailwh queries`, or a .sql file.")],
    run: Runs = None,
    parameter: Annotated[
        list[str] | None,
        Option(
            "--parameter",
            "-p",
            metavar="KEY=VALUE",
            help="Set a parameter; a list has commas. Repeatable.",
        ),
    ] = None,
    show_sql: Annotated[bool, Option("--show-sql", help="Print its SQL and run nothing.")] = False,
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Also draw it, as .png, .svg or .pdf.", rich_help_panel=_PICTURE
        ),
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Size in inches, as 6x4.", rich_help_panel=_PICTURE)
    ] = None,
    title: Annotated[
        str | None, Option(metavar="TEXT", help="A title above it.", rich_help_panel=_PICTURE)
    ] = None,
    log: Annotated[
        str | None,
        Option(metavar="AXES", help="Logarithmic: x, y, xy or none.", rich_help_panel=_PICTURE),
    ] = None,
    x_label: Annotated[
        str | None,
        Option(metavar="TEXT", help="The label of the x axis.", rich_help_panel=_PICTURE),
    ] = None,
    y_label: Annotated[
        str | None,
        Option(metavar="TEXT", help="The label of the y axis.", rich_help_panel=_PICTURE),
    ] = None,
    panel: Annotated[
        list[str] | None,
        Option(metavar="N|NAME", help="Only this panel. Repeatable.", rich_help_panel=_PICTURE),
    ] = None,
    group: Annotated[
        str | None,
        Option(
            metavar="WHAT", help="With by, group by run or by subset.", rich_help_panel=_PICTURE
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="RUN=TEXT", help="What pictures and rounded tables call a run. Repeatable."),
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="A,B", help="Only these columns, in this order, in any format.")
    ] = None,
    format: Format = None,
    output: OutputFile = None,
    exact: Exact = False,
    warehouse: WarehousePath = None,
) -> None:
    """Run a stored analysis."""
    service = Service(warehouse, notice)
    analysis = service.analysis(name)
    parameters = key_values(parameter or [], "-p")
    if show_sql:
        call = textwrap.indent(f"{analysis.call(run, parameters)};", "-- ")
        text = analysis.source + (f"\n{call}" if run or parameters else "")
        print(*(inert(line.expandtabs(4)) for line in text.splitlines()), sep="\n")
        return
    labels = _labels(label, Inventory(service.store)) if label else {}
    destination = Destination(
        format, output, exact, analysis.header.get("Table"), labels, columns=column_names(columns)
    )
    look: dict[str, Any] = {"size": _inches(size) if size else None, "title": title, "log": log}
    look |= {"x_label": x_label, "y_label": y_label, "panel": panel or None, "group": group}
    if plot:
        from tailwh.report import plots

        plots.require_drawable(analysis, plot)
        plots.Look(**look)
        destination.outlasts_reader = True
    elif given := [flag_of(key) for key, value in look.items() if value is not None]:
        raise TailwhError(f"{given[0]} is for a picture. Add --plot FILE.")
    elif labels and destination.format not in ROUNDED:
        raise TailwhError(f"--label is for pictures and for the formats {', '.join(ROUNDED)}.")

    as_corpus = destination.takes_records(analysis.header)
    table = service.query(name, run or None, parameters, destination.write, with_records=as_corpus)

    if table.rows and destination.format == "table" and parameters.get("baseline"):
        changed = ", ".join(subtracted(analysis.header))
        said = f"These columns are the run minus the baseline, on their shared text: {changed}."
        notice(textwrap.fill(said, WIDTH))
    elif table.rows and destination.format == "table" and "Note" in analysis.header:
        notice(textwrap.fill(analysis.header["Note"], WIDTH))
    for remark in remarks(table.columns, table.rows):
        notice(remark)
    if as_corpus and len(set(table.select(["doc"]).rows)) < len(table.rows):
        notice("The lines come from several runs, so documents may repeat. --run chooses one.")
    if not table.rows:
        notice(_why_empty(analysis, parameters.get("where")))
    if plot:
        plots.save(analysis, table, Inventory(service.store), plot, labels=labels, **look)
