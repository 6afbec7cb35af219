"""`tailwh queries`, which lists the analyses or explains one of them."""

import shlex
import textwrap
from typing import Annotated

from typer import Argument

from tailwh.cli.options import WarehousePath
from tailwh.output.terminal import WIDTH, inert, notice
from tailwh.service import Service
from tailwh.warehouse.sql.analyses import OWN_GROUP, Analysis
from tailwh.warehouse.sql.declarations import listed
from tailwh.warehouse.sql.library import Library
from tailwh.warehouse.sql.needs import answerable
from tailwh.warehouse.sql.parameters import BASELINE, SLICING
from tailwh.warehouse.storage.outputs import Inventory

# By their folders in queries/.
_TASKS = {
    "calibration": "Does a model's probability match the text?",
    "diversity": "How spread out are its predictions?",
    "oracle": "Comparing models",
    "truncation": "Choosing a sampler",
    "choices": "Multiple choice, and sets of valid answers",
    "generation": "Generated text",
    "detection": "Scores that tell two classes of documents apart",
    "training": "Training data",
    "words": "Words",
    "cases": "Documents, tokens and passages",
    OWN_GROUP: "Your own",
}
_LEGEND = (
    "A * marks the analyses for which this warehouse has the right kind of runs. "
    "To read about one, run: tailwh queries NAME"
)
_NAME_WIDTH = 24
_INGEST = "tailwh ingest --model distilgpt2"
# What an example begins with, for the first of these needs that an analysis has.
_PREPARING = {
    "answers": f"{_INGEST} --corpus arc.jsonl --choices-field choices --answer-field answerKey",
    "choices": f"{_INGEST} --corpus sets.jsonl --choices-field valid --choice-end '\\n'",
    "minimal_pairs": f"{_INGEST} --corpus pairs.csv --good-field good --bad-field bad",
    "steps": "tailwh generate --model distilgpt2 --judge gpt2 --samples 4 --max-prompts 20 "
    "--sampler pure --sampler temperature=0.7 --sampler top_p=0.9",
    "pairs": f"{_INGEST} --oracle gpt2",
    "twins": f"{_INGEST} --model gpt2",
    "others": f"{_INGEST} --model gpt2",
}


def _say(text: str, first: str = "", later: str = "") -> None:
    wrapper = textwrap.TextWrapper(WIDTH, first, later, break_on_hyphens=False)
    print(wrapper.fill(inert(text)))


def _list(analyses: list[Analysis], ready: set[str]) -> None:
    groups: dict[str, list[Analysis]] = {group: [] for group in _TASKS}
    for analysis in analyses:
        groups.setdefault(analysis.group, []).append(analysis)
    for group, members in groups.items():
        if members:
            print(_TASKS.get(group, group.capitalize()))
            for analysis in members:
                mark = "*" if analysis.name in ready else " "
                print(inert(f"{mark} {analysis.name:{_NAME_WIDTH}}{analysis.question}".rstrip()))
            print()
    _say(_LEGEND)


def _parameters(analysis: Analysis) -> None:
    shared = [name for name in analysis.options if name in SLICING | BASELINE]
    own = {name: default for name, default in analysis.options.items() if name not in shared}
    if own or shared:
        print("\nParameters, each given as -p NAME=VALUE")
    for name, default in own.items():
        unless = "" if default in (None, "NULL", "[]") else f" (default {default})"
        _say(f"{name}{unless}: {analysis.header.get(f'Parameter {name}', '')}", "  ", "      ")
    for name in shared:
        _say(f"{name}: {analysis.header[f'Parameter {name}']}", "  ", "      ")


def _example(analysis: Analysis) -> None:
    needed = (command for need, command in _PREPARING.items() if need in analysis.required_views)
    commands = [next(needed, _INGEST), shlex.join(["tailwh", "query", analysis.name])]
    if own := analysis.header.get("Example"):
        commands = own.split(" && ")
    print("\nExample")
    for command in commands:
        print(f"  {inert(command)}")


def _explain(analysis: Analysis, is_ready: bool) -> None:
    header = analysis.header
    _say(f"{analysis.name}: {analysis.question}".removesuffix(": "))
    if reading := " ".join(filter(None, map(header.get, ("Reading", "Note")))):
        print()
        _say(reading)
    lacking = "" if is_ready else " This warehouse does not have that."
    facts = {
        "Needs": f"{header.get('Needs', 'any run')}.{lacking}",
        "Rows": header.get("Grain") and f"There is one for each {header['Grain']}.",
        "Formula": header.get("Formula"),
        "Columns": ", ".join(listed(header, "Output columns")).replace(" ± se", " ±"),
    }
    print()
    for title, text in facts.items():
        if text:
            _say(text, f"{title:9}", " " * 9)
    if "±" in (facts["Columns"] or ""):
        _say("A column with ± comes with its standard error and its 95% interval.", " " * 9)
    _parameters(analysis)
    _example(analysis)


def queries(
    name: Annotated[str | None, Argument(help="An analysis to explain in full.")] = None,
    warehouse: WarehousePath = None,
) -> None:
    """List the analyses by task, or explain the one that you name."""
    service = Service(warehouse, notice)
    inventory = Inventory(service.store)
    library = Library(inventory)
    if name is not None:
        analysis = service.analysis(name, library)
        _explain(analysis, bool(answerable([analysis], inventory)))
        return
    working = library.checked_macros()
    service.refresh_catalog(inventory)
    analyses = [analysis for analysis in library.analyses.values() if analysis.name in working]
    _list(analyses, answerable(analyses, inventory))
    for problem in library.broken.values():
        notice(problem)
