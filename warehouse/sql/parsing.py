"""The parts of a SQL file: its header of comments, and its macros, by DuckDB's tokenizer."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, pairwise
from typing import NamedTuple

import duckdb

_FIELD = re.compile(
    r"(Question|Grain|Reading|Formula|Note|Needs|Imported|Table|Chart|Section|Parameter \w+)"
    r":\s*(.*)"
)


class Macro(NamedTuple):
    """One CREATE MACRO statement."""

    name: str
    parameters: dict[str, str | None]  # defaults, as SQL
    is_table: bool
    rest: str  # the statement from the end of the name


def header(source: str) -> list[tuple[str, str]]:
    """The fields of the opening comment. A line that names no field goes on with the last."""
    fields = [("Question", "")]
    for line in source.strip().splitlines():
        if not line.startswith("--"):
            break
        text = line.removeprefix("--").strip()
        if field := _FIELD.fullmatch(text):
            fields.append((field[1], field[2]))
        else:
            key, so_far = fields.pop()
            fields.append((key, f"{so_far} {text}".strip()))
    return fields


def _tokens(sql: str) -> Iterator[str]:
    """Each with the space after it, so that they can be joined again. Comments are left out."""
    data = sql.encode()
    for (start, kind), (end, _) in pairwise([*duckdb.tokenize(sql), (len(data), None)]):
        yield " " if kind == duckdb.token_type.comment else data[start:end].decode()


def _unquoted(token: str) -> str:
    name = token.strip()
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def _macro(tokens: list[str]) -> Macro | None:
    words = ((place, token.strip().upper()) for place, token in enumerate(tokens) if token.strip())
    if not any(word in ("MACRO", "FUNCTION") for _, word in words):
        return None
    (name, _), (start, opening) = next(words, (0, "")), next(words, (0, ""))
    parameters: dict[str, str | None] = {}
    depth, parameter = 1, []
    for place, word in words if opening == "(" else ():
        depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
        if depth > 1 or (depth and word != ","):
            parameter.append(tokens[place])
        elif parameter:
            default = "".join(parameter[1:]).partition(":=")[2].strip()
            parameters[_unquoted(parameter[0])], parameter = default or None, []
        if not depth:
            break
    is_table = [word for _, word in islice(words, 2)] == ["AS", "TABLE"]
    return Macro(_unquoted(tokens[name]), parameters, is_table, "".join(tokens[start:]))


def macros(source: str) -> list[Macro]:
    statements = groupby(_tokens(source), lambda token: token.startswith(";"))
    return [macro for _, tokens in statements if (macro := _macro(list(tokens)))]


def with_arguments(sql: str, function: str, arguments: list[str]) -> tuple[str, int]:
    """Add arguments after the first, a string, of each call. Also says how many calls there are."""
    tokens, calls = list(_tokens(sql)), 0
    words = [(place, token.strip().lower()) for place, token in enumerate(tokens) if token.strip()]
    for (_, name), (_, opening), (place, first) in zip(words, words[1:], words[2:], strict=False):
        if (name, opening, first[0]) == (function, "(", "'"):
            tokens[place] += "".join(f", {argument}" for argument in arguments)
            calls += 1
    return "".join(tokens) if calls else sql, calls
