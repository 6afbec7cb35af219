"""`tailwh runs`, `sql`, `shell` and `show`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tailwh.cli.options import Exact, Format, OutputFile, Runs, WarehousePath
from tailwh.output.destination import Destination
from tailwh.output.terminal import notice
from tailwh.service import Service


def runs(
    format: Format = None,
    output: OutputFile = None,
    exact: Exact = False,
    warehouse: WarehousePath = None,
) -> None:
    """List the runs."""
    shown = "run, model, corpus, sampler, status, tokens, documents"
    Service(warehouse, notice).runs(Destination(format, output, exact, shown).stream)


def sql(
    text: Annotated[str, Argument(help="The SQL, or - to read it from standard input.")],
    format: Format = None,
    output: OutputFile = None,
    exact: Exact = False,
    warehouse: WarehousePath = None,
) -> None:
    """Run SQL over the views, such as runs, documents, tokens and words."""
    destination = Destination(format, output, exact)
    statement = sys.stdin.read().removeprefix("\ufeff") if text == "-" else text
    Service(warehouse, notice).sql(statement, destination.stream)


def shell(context: typer.Context, warehouse: WarehousePath = None) -> None:
    """Open the DuckDB shell on the warehouse. Further arguments go to the shell."""
    from tailwh.cli.shell import run_shell

    raise typer.Exit(run_shell(Service(warehouse, notice).session(), context.args))


def show(
    run: Annotated[str, Argument(help="The run.")],
    doc: Annotated[int, Argument(help="The document's number, from 0.")],
    against: Annotated[
        str | None, Option(metavar="RUN", help="A second run on the same text, to compare with.")
    ] = None,
    at: Annotated[int | None, Option(metavar="POS", help="Open it at this position.")] = None,
    span: Annotated[
        int | None, Option(metavar="N", help="How many tokens to show. A page has up to 4,000.")
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="WHAT", help="Colour by surprisal, rank, entropy, kl or difference."),
    ] = None,
    cut: Annotated[
        str | None,
        Option(metavar="RULE[=X]", help="Mark what a rule would cut: [temperature=0.7,]top_p=0.9."),
    ] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", help="Applied before the rule of --cut.")
    ] = None,
    top: Annotated[
        int | None,
        Option(metavar="N", min=1, max=10, help="List each token with its N top alternatives."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write an HTML page.")
    ] = None,
    warehouse: WarehousePath = None,
) -> None:
    """Print a document with its tokens coloured, or compare two runs on it."""
    from tailwh.report.viewer import Asked, View

    asked = Asked(run, doc, against, at, span, by, cut, temperature)
    View(Service(warehouse, notice), asked).show(output, top)


def mauve(
    run: Runs = None,
    featurizer: Annotated[
        str, Option(metavar="M", help="The GPT-2 or BERT model that embeds the texts.")
    ] = "gpt2-large",
    format: Format = None,
    output: OutputFile = None,
    warehouse: WarehousePath = None,
) -> None:
    """Compare samples with the real continuations by MAUVE. It needs the extra of that name."""
    from tailwh import similarity

    destination = Destination(format, output)
    similarity.mauve(Service(warehouse, notice), run or None, featurizer, destination.stream)
