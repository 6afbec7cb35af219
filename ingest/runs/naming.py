"""Finding a run that exists, or claiming a name for a new one; and how its rows are numbered."""

from collections.abc import Iterator
from typing import Any

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.request import Request
from tailwh.ingest.runs.identity import Manifest, differences
from tailwh.ingest.types import Measure
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.store import Store
from tailwh.warehouse.version import FORMAT


def _differences(manifest: Manifest, other: Output) -> str:
    return ", ".join(differences(manifest, other.manifest)) or "settings"


def _continues(run: Output, manifest: Manifest) -> bool:
    return run.manifest["id"] == manifest["id"] and not run.is_old


def _claim(store: Store, manifest: Manifest, name: str) -> Output:
    """Gives the run that has the name. Old parts whose manifest was lost get an old one back."""
    run = Output(store, {"run": name, **manifest})
    if keys := {key for commit in run.ledger.live for key in commit.summary}:
        if "rows" not in keys:
            run.manifest["format"] = 1
        elif "arithmetic" not in keys:
            run.manifest["format"] = 2
    return run.reloaded().claim()


def _not_extended(old: Output, name: str) -> str:
    release = f"0.{old.manifest['format']}"
    return f"{old.run} is from release {release}, whose runs are not extended. This run is {name}."


def claim_named(store: Store, manifest: Manifest, name: str, notify: Notify) -> Output:
    run = _claim(store, manifest, name)
    if run.is_old:
        notify(_not_extended(run, suffixed := f"{name}-{manifest['id'][:6]}"))
        return claim_named(store, manifest, suffixed, notify)
    if not _continues(run, manifest):
        raise TailwhError(
            f"The run {name!r} exists, and differs in: {_differences(manifest, run)}.\n"
            "Choose another --name, or remove it with tailwh rm."
        )
    return run


def find_or_claim(store: Store, manifest: Manifest, name: str, notify: Notify) -> Output:
    """Gives the run with these settings, whatever its name; else a new one under a free name."""
    runs = Inventory(store).runs.values()
    if same := [run for run in runs if _continues(run, manifest)]:
        found = max(same, key=lambda run: (run.run == name, run.ledger.rows))
        if found.manifest["model"] != manifest["model"] and found.run != name:
            notify(
                f"{manifest['model']} has the same weights as {found.manifest['model']}, so its "
                f"run is {found.run}."
            )
        return found
    run = _claim(store, manifest, name)
    if _continues(run, manifest):
        for old in runs:
            if old.manifest["id"] == manifest["id"]:
                notify(_not_extended(old, name))
        return run
    if not run.is_old:
        name, differences = f"{name}-{manifest['id'][:6]}", _differences(manifest, run)
        notify(f"{run.run} differs in: {differences}. This run is {name}.")
    return claim_named(store, manifest, name, notify)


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
    model_stems: list[str],
    described: list[Manifest],
    corpus_stem: str,
    notify: Notify,
) -> Iterator[tuple[Measure, Output]]:
    """Claims each model's run, then the oracle's, which is the last model, then their pairs."""
    distinct = _distinct(described, notify)
    oracle = None if request.oracle is None else distinct[-1]
    if distinct == [oracle]:
        raise TailwhError("The oracle is the model itself. Change it, or set --oracle-dtype.")
    runs, stems = {}, set()
    for index in distinct:
        stem, manifest = model_stems[index], described[index]
        if request.name is None or index == oracle:
            name = f"{request.name}-{stem}" if request.name else f"{stem}-{corpus_stem}"
            runs[index] = find_or_claim(store, manifest, printable(name), notify)
        elif len(request.models) == 1:
            runs[index] = claim_named(store, manifest, request.name, notify)
        else:
            suffix = f"-{manifest['id'][:6]}" if stem in stems else ""
            name = printable(f"{request.name}-{stem}{suffix}")
            runs[index] = claim_named(store, manifest, name, notify)
        stems.add(stem)
        yield Measure("tokens", (index,)), runs[index]
    if oracle is not None:
        for index in distinct[:-1]:
            pair = claim_pair(runs[index], runs[oracle], request.support_floor)
            yield Measure("pairs", (index, oracle)), pair


def printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))


def numbering_marks(partitions: int) -> dict[str, int]:
    """Gives what a manifest and each commit say of a run in partitions."""
    return {"partitions": partitions} if partitions > 1 else {}


def partitions_of(run: Output) -> int:
    """Commits know best: a lost manifest is written again without regard to them."""
    stored = next((commit.summary for commit in run.ledger.live), run.manifest)
    return int(stored.get("partitions", 1))


def partitions_for(
    store: Store, described: list[Manifest], name: str | None, corpus: Corpus
) -> int:
    """Runs of one command are numbered alike, so that they can be paired."""
    ids = {manifest["id"] for manifest in described}
    for run in Inventory(store).runs.values():
        # With --name, only an oracle is found under any name, and that comes last.
        is_oracle = len(described) > 1 and run.manifest["id"] == described[-1]["id"]
        continued = run.manifest["id"] in ids and (is_oracle or run.run.startswith(name or ""))
        if continued and not run.is_old and partitions_of(run) == 1:
            return 1
    return len(corpus.partitions)


def numbered_apart(run: Output, other: Output) -> TailwhError:
    return TailwhError(
        f"{run.run} and {other.run} number their rows differently, as with different partitions, "
        f"so those cannot be matched.\nScore one's tokens again with --corpus run:{run.run}."
    )


def shared_partitions(runs: list[Output], corpus: Corpus) -> int:
    """Gives the partitions of runs that are filled together."""
    first, partitions = runs[0], partitions_of(runs[0])
    for other in runs[1:]:
        if partitions_of(other) != partitions:
            raise numbered_apart(first, other)
    if partitions > 1 and partitions != len(corpus.partitions):
        raise TailwhError(
            f"{first.run} was begun with {partitions} partitions of {corpus.label}, which now has "
            f"{len(corpus.partitions)}. Choose another --name, or remove it with tailwh rm."
        )
    return partitions
