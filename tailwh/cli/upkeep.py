"""`tailwh label`, `rm`, `verify` and `compact`."""

from typing import Annotated

from typer import Argument

from tailwh import upkeep
from tailwh.cli.options import WarehousePath
from tailwh.output.terminal import inert, notice
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Inventory


def label(
    words: Annotated[
        list[str], Argument(metavar="RUN… KEY=VALUE", help="Runs or patterns, then labels.")
    ],
    warehouse: WarehousePath = None,
) -> None:
    """Set labels on runs, without loading a model."""
    service = Service(warehouse, notice)
    names = Inventory(service.store).runs

    def is_label(word: str) -> bool:
        """A run's name may hold = too, as a sampler's does."""
        key, equals, _ = word.partition("=")
        is_run = {*key} & {*"*?"} or any(name.startswith(f"{key}=") for name in names)
        return bool(equals) and not is_run

    labels = list(filter(is_label, words))
    labelled = upkeep.label(service, [word for word in words if word not in labels], labels)
    print(inert(f"Labelled {', '.join(labelled)}."))


def rm(
    run: Annotated[list[str], Argument(help="One or more runs, or patterns.")],
    warehouse: WarehousePath = None,
) -> None:
    """Remove runs, with all that they keep, their pairs, and their judges' runs."""
    print(inert(f"Removed {', '.join(upkeep.remove(Service(warehouse, notice), run))}."))


def verify(warehouse: WarehousePath = None) -> None:
    """Check the stored files against their checksums."""
    problems, parts = upkeep.verify(Service(warehouse, notice))
    if problems:
        print(*map(inert, problems), sep="\n", flush=True)
        raise TailwhError(
            "The warehouse is damaged. Repeat a run's ingest to recompute what it lost."
        )
    print(f"Checked {parts:,} part{'s' * (parts != 1)}: all intact.")


def compact(warehouse: WarehousePath = None) -> None:
    """Merge small files, which makes queries faster. It is safe to interrupt."""
    before, after = upkeep.compact(Service(warehouse, notice))
    print(f"Parts: {before:,} before, {after:,} now.")
