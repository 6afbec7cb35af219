"""`tailwh rm`, `verify` and `compact`."""

from typing import Annotated

from typer import Argument

from tailwh import upkeep
from tailwh.cli.options import WarehousePath
from tailwh.output.terminal import inert, notice
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError


def rm(
    run: Annotated[list[str], Argument(help="One or more runs.")], warehouse: WarehousePath = None
) -> None:
    """Remove runs, with all that they keep and the pairs that they are in."""
    upkeep.remove(Service(warehouse, notice), run)
    print(inert(f"Removed {', '.join(run)}."))


def verify(warehouse: WarehousePath = None) -> None:
    """Check every part against its checksum."""
    problems, parts = upkeep.verify(Service(warehouse, notice))
    if problems:
        print(*map(inert, problems), sep="\n", flush=True)
        raise TailwhError(
            "The warehouse is damaged. Repeat a run's ingest to recompute what it lost."
        )
    print(f"Checked {parts:,} part{'s' * (parts != 1)}: all intact.")


def compact(warehouse: WarehousePath = None) -> None:
    """Merge small parts, which makes queries faster. Safe to interrupt."""
    before, after = upkeep.compact(Service(warehouse, notice))
    print(f"Parts: {before:,} before, {after:,} now.")
