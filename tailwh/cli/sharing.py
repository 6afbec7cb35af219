"""`tailwh report` and `export`."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tailwh.cli.options import Runs, WarehousePath
from tailwh.output.terminal import notice
from tailwh.service import Service


def report(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")] = Path("report.html"),
    run: Runs = None,
    analysis: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Add a .sql file or stored analysis and its SQL. Repeatable."),
    ] = None,
    warehouse: WarehousePath = None,
) -> None:
    """Write the whole study as one HTML page that works offline."""
    from tailwh.report.pages import require_html
    from tailwh.report.study import make_report

    require_html(output)
    gc.set_threshold(100_000)  # drawing makes many objects, and little garbage
    make_report(Service(warehouse, notice), run or None, analysis or ()).save(output)


def export(
    file: Annotated[Path, Argument(help="The file to write, such as study.duckdb.")],
    run: Runs = None,
    analysis: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="With --run, include this analysis of your own. Repeatable."),
    ] = None,
    warehouse: WarehousePath = None,
) -> None:
    """Write data, views and analyses as one DuckDB file, which needs no tailwh."""
    from tailwh import exporting

    exporting.export(Service(warehouse, notice), run or None, file, analysis or ())
