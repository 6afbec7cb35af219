"""`tailwh report` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tailwh.cli.options import Runs, WarehousePath
from tailwh.output.terminal import notice
from tailwh.service import Service


def report(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")] = Path("report.html"),
    run: Runs = None,
    warehouse: WarehousePath = None,
) -> None:
    """Write the whole study as one HTML page that works offline."""
    from tailwh.report.study import write_report

    write_report(Service(warehouse, notice), run or None, output)
