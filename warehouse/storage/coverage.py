"""Whether an output has all that it should: its own rows, and those of the runs that it is from."""

from collections.abc import Mapping

from tailwh.warehouse import relations
from tailwh.warehouse.storage.outputs import Output


def lags_behind(output: Output, runs: Mapping[str, Output]) -> Output | None:
    """Gives the run that has grown since this output was made from it, if there is one."""
    ledger = output.ledger
    if output.oracle_run:
        both = [runs[name] for name in (output.run, output.oracle_run) if name in runs]
        shorter = min(both, key=lambda run: run.ledger.rows)
        return shorter if ledger.rows < shorter.ledger.rows else None
    source = runs.get(relations.made_from(output.manifest) or "")
    if source is None or ledger.notes.get("is_limited"):
        return None
    if relations.serves(output.manifest):  # it may have other tokens, but has the same documents
        return source if ledger.total("documents") < source.ledger.total("documents") else None
    is_same = output.manifest["variations"]["tokens_of"][2] == source.manifest["created"]
    return source if is_same and ledger.rows < source.ledger.rows else None


def is_complete(output: Output, runs: Mapping[str, Output]) -> bool:
    return output.ledger.complete and not lags_behind(output, runs)
