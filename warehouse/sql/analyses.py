"""Analyses: SQL files that become table macros, so the CLI and the shell run the same text."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from tailwh import queries
from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.errors import TailwhError, first_line, unknown
from tailwh.warehouse.sql import parsing
from tailwh.warehouse.sql.parameters import SLICING as SLICING
from tailwh.warehouse.sql.parameters import SPECTRAL, typed
from tailwh.warehouse.sql.views import identifier, literal

OWN_GROUP = "your own"


@dataclass(frozen=True)
class Analysis:
    """A stored question: its macro, and what its header says."""

    name: str
    group: str  # its folder in queries/, or OWN_GROUP
    source: str
    definitions: list[str]  # what follows CREATE
    parameters: dict[str, str | None]  # defaults, as SQL
    header: dict[str, str]
    charts: list[str]  # the header's Chart lines, which are read only to draw them
    required_views: list[str]  # it has no answer unless each of these has rows

    @property
    def question(self) -> str:
        return self.header.get("Question", "")

    @property
    def takes_imported(self) -> bool:
        default = "yes" if self.group == OWN_GROUP else "no"
        return self.header.get("Imported", default) == "yes"

    @property
    def options(self) -> dict[str, str | None]:
        return {name: default for name, default in self.parameters.items() if name != "runs"}

    def call(self, runs: list[str] | None, values: Mapping[str, Any]) -> str:
        for name in values:
            if name in SLICING and name not in self.options and self.group == OWN_GROUP:
                raise TailwhError(
                    f"To take {name}, {self.name} must hand it on to sliced(…): "
                    "see docs/own-analyses.md."
                )
            if name not in self.options:
                raise unknown(f"parameter of {self.name}", name, self.options)
        arguments = {
            name: typed(name, value, self.parameters[name]) for name, value in values.items()
        }
        if runs and "runs" in self.parameters:
            arguments["runs"] = runs
        given = ", ".join(f"{identifier(name)} := {literal(v)}" for name, v in arguments.items())
        return f"FROM {identifier(self.name)}({given})"


def _analysis(
    name: str, group: str, source: str, definitions: list[str], parameters: dict[str, str | None]
) -> Analysis:
    fields = parsing.header(source)
    header, charts = dict(fields), [text for key, text in fields if key == "Chart"]
    header["Needs"], _, views = header.get("Needs", "").partition(" (rows in ")
    header = {f"Parameter {key}": text for key, text in (SLICING | SPECTRAL).items()} | header
    header = {key: text for key, text in header.items() if text and key != "Chart"}
    required = views.rstrip(").").replace(",", " ").split()
    return Analysis(name, group, source, definitions, parameters, header, charts, required)


def _from_macro(source: str, group: str, name: str | None = None) -> Analysis:
    macro = next(iter(parsing.macros(source)), None)
    if not macro or not macro.is_table:
        raise TailwhError("it must be a table macro: CREATE MACRO name(runs := NULL) AS TABLE …")
    name = name or macro.name
    definition = f"MACRO {identifier(name)}{macro.rest}"
    return _analysis(name, group, source, [definition], macro.parameters)


def parse_user_file(stem: str, data: bytes, *, rename: bool = False) -> Analysis:
    """One SELECT, named after its file, or one table macro. Anything more could harm the rest."""
    try:
        source = data.decode("utf-8-sig")
        statements = duckdb.extract_statements(source)
    except (UnicodeDecodeError, duckdb.Error) as error:
        raise TailwhError(first_line(error)) from None
    kinds = [statement.type for statement in statements]
    if kinds == [duckdb.StatementType.CREATE]:
        return _from_macro(source, OWN_GROUP, stem if rename else None)
    if kinds != [duckdb.StatementType.SELECT]:
        raise TailwhError("it must hold one SELECT or one CREATE MACRO … AS TABLE statement")
    # In a macro of its own, the query's names are not shadowed by the parameter `runs`.
    body = identifier(f"_{stem}_body")
    views = ", ".join(
        f"""{view} AS NOT MATERIALIZED (FROM _picked_view('{view}', runs, "where"))"""
        for view in VIEWS
    )
    handed_on = ["_runs", "_by", "_cluster", '"where" := _where']
    query, calls = parsing.with_arguments(source, "sliced", handed_on)
    names = ["runs", *SLICING] if calls else ["runs", "where"]
    parameters: dict[str, str | None] = dict.fromkeys(names, "NULL")
    signature = ", ".join(f"{identifier(name)} := NULL" for name in names)
    private = ", ".join(f"_{name} := NULL" for name in names)
    given = ", ".join(map(identifier, names))
    definitions = [
        f"MACRO {body}({private}) AS TABLE {query}",
        f"MACRO {identifier(stem)}({signature}) AS TABLE WITH {views} FROM {body}({given})",
    ]
    return _analysis(stem, OWN_GROUP, source, definitions, parameters)


def _packaged(*, shared: bool) -> list[tuple[str, str]]:
    """The folder and text of each file in queries/macros, or else of each in the other folders."""
    found = sorted(Path(queries.__file__).parent.glob("*/*.sql"), key=lambda path: path.name)
    chosen = [path for path in found if (path.parent.name == "macros") == shared]
    return [(path.parent.name, path.read_text("utf-8")) for path in chosen]


@cache
def built_in() -> dict[str, Analysis]:
    found = (_from_macro(source, group) for group, source in _packaged(shared=False))
    return {analysis.name: analysis for analysis in found}


@cache
def helpers() -> dict[str, list[str]]:
    found = (macro for _, source in _packaged(shared=True) for macro in parsing.macros(source))
    return {macro.name: [f"MACRO {macro.name}{macro.rest}"] for macro in found}


def in_dependency_order(macros: Mapping[str, list[str]], users: Iterable[str]) -> list[str]:
    """The macros that these pieces of SQL call, callees first. Each costs time to bind."""
    by_lower = {name.lower(): name for name in macros}
    ordered: list[str] = []
    seen = set()

    def visit(sql: str) -> None:
        # A search, not a parse: a call may stand in a string, as in query('FROM summary()').
        for quoted, bare in re.findall(r'(?:"([^"]+)"|(\w+))\s*\(', sql):
            if (name := by_lower.get((quoted or bare).lower())) and name not in seen:
                seen.add(name)
                visit(" ".join(macros[name]))
                ordered.append(name)

    for sql in users:
        visit(sql)
    return ordered
