"""Analyses: SQL files that become table macros, so the CLI and the shell run the same text."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from tailwh import queries
from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.errors import TailwhError, first_line, unknown
from tailwh.warehouse.sql import declarations, parsing, vocabulary, wrapper
from tailwh.warehouse.sql.parameters import BASELINE, SHARED, SORTING, SPECTRAL, typed
from tailwh.warehouse.sql.parameters import SLICING as SLICING
from tailwh.warehouse.sql.quoting import identifier, literal, words

OWN_GROUP = "your own"


@dataclass(frozen=True)
class Analysis:
    """A stored question: its macro, and what its header says."""

    name: str
    group: str  # its folder in queries/, or OWN_GROUP
    source: str
    definitions: list[str]  # what follows CREATE: its query, then any wrapper around that
    parameters: dict[str, str | None]  # defaults, as SQL
    header: dict[str, str]
    charts: list[str]  # the header's Chart lines, which are read only to draw them
    required_views: list[str]  # the views with rows, and the kinds of runs, that it needs
    query_parameters: tuple[str, ...] = ()  # those that the wrapper passes on

    @property
    def columns(self) -> list[str]:
        """Gives the output's columns, or an empty list unless the header declares them."""
        declared = declarations.output_columns(self.header)
        return [name for column in declared for name in column.names]

    @property
    def question(self) -> str:
        return self.header.get("Question", "")

    @property
    def takes_imported(self) -> bool:
        default = "yes" if self.group == OWN_GROUP else "no"
        return self.header.get("Imported", default) == "yes"

    @property
    def relies_on_spectra(self) -> bool:
        """Says whether a run without them is worth a notice.

        Some read them only for a rare option.
        """
        is_declared = "spectra" in self.required_views or bool({*SPECTRAL} & {*self.parameters})
        return is_declared or self.group == OWN_GROUP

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
            if name == "baseline" and name not in self.options:
                raise TailwhError(
                    f"{self.name} takes no baseline, since it gives no estimates of single runs.\n"
                    "For a user's own file, see docs/own-analyses.md."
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


def _header(source: str) -> tuple[dict[str, str], list[str], dict[str, str]]:
    """Gives its fields, its Chart lines, and the defaults of the parameters that it declares."""
    described = SLICING | SPECTRAL | BASELINE | SORTING
    header = {f"Parameter {name}": text for name, text in described.items()}
    charts, defaults = [], {}
    for key, text in parsing.header(source):
        key, _, default = key.partition(" = ")
        if default:
            defaults[key.removeprefix("Parameter ")] = default
        if key == "Chart":
            charts.append(text)
        elif text:
            header[key] = text
    return header, charts, defaults


def _required_views(header: dict[str, str]) -> list[str]:
    """Takes them out of the field Needs."""
    needs, *rest = re.split(r" \((?:rows in|runs with) ", header.pop("Needs", ""), maxsplit=1)
    views = "".join(rest)
    header.update({"Needs": needs} if needs else {})
    return views.rstrip(").").replace(",", " ").split()


def _from_macro(source: str, name: str | None) -> Analysis:
    macro = next(iter(parsing.macros(source)), None)
    if not macro or not macro.is_table:
        raise TailwhError("it must be a table macro: CREATE MACRO name(runs := NULL) AS TABLE …")
    header, charts, _ = _header(source)
    name, required = name or macro.name, _required_views(header)
    definitions = [f"MACRO {identifier(name)}{macro.rest}"]
    return Analysis(
        name, OWN_GROUP, source, definitions, macro.parameters, header, charts, required
    )


def query_macro(name: str, group: str) -> str:
    """In a macro of its own, a query's columns are not hidden by parameters such as `runs`."""
    return f"_{name}_body" if group == OWN_GROUP else f"_{name}_query"


def _takes_baseline(header: Mapping[str, str]) -> bool:
    columns = list(declarations.output_columns(header))
    is_by_run = {"run", "subset"} <= {column.name for column in columns}
    estimates = any(column.prefix is not None for column in columns)
    return is_by_run and estimates and header.get("Takes a baseline", "yes") == "yes"


def _completed(
    source: str, header: Mapping[str, str], taken: Collection[str]
) -> tuple[str, set[str]]:
    """Gives the query with all that the loader hands on, and the parameters that it then takes."""
    sql, named = parsing.with_parameters(source, lambda name: identifier(f"${name}"))
    signatures = {n: ps for n, ps in vocabulary.signatures().items() if n not in taken}

    def macro_of(name: str) -> str:
        if name not in _paths():
            raise unknown("analysis in ref", name, _paths())
        other = _built_in(name)
        signatures[query_macro(name, other.group)] = [f"${p}" for p in other.query_parameters]
        return query_macro(name, other.group)

    sql = parsing.with_references(sql, macro_of)
    shared = [name for name in SHARED if name != "baseline" or _takes_baseline(header)]
    values = {key: identifier(f"${name}") for name in shared for key in (name, f"${name}")}
    sql, used = parsing.handed_on(sql, signatures, values | {"cluster_id": "cluster_id"})
    return sql.rstrip().removesuffix(";"), {*named, *(name.lstrip("$") for name in used)}


def _from_query(name: str, group: str, source: str, taken: Collection[str] = ()) -> Analysis:
    header, charts, own = _header(source)
    sql, used = _completed(source, header, taken)
    if undeclared := sorted(used - {*own, *SHARED, "cluster_id"}):
        raise TailwhError(f"its header lacks a line such as: Parameter {undeclared[0]} = 1: Why.")
    shared = {p: default for p, default in SHARED.items() if p in {"runs", "where", *used}}
    given = {"runs": "NULL"} | own | shared | own
    parameters: dict[str, str | None] = dict(given)
    if sortable := declarations.listed(header, "Sortable by"):
        parameters |= {"sort": literal(sortable[0]), "limit": "NULL"}
        header["Check limit"] = "a whole number from 1 up"
    first = [p for p in declarations.listed(header, "Positional order") if p in parameters]
    parameters = dict.fromkeys(first) | parameters

    macro, required = query_macro(name, group), _required_views(header)
    views = [view for view in VIEWS if view in words(sql)]
    query = wrapper.Query(macro, header, parameters, list(given), views, "pairs" in required)
    signature = ", ".join(f"{identifier(f'${p}')} := {default}" for p, default in given.items())
    definitions = [
        f"MACRO {identifier(macro)}({signature}) AS TABLE {sql}",
        wrapper.definition(name, query),
    ]
    return Analysis(
        name, group, source, definitions, parameters, header, charts, required, tuple(given)
    )


def parse_user_file(
    stem: str, data: bytes, *, rename: bool = False, taken: Collection[str] = ()
) -> Analysis:
    """Reads one SELECT, named after its file, or one table macro.

    Anything more could harm the rest.
    `taken` are the names of the user's other analyses, which come before the vocabulary's.
    """
    try:
        source = data.decode("utf-8-sig")
        statements = duckdb.extract_statements(source)
    except (UnicodeDecodeError, duckdb.Error) as error:
        raise TailwhError(first_line(error)) from None
    kinds = [statement.type for statement in statements]
    if kinds == [duckdb.StatementType.CREATE]:
        return _from_macro(source, stem if rename else None)
    if kinds != [duckdb.StatementType.SELECT]:
        raise TailwhError("it must hold one SELECT or one CREATE MACRO … AS TABLE statement")
    return _from_query(stem, OWN_GROUP, source, taken)


@cache
def _paths() -> dict[str, Path]:
    found = sorted(Path(queries.__file__).parent.glob("*/*.sql"), key=lambda path: path.name)
    return {path.stem: path for path in found if path.parent.name != "macros"}


@cache
def _built_in(name: str) -> Analysis:
    path = _paths()[name]
    return _from_query(name, path.parent.name, path.read_text("utf-8"))


def built_in() -> dict[str, Analysis]:
    return {name: _built_in(name) for name in _paths()}


def built_in_macros() -> dict[str, list[str]]:
    """Gives the vocabulary, and each analysis's query and wrapper."""
    found = dict(vocabulary.definitions())
    for name, analysis in built_in().items():
        query, around = analysis.definitions
        found |= {query_macro(name, analysis.group): [query], name: [around]}
    return found


def in_dependency_order(macros: Mapping[str, list[str]], users: Iterable[str]) -> list[str]:
    """Gives the macros that these pieces of SQL call, callees first. Each costs time to bind."""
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
