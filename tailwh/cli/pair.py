"""`tailwh pair`."""

import shlex
from typing import Annotated

from typer import Argument

from tailwh.cli.requests import command_of
from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.jobs.replay.request import PairRequest
from tailwh.output.terminal import inert, notice
from tailwh.service import Service

_RUNS = {
    "run": Annotated[str, Argument(help="The model's run.")],
    "oracle_run": Annotated[str, Argument(help="A second model's run on the same tokens.")],
}


def pair(request: PairRequest, warehouse: str | None, run: str, oracle_run: str) -> None:
    """Compare two runs' distributions, token by token. The same command again resumes."""
    from tailwh import jobs
    from tailwh.output.progress import ProgressBar

    tune_memory()
    with ProgressBar(visible=True) as bar:
        (output,) = jobs.pair(Service(warehouse, notice), run, oracle_run, request, bar).outputs
    status = "complete" if output.ledger.complete else "partial"
    print(inert(f"{output.label}: {output.ledger.rows:,} tokens, {status}"), flush=True)
    where = f" --warehouse {shlex.quote(warehouse)}" if warehouse else ""
    notice(f"Next: tailwh query divergence{where}")


pair_command = command_of(PairRequest, pair, _RUNS)
