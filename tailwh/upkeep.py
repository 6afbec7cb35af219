"""Keeping a warehouse in order: compacting, verifying and removing runs."""

from tailwh.service import Service
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage import upkeep
from tailwh.warehouse.storage.outputs import Inventory, Output, remove_run


def tidy(service: Service, outputs: list[Output], least_parts: int, *, current: bool) -> None:
    if not current:  # a stale catalog still lists the parts that this would delete
        return
    for output in outputs:
        with service.store.lock(f"{output.folder} upkeep"):
            ledger = output.reloaded().ledger
            if sum(len(group) - 1 for group in upkeep.mergeable(ledger)) >= least_parts - 1 > 0:
                upkeep.compact(ledger)
                ledger = output.reloaded().ledger
            if len(ledger.live) == len(ledger.commits) or service.refresh_catalog():
                upkeep.sweep(ledger)


def compact(service: Service) -> tuple[int, int]:
    """Merge small parts. Returns how many there were before and after."""
    before = service.session()
    current = service.refresh_catalog()
    tidy(service, before.inventory.outputs, 2, current=current)
    return len(before.parts), len(Session(Inventory(service.store)).parts)


def verify(service: Service) -> tuple[list[str], int]:
    """What is damaged, and how many parts were checked."""
    inventory = Inventory(service.store)
    if not inventory.unreadable:
        inventory.require_runs()
    problems = [f"{key} is unreadable" for key in inventory.unreadable]
    problems += [f"{folder} has no manifest" for folder in inventory.unowned_folders()]
    for output in inventory.outputs:
        problems += [f"{output.label}: {problem}" for problem in upkeep.verify(output.ledger)]
    service.session(allow_empty=True)
    return problems, sum(len(output.ledger.commits) for output in inventory.outputs)


def remove(service: Service, runs: list[str]) -> None:
    inventory = Inventory(service.store)
    if not inventory.unreadable:
        inventory.require_runs(runs)
    for run in dict.fromkeys(runs):
        remove_run(service.store, run)
    service.refresh_catalog()
