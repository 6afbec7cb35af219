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
from tailwh.warehouse.sql.views import identifier, literal

_CREATE = re.compile(
    r"^\s*CREATE\s+(?:OR\s+REPLACE\s+)?(?:MACRO|FUNCTION)\s+(\w+)\s*", re.IGNORECASE | re.MULTILINE
)
_SIGNATURE = re.compile(r"\((.*?)\)\s*AS\s+TABLE\b", re.IGNORECASE | re.DOTALL)
_PARAMETER = re.compile(r'"?(\w+)"?[\w\s]*(?::=\s*(\'(?:\'\'|[^\'])*\'|\[.*?\]|[^,]+))?')
_HEADER_FIELD = re.compile(r"(Question|Grain|Reading|Needs|Table|Parameter \w+):\s*(.*)")


@dataclass(frozen=True)
class Analysis:
    name: str
    source: str
    definitions: list[str]  # what follows CREATE
    parameters: dict[str, str | None]  # defaults, as SQL
    header: dict[str, str]

    @property
    def question(self) -> str:
        return self.header.get("Question", "")

    @property
    def options(self) -> dict[str, str | None]:
        return {name: default for name, default in self.parameters.items() if name != "runs"}

    def call(self, runs: list[str] | None, values: Mapping[str, Any]) -> str:
        for name in values:
            if name not in self.options:
                raise unknown(f"parameter of {self.name}", name, self.options)
        arguments = {name: self._typed(name, value) for name, value in values.items()}
        if runs and "runs" in self.parameters:
            arguments["runs"] = runs
        given = ", ".join(f"{identifier(name)} := {literal(v)}" for name, v in arguments.items())
        return f"FROM {identifier(self.name)}({given})"

    def _typed(self, name: str, value: Any) -> Any:
        """A command line gives only text; the default shows what it should be."""
        default = (self.parameters[name] or "NULL").lower()
        if not isinstance(value, str):
            return value.item() if hasattr(value, "item") else value
        if default.startswith("'") or name == "by":
            return value
        if value.lower() in ("true", "false") and default in ("true", "false", "null"):
            return value.lower() == "true"
        if default in ("true", "false"):
            raise TailwhError(f"{name} must be true or false, not {value!r}.")
        for number in (int, float):
            try:
                return number(value)
            except ValueError:
                continue
        if re.fullmatch(r"[-+.\de]+", default):
            raise TailwhError(f"{name} must be a number, not {value!r}.")
        return value


def _header(source: str) -> dict[str, str]:
    header, key = {}, "Question"
    for line in source.strip().splitlines():
        if not line.startswith("--"):
            break
        text = line.removeprefix("--").strip()
        if field := _HEADER_FIELD.fullmatch(text):
            key, header[field[1]] = field[1], field[2]
        else:
            header[key] = f"{header.get(key, '')} {text}".strip()
    return header


def _macro(source: str, create: re.Match[str], name: str) -> Analysis:
    signature = _SIGNATURE.match(re.sub(r"--.*", "", source[create.end() :]))
    if not signature:
        raise TailwhError("it must be a table macro: CREATE MACRO name(runs := NULL) AS TABLE …")
    parameters = {p[1]: p[2] and p[2].strip() for p in _PARAMETER.finditer(signature[1])}
    definition = f"MACRO {identifier(name)}{source[create.end() :]}"
    return Analysis(name, source, [definition], parameters, _header(source))


def parse_user_file(stem: str, data: bytes, *, rename: bool = False) -> Analysis:
    """One SELECT, named after its file, or one table macro. Anything more could harm the rest."""
    try:
        source = data.decode("utf-8-sig")
        statements = duckdb.extract_statements(source)
    except (UnicodeDecodeError, duckdb.Error) as error:
        raise TailwhError(first_line(error)) from None
    kinds = [statement.type for statement in statements]
    if kinds == [duckdb.StatementType.CREATE] and (create := _CREATE.search(source)):
        return _macro(source, create, stem if rename else create[1])
    if kinds != [duckdb.StatementType.SELECT]:
        raise TailwhError("it must hold one SELECT or one CREATE MACRO … AS TABLE statement")
    # In a macro of its own, the query's names are not shadowed by the parameter `runs`.
    body = identifier(f"_{stem}_body")
    views = ", ".join(
        f"{view} AS NOT MATERIALIZED (FROM main.{view} WHERE _selected(run, runs))"
        for view in VIEWS
    )
    definitions = [
        f"MACRO {body}() AS TABLE {source}",
        f"MACRO {identifier(stem)}(runs := NULL) AS TABLE WITH {views} FROM {body}()",
    ]
    return Analysis(stem, source, definitions, {"runs": "NULL"}, _header(source))


@cache
def _packaged() -> dict[str, str]:
    found = sorted(Path(queries.__file__).parent.glob("*/*.sql"), key=lambda path: path.name)
    return {f"{path.parent.name}/{path.name}": path.read_text("utf-8") for path in found}


@cache
def built_in() -> dict[str, Analysis]:
    return {
        create[1]: _macro(source, create, create[1])
        for name, source in _packaged().items()
        if not name.startswith("macros/") and (create := _CREATE.search(source))
    }


@cache
def helpers() -> dict[str, list[str]]:
    """The shared macros, from queries/macros."""
    definitions = {}
    for name, source in _packaged().items():
        if name.startswith("macros/"):
            pieces = _CREATE.split(re.sub(r"--.*", "", source))
            for macro, body in zip(pieces[1::2], pieces[2::2], strict=True):
                definitions[macro] = [f"MACRO {macro}{body}"]
    return definitions


def in_dependency_order(macros: Mapping[str, list[str]], users: Iterable[str]) -> list[str]:
    """The macros that these pieces of SQL call, callees first. Each costs time to bind."""
    by_lower = {name.lower(): name for name in macros}
    ordered: list[str] = []
    seen = set()

    def visit(sql: str) -> None:
        for quoted, bare in re.findall(r'(?:"([^"]+)"|(\w+))\s*\(', sql):
            if (name := by_lower.get((quoted or bare).lower())) and name not in seen:
                seen.add(name)
                visit(" ".join(macros[name]))
                ordered.append(name)

    for sql in users:
        visit(sql)
    return ordered
