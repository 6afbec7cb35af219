"""`tailwh ingest`."""

import shlex
import time
from typing import TYPE_CHECKING

from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.model.sweeps import SWEPT
from tailwh.ingest.request import Request
from tailwh.output.terminal import inert, notice, timed
from tailwh.service import Service
from tailwh.warehouse.kinds import KEPT
from tailwh.warehouse.relations import has_answers

if TYPE_CHECKING:
    from tailwh.ingest.jobs.outcome import Outcome


def _summarise(outcome: "Outcome", seconds: float, max_tokens: int | None) -> None:
    if outcome.scored.rows:
        scored = timed("Scored", *outcome.scored)
        print(f"{scored} The whole command took {seconds:.0f} s.")
    else:
        print("Nothing to do: those rows are already stored.")
    for output in outcome.outputs:
        ledger = output.ledger
        if output.kind not in ("tokens", "pairs"):
            continue
        status = "complete" if ledger.complete else "partial"
        documents = ledger.total("documents")
        size = f"{ledger.rows:,} tokens, {documents:,} document{'s' * (documents != 1)}"
        kinds = {other.kind for other in outcome.outputs if other.run == output.run}
        if output.kind == "tokens" and (kept := [k for k in KEPT.values() if k in kinds]):
            size += f", with {' and '.join(kept)}"
        print(inert(f"  {output.label}: {size}, {status}"), flush=True)
        if max_tokens and ledger.rows > max_tokens:
            notice(
                f"{output.label} keeps its rows beyond --max-tokens. --name makes a shorter run."
            )


def _next_question(request: Request, outcome: "Outcome") -> str:
    labels = outcome.outputs[0].ledger.notes.get("labels", {})
    if request.good_field:
        return "minimal_pairs"
    if request.choices_field:
        return "multiple_choice" if has_answers(outcome.outputs[0].manifest) else "valid_answers"
    if len(request.models) > 2 and (label := next((k for k in SWEPT if k in labels), None)):
        return f"scaling -p against={label}" + " -p metric=kl" * bool(request.oracle)
    if request.oracle:
        return "divergence" if "size_mb" in labels else "hypotheses"
    return "mismatch" if str(request.corpus).startswith("run:") else "binned_gold_vs_expected"


def ingest(request: Request, warehouse: str | None) -> None:
    """Score a corpus and store one record per token. The same command again resumes."""
    from tailwh import jobs
    from tailwh.output.progress import ProgressBar

    began = time.monotonic()
    tune_memory()
    try:
        with ProgressBar(visible=True) as bar:
            outcome = jobs.ingest(Service(warehouse, notice), request, bar)
    except KeyboardInterrupt:
        notice("Interrupted. What was scored is kept: the same command resumes.")
        raise
    _summarise(outcome, time.monotonic() - began, request.max_tokens)
    if request.corpus == "demo":
        notice(
            "The demo is a small sample of one kind of text, so its intervals are wide. Bring "
            "your own with --corpus FILE, or try --corpus wikitext."
        )
    where = f" --warehouse {shlex.quote(warehouse)}" if warehouse else ""
    notice(f"Next: tailwh query {_next_question(request, outcome)}{where}")
