"""Keeping a warehouse in order: compacting, verifying, labelling and removing runs."""

from typing import Any

from tailwh.ingest.runs.keeping import KeepOptions, add_labels
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage import upkeep
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.removal import finish_removals, remove_runs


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
    store = service.store
    finish_removals(store)
    store.delete(upkeep.abandoned_writes(store.listing("manifests")))
    before = service.session(allow_empty=Inventory(store).exists)
    current = service.refresh_catalog()
    tidy(service, before.inventory.outputs, 2, current=current)
    return len(before.parts), len(Session(Inventory(service.store)).parts)


def verify(service: Service) -> tuple[list[str], int]:
    """Says what is damaged, and how many parts were checked."""
    finish_removals(service.store)
    inventory = Inventory(service.store)
    if not inventory.exists:
        inventory.require_runs()
    problems = [f"{key} is unreadable" for key in inventory.unreadable]
    for folder in inventory.unowned_folders():
        slug = folder.split("/")[1]
        advice = "" if "+" in slug else f" (to delete it: tailwh rm {slug})"
        problems.append(f"{folder} has no manifest{advice}")
    for output in inventory.outputs:
        problems += [f"{output.label}: {problem}" for problem in upkeep.verify(output.ledger)]
    service.refresh_catalog(thorough=True)
    return problems, sum(len(output.ledger.commits) for output in inventory.outputs)


def remove(service: Service, runs: list[str]) -> list[str]:
    removed = remove_runs(service.store, runs)
    service.refresh_catalog()
    return removed


def label(service: Service, runs: list[str], labels: Any) -> list[str]:
    """Returns the runs' names. `labels` is what --label takes."""
    inventory, given = Inventory(service.store), KeepOptions(label=labels).labels
    if not (runs and given):
        raise TailwhError("Name at least one run and one label: tailwh label RUN KEY=VALUE.")
    names = inventory.matching(runs)
    for name in names:
        add_labels(inventory.runs[name], given)
    service.refresh_catalog()
    return names
