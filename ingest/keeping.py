"""The outputs that a run keeps beside its tokens."""

from tailwh.ingest.keep_options import KeepOptions
from tailwh.ingest.model.checkpoint import Checkpoint
from tailwh.warehouse.storage.outputs import Inventory, Output


def claim_kept(
    run: Output, options: KeepOptions, parameters: int, *, labelled: bool = True
) -> list[Output]:
    """Also stores the run's labels, and its model's size if the manifest is too old to have it."""
    ledger = run.reloaded().ledger
    if labelled and options.labels:
        ledger.add_notes(labels=ledger.notes.get("labels", {}) | options.labels)
    if "parameters" not in run.manifest:
        ledger.add_notes(parameters=parameters)
    has = set(Inventory(run.store).companions(run.run)) - {"tokens"}
    # Boundaries are claimed last, so a run without them was interrupted before it had chosen.
    new = run.manifest["format"] > 1 and "boundaries" not in has and not ledger.commits
    kinds = sorted(options.kinds(has, new=new), key=lambda kind: kind == "boundaries")
    return [run.companion(kind).claim() for kind in kinds]


def _readable(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def state_size(states: Output, model: Checkpoint, rows: int | None) -> str:
    per_token = 2 * model.hidden_size
    head = model.vocab_size * model.hidden_size * (4 if model.dtype == "float32" else 2)
    parts = f"{per_token:,} bytes per token, and {_readable(head)} for the head"
    if rows is None:
        return f"The states of {states.run} will take {parts}."
    total = _readable(rows * per_token + head)
    return f"The states of {states.run} will take about {total} of disk: {parts}."
