"""The command line."""

import io
import os
import sys
import textwrap
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tailwh.cli import upkeep
from tailwh.cli.ingest import ingest
from tailwh.cli.options import Exact, Format, OutputFile, Runs, WarehousePath
from tailwh.cli.requests import command_of
from tailwh.ingest.request import Request
from tailwh.output.destination import Destination
from tailwh.output.tables import WIDTH
from tailwh.output.terminal import inert, notice
from tailwh.service import Service, remarks
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.session import Library
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.version import VERSION

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(command_of(Request, ingest))


def _print_lines(text: str) -> None:
    print(*(inert(line.expandtabs(4)) for line in text.splitlines()), sep="\n")


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """A warehouse of next-token distributions: score a corpus once, then ask in SQL."""
    if version:
        print(f"tailwh {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def query(
    name: Annotated[str, Argument(help="An analysis from `tailwh queries`, or a .sql file.")],
    run: Runs = None,
    parameter: Annotated[
        list[str] | None,
        Option("--parameter", "-p", metavar="KEY=VALUE", help="Set a parameter. Repeatable."),
    ] = None,
    show_sql: Annotated[bool, Option("--show-sql", help="Print its SQL and run nothing.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw it, as .png, .svg or .pdf.")
    ] = None,
    format: Format = None,
    output: OutputFile = None,
    exact: Exact = False,
    warehouse: WarehousePath = None,
) -> None:
    """Run a stored analysis."""
    service, parameters = Service(warehouse, notice), {}
    analysis = service.analysis(name)
    for setting in parameter or []:
        key, equals, parameters[setting.partition("=")[0]] = setting.partition("=")
        if not equals:
            raise TailwhError(f"-p takes KEY=VALUE, such as -p bins=20, not {key!r}.")
    if show_sql:
        call = analysis.call(run, parameters)
        _print_lines(analysis.source + (f"\n-- {call};" if run or parameters else ""))
        return
    destination = Destination(format, output, exact, analysis.header.get("Table"))
    if plot:
        from tailwh.report import plots

        plots.require_drawable(analysis, plot)
    table = service.query(name, run or None, parameters, destination.write)
    for remark in remarks(table.columns, table.rows):
        notice(remark)
    if not table.rows:
        needs = analysis.header.get("Needs")
        notice(f"No rows: {name} needs {needs}." if needs else "No rows.")
    if plot:
        plots.save(analysis, table, Inventory(service.store), plot)


@app.command()
def queries(warehouse: WarehousePath = None) -> None:
    """List the analyses, each with its question and parameters."""
    service = Service(warehouse, notice)
    inventory = Inventory(service.store)
    library = Library(inventory)
    library.checked_definitions()
    service.refresh_catalog(inventory)
    for name, analysis in library.analyses.items():
        if name in library.own and name in library.broken:
            continue
        lines = [analysis.question] + [
            f"-p {key}={default or '…'}  {analysis.header.get(f'Parameter {key}', '')}"
            for key, default in analysis.options.items()
        ]
        print(inert(name))
        for line in filter(None, lines):
            print(
                textwrap.fill(inert(line), WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
            )
    for problem in library.broken.values():
        notice(problem)


@app.command()
def sql(
    text: Annotated[str, Argument(help="The SQL, or - to read it from standard input.")],
    format: Format = None,
    output: OutputFile = None,
    exact: Exact = False,
    warehouse: WarehousePath = None,
) -> None:
    """Run SQL over the views runs, documents, tokens, words and pairs."""
    destination = Destination(format, output, exact)
    statement = sys.stdin.read().removeprefix("\ufeff") if text == "-" else text
    Service(warehouse, notice).sql(statement, destination.stream)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def shell(context: typer.Context, warehouse: WarehousePath = None) -> None:
    """Open the DuckDB shell on the warehouse. Further arguments go to the shell."""
    from tailwh.cli.shell import run_shell

    raise typer.Exit(run_shell(Service(warehouse, notice).session(), context.args))


@app.command()
def runs(
    format: Format = None,
    output: OutputFile = None,
    exact: Exact = False,
    warehouse: WarehousePath = None,
) -> None:
    """List the runs."""
    destination = Destination(
        format, output, exact, "run, model, corpus, status, tokens, documents"
    )
    service = Service(warehouse, notice)
    session = service.session(allow_empty=True)
    service.execute(session, "FROM runs ORDER BY run", destination.stream)
    if not session.runs:
        notice(f"No runs in {service.store.root}. Make one: tailwh ingest --model gpt-neo-125m")


app.command()(upkeep.rm)
app.command()(upkeep.verify)
app.command()(upkeep.compact)


@app.command()
def show(
    run: Annotated[str, Argument(help="The run.")],
    doc: Annotated[int, Argument(help="The document's number, from 0.")],
    by: Annotated[
        str, Option(metavar="WHAT", help="Colour by surprisal, rank or entropy.")
    ] = "surprisal",
    cut: Annotated[
        str | None,
        Option(
            metavar="RULE[=X]", help="Mark what a truncation rule would cut, such as top_p=0.9."
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write an HTML page.")
    ] = None,
    warehouse: WarehousePath = None,
) -> None:
    """Print a document with its tokens coloured."""
    from tailwh.report import viewer

    viewer.show(Service(warehouse, notice), run, doc, by, cut, output)


@app.command()
def report(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")] = Path("report.html"),
    run: Runs = None,
    warehouse: WarehousePath = None,
) -> None:
    """Write the whole study as one HTML page that works offline."""
    from tailwh.report.study import write_report

    write_report(Service(warehouse, notice), run or None, output)


def main() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    try:
        status = app(standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (TailwhError, OSError) as error:
        notice(f"Error: {error}")
        status = 1
    except typer.TyperException as error:
        notice(f"Error: {error.format_message()} See --help.")
        status = 2
    sys.exit(status)
