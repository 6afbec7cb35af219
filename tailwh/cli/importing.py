"""`tailwh import`."""

import shlex
from typing import Annotated

from typer import Argument

from tailwh.cli.requests import command_of
from tailwh.ingest.jobs.imports.request import ImportRequest
from tailwh.output.terminal import inert, notice
from tailwh.service import Service

_FILE = {"file": Annotated[str, Argument(help="Records with ids and log-probabilities.")]}


def import_(request: ImportRequest, warehouse: str | None) -> None:
    """Store another engine's log-probabilities as a run, to compare with a model here."""
    from tailwh import jobs
    from tailwh.output.progress import ProgressBar

    with ProgressBar(visible=True) as bar:
        (run,) = jobs.import_run(Service(warehouse, notice), request, bar).outputs
    documents = run.ledger.total("documents")
    size = f"{run.ledger.rows:,} tokens, {documents:,} document{'s' * (documents != 1)}"
    print(inert(f"{run.run}: {size}"), flush=True)
    where = f" --warehouse {shlex.quote(warehouse)}" if warehouse else ""
    notice(f"Next: tailwh ingest --corpus {shlex.quote(f'run:{run.run}')} --model MODEL{where}")


import_command = command_of(ImportRequest, import_, _FILE)
