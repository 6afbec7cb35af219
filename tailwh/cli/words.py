"""`tailwh words`."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import duckdb

from tailwh.cli.options import Exact, Format, OutputFile
from tailwh.cli.requests import command_of
from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.options import Option, one_of
from tailwh.ingest.request import Request
from tailwh.output.destination import Destination
from tailwh.output.terminal import notice
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.quoting import identifier
from tailwh.warehouse.sql.session import Statement

_OUTPUT = {"format": Format, "output": OutputFile, "exact": Exact}


@dataclass(frozen=True, kw_only=True)
class WordsCommand(Request):
    """It has the options of an ingest, and says where the table goes."""

    unit: Annotated[
        str, Option(None, "UNIT", "nats or bits.", one_of("--unit", "nats", "bits"))
    ] = "nats"
    format: str | None = None
    output: Path | None = None
    exact: bool = False


def _write(table: Any, destination: Destination) -> None:
    # DuckDB would rename columns that differ only in case, unless they are aliases.
    names = [identifier(name or "unnamed") for name in table.column_names]
    aliases = ", ".join(f"c{index} AS {name}" for index, name in enumerate(names))
    with duckdb.connect() as connection:
        connection.register("t", table.rename_columns([f"c{i}" for i in range(len(names))]))
        destination.stream(Statement(connection, f"SELECT {aliases} FROM t"))


def words(request: WordsCommand, warehouse: str | None) -> None:
    """Score a table of words or sentences, and give it back with each word's surprisal."""
    from tailwh import jobs
    from tailwh.output.progress import ProgressBar
    from tailwh.words import word_table

    destination = Destination(request.format, request.output, request.exact)
    source = Path(str(request.corpus)).expanduser()
    if request.output and request.output.resolve() == source.resolve():
        raise TailwhError(f"{request.output} is the corpus. Write the table to another file.")
    service = Service(warehouse, notice)
    tune_memory()
    try:
        with ProgressBar(visible=True) as bar:
            outcome = jobs.ingest(service, request, bar)
    except KeyboardInterrupt:
        notice("Interrupted. What was scored is kept: the same command resumes.")
        raise
    _write(word_table(service, outcome.runs, request.unit), destination)


def words_command() -> Callable[..., None]:
    """The command has the options of an ingest, then those of every command that prints a table."""
    command = command_of(WordsCommand, words)
    shared = (
        Parameter(
            name, Parameter.KEYWORD_ONLY, default=getattr(WordsCommand, name), annotation=kind
        )
        for name, kind in _OUTPUT.items()
    )
    vars(command)["__signature__"] = Signature([*signature(command).parameters.values(), *shared])
    command.__annotations__ |= _OUTPUT
    return command
