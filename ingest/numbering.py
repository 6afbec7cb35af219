"""Whether a run's rows are numbered straight through its corpus, or partition by partition."""

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.identity import Manifest
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.store import Store


def marks(partitions: int) -> dict[str, int]:
    """What says so in a manifest and in each commit. It is no part of a run's identity."""
    return {"partitions": partitions} if partitions > 1 else {}


def _partitions_of(run: Output) -> int:
    """Commits know best: a lost manifest is written again without regard to them."""
    stored = next((commit.summary for commit in run.ledger.live), run.manifest)
    return int(stored.get("partitions", 1))


def for_new_runs(store: Store, described: list[Manifest], name: str | None, corpus: Corpus) -> int:
    """Runs of one command are numbered alike, so that they can be paired."""
    ids = {manifest["id"] for manifest in described}
    for run in Inventory(store).runs.values():
        # With --name, only an oracle is found under any name, and that comes last.
        is_oracle = len(described) > 1 and run.manifest["id"] == described[-1]["id"]
        continued = run.manifest["id"] in ids and (is_oracle or run.run.startswith(name or ""))
        if continued and not run.ledger.notes.get("retired") and _partitions_of(run) == 1:
            return 1
    return len(corpus.partitions)


def numbered_apart(run: Output, other: Output) -> TailwhError:
    return TailwhError(
        f"{run.run} and {other.run} cut their corpus into different partitions, so their rows "
        "cannot be matched.\nRemove one with tailwh rm, then ingest both with --oracle."
    )


def shared(runs: list[Output], corpus: Corpus) -> int:
    """The partitions of runs that are filled together."""
    first, partitions = runs[0], _partitions_of(runs[0])
    for other in runs[1:]:
        if _partitions_of(other) != partitions:
            raise numbered_apart(first, other)
    if partitions > 1 and partitions != len(corpus.partitions):
        raise TailwhError(
            f"{first.run} was begun with {partitions} partitions of {corpus.label}, which now has "
            f"{len(corpus.partitions)}. Choose another --name, or remove it with tailwh rm."
        )
    return partitions
