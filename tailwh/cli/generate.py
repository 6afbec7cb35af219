"""`tailwh generate`."""

import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.jobs.generate.request import GenerationRequest
from tailwh.ingest.options import Option
from tailwh.output.terminal import inert, notice, timed
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Inventory

if TYPE_CHECKING:
    from tailwh.ingest.jobs.outcome import Outcome

_MAIN_FIGURE = "generation_quality"
_PLOT = "Draw the judge's loss against entropy, as .png, .svg or .pdf."


@dataclass(frozen=True, kw_only=True)
class GenerateCommand(GenerationRequest):
    """It has the options of a generation, and of a picture."""

    plot: Annotated[Path | None, Option(None, "FILE", _PLOT)] = None


def _summarise(outcome: "Outcome", seconds: float) -> None:
    if outcome.drawn.rows:
        print(timed("Generated", *outcome.drawn), end=" ")
    if outcome.scored.rows:
        print(f"Scored {outcome.scored.rows:,} tokens.", end=" ")
    if outcome.drawn.rows or outcome.scored.rows:
        print(f"The whole command took {seconds:.0f} s.")
    else:
        print("Nothing to do: those samples are stored.")
    for output in outcome.outputs:
        if output.kind == "tokens":
            ledger = output.ledger
            documents = ledger.total("documents")
            size = f"{ledger.rows:,} tokens, {documents:,} document{'s' * (documents != 1)}"
            status = "complete" if ledger.complete else "partial"
            print(inert(f"  {output.run}: {size}, {status}"), flush=True)


def _fields(service: Service, run: str) -> list[str]:
    return service.session([run]).runs[0].manifest.get("corpus_fields") or []


def _draw(service: Service, runs: list[str], path: Path) -> None:
    from tailwh.output.destination import Destination
    from tailwh.report import plots

    analysis = service.analysis(_MAIN_FIGURE)
    shown = Destination(None, None, False, analysis.header.get("Table"))
    table = service.query(_MAIN_FIGURE, list(dict.fromkeys(runs)), {}, shown.write)
    plots.save(analysis, table, Inventory(service.store), path)


def generate(request: GenerateCommand, warehouse: str | None) -> None:
    """Continue prompts with each sampler, and store the samples. The same command again resumes."""
    from tailwh import jobs
    from tailwh.output.progress import ProgressBar

    began, service = time.monotonic(), Service(warehouse, notice)
    if request.plot:
        from tailwh.report import plots

        if not request.judges:
            raise TailwhError("--plot draws a judge's loss, so it needs --judge.")
        plots.require_drawable(service.analysis(_MAIN_FIGURE), request.plot)
    tune_memory()
    try:
        with ProgressBar(visible=True) as bar:
            outcome = jobs.generate(service, request, bar)
    except KeyboardInterrupt:
        notice("Interrupted. The finished batches are kept: the same command resumes.")
        raise
    _summarise(outcome, time.monotonic() - began)
    where = f" --warehouse {shlex.quote(warehouse)}" if warehouse else ""
    if request.plot:
        _draw(service, outcome.runs, request.plot)
    elif request.judges:
        notice(f"Next: tailwh query {_MAIN_FIGURE} --plot quality.png{where}")
    elif "answer" in _fields(service, outcome.runs[0]):
        notice(f"Next: tailwh query answers{where}")
    else:
        notice(f"Next: tailwh show {shlex.quote(outcome.runs[0])} 0{where}, or add --judge MODEL.")
