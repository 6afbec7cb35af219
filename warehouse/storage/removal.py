"""Removing a run. A marker is left first, so that a later command can finish an interrupted one."""

import re

from tailwh.warehouse import relations
from tailwh.warehouse.storage.outputs import REMOVING, Inventory, Output, run_slug
from tailwh.warehouse.storage.store import Store

_SLUG = re.compile(r"[a-z0-9-]+-[0-9a-f]{8}")


def _keys_of(store: Store, slug: str) -> list[str]:
    """Gives the files of a run, of its other outputs, and of pairs in which it is the oracle."""
    as_oracle = "+" + slug.rpartition("-")[2]
    keys = []
    for folder in ("manifests", "parts"):
        for key in sorted(store.listing(folder)):
            owner = key.split("/")[1].partition(".")[0]
            if owner.partition("+")[0] == slug or owner.endswith(as_oracle):
                keys.append(key)
    return [key for key in keys if not key.endswith(REMOVING)]


def finish_removals(store: Store) -> None:
    if not any(key.endswith(REMOVING) for key in store.listing("manifests")):
        return
    with store.lock("removal"):
        for marker in store.listing("manifests"):
            if marker.endswith(REMOVING):
                slug = marker.removeprefix("manifests/").removesuffix(REMOVING)
                store.delete([*_keys_of(store, slug), marker])


def remove_runs(store: Store, names: list[str]) -> list[str]:
    """Returns their names, with those of the judges' and oracles' runs on their samples.

    A run whose manifest is lost or damaged may also be named by its folder in parts/.
    """
    inventory, slugs = Inventory(store), {}
    for name in names:
        spellings = [run_slug(name), *filter(_SLUG.fullmatch, [name])]
        if found := [s for s in spellings if s in inventory.removing or _keys_of(store, s)]:
            slugs[name] = found[0]
        else:
            slugs |= {run: run_slug(run) for run in inventory.matching([name])}
    for name, run in inventory.runs.items():
        if (served := relations.serves(run.manifest)) and run_slug(served) in slugs.values():
            slugs[name] = run_slug(name)
    for slug in reversed(slugs.values()):  # so that a kill leaves no judge without its samples
        store.write(f"manifests/{slug}{REMOVING}", b"")
    finish_removals(store)
    return list(slugs)


def discard(output: Output) -> None:
    """Remove one output. Its parts go first, so that none can be left without a manifest."""
    output.store.delete([*sorted(output.store.listing(output.folder)), output.key])
