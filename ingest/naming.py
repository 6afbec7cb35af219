"""Finding a run that exists, or claiming a name for a new one."""

from collections.abc import Iterator
from typing import Any

from tailwh.ingest.identity import Manifest, differences
from tailwh.ingest.members import Member
from tailwh.ingest.request import Request
from tailwh.ingest.stages import Measure
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.store import Store, digest
from tailwh.warehouse.version import FORMAT


def _differences(manifest: Manifest, other: Output) -> str:
    return ", ".join(differences(manifest, other.manifest)) or "settings"


def _continues(run: Output, manifest: Manifest) -> bool:
    return run.manifest["id"] == manifest["id"] and not run.ledger.notes.get("retired")


def claim_named(store: Store, manifest: Manifest, name: str) -> Output:
    run = Output(store, {"run": name, **manifest}).claim()
    if not _continues(run, manifest):
        wrong = run.ledger.notes.get("retired")
        reason = f"is wrong: {wrong}" if wrong else f"differs in: {_differences(manifest, run)}"
        raise TailwhError(
            f"The run {name!r} exists, and {reason}.\n"
            "Choose another --name, or remove it with tailwh rm."
        )
    return run


def find_or_claim(store: Store, manifest: Manifest, name: str, notify: Notify) -> Output:
    """The run with these settings, whatever its name; else a new one under a free name."""
    if same := [run for run in Inventory(store).runs.values() if _continues(run, manifest)]:
        found = max(same, key=lambda run: (run.run == name, run.ledger.rows))
        if found.manifest["model"] != manifest["model"] and found.run != name:
            notify(
                f"{manifest['model']} has the same weights as {found.manifest['model']}, so its "
                f"run is {found.run}."
            )
        return found
    run = Output(store, {"run": name, **manifest}).claim()
    if _continues(run, manifest):
        return run
    suffixed = f"{name}-{manifest['id'][:6]}"
    if run.ledger.notes.get("retired"):
        notify(f"This run is {suffixed}.")
    else:
        notify(f"{name} differs in: {_differences(manifest, run)}. This run is {suffixed}.")
    return claim_named(store, manifest, suffixed)


def claim_pair(run: Output, oracle: Output, support_floor: float) -> Output:
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "run": run.run,
        "oracle_run": oracle.run,
        "support_floor": support_floor,
        "id": digest([run.manifest["id"], oracle.manifest["id"], support_floor])[:16],
    }
    pair = Output(run.store, manifest).claim()
    if pair.manifest["id"] != manifest["id"]:
        raise TailwhError(
            f"{pair.label} is stored with --support-floor {pair.manifest['support_floor']:g}.\n"
            "Use that value, or give the model a new run with --name."
        )
    return pair


def _distinct(described: list[Manifest], notify: Notify) -> list[int]:
    """A model given twice counts once, and as the oracle if it is that too."""
    last = {manifest["id"]: index for index, manifest in enumerate(described)}
    for manifest in described:
        kept = described[last[manifest["id"]]]
        if kept["model"] != manifest["model"]:
            notify(
                f"{manifest['model']} has the same weights as {kept['model']}: they get one run."
            )
    return sorted(last.values())


def claim_all(
    store: Store,
    request: Request,
    members: list[Member],
    described: list[Manifest],
    corpus_stem: str,
    notify: Notify,
) -> Iterator[tuple[Measure, Output]]:
    """Each model's run, then the oracle's, which is the last model, then their pairs."""
    distinct = _distinct(described, notify)
    oracle = None if request.oracle is None else distinct[-1]
    if distinct == [oracle]:
        raise TailwhError("The oracle is the model itself. Change it, or set --oracle-dtype.")
    runs, stems = {}, set()
    for index in distinct:
        model, manifest = members[index].checkpoint, described[index]
        stem = model.stem + ("" if model.dtype == "float32" else f"-{model.dtype}")
        if request.name is None or index == oracle:
            name = f"{request.name}-{stem}" if request.name else f"{stem}-{corpus_stem}"
            runs[index] = find_or_claim(store, manifest, printable(name), notify)
        elif len(request.models) == 1:
            runs[index] = claim_named(store, manifest, request.name)
        else:
            suffix = f"-{manifest['id'][:6]}" if stem in stems else ""
            runs[index] = claim_named(store, manifest, printable(f"{request.name}-{stem}{suffix}"))
        stems.add(stem)
        yield Measure("tokens", (index,)), runs[index]
    if oracle is not None:
        for index in distinct[:-1]:
            pair = claim_pair(runs[index], runs[oracle], request.support_floor)
            yield Measure("pairs", (index, oracle)), pair


def printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))
