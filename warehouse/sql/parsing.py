"""The parts of a SQL file: its header of comments, and its macros, by DuckDB's tokenizer."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, islice, pairwise
from typing import NamedTuple

import duckdb

from tailwh.warehouse.sql.quoting import identifier

_FIELD = re.compile(
    r"(Question|Grain|Reading|Formula|Note|Needs|Imported|Table|Chart|Section|Output columns"
    r"|Row keys|Subtracted too|Not subtracted|Sortable by|Takes a baseline|Positional order"
    r"|Example|Check \w+|Parameter \w+(?: = .+?)?)(?<!:):(?!:)\s*(.*)"
)


class Macro(NamedTuple):
    """One CREATE MACRO statement."""

    name: str
    parameters: dict[str, str | None]  # defaults, as SQL
    is_table: bool
    rest: str  # the statement from the end of the name


def header(source: str) -> list[tuple[str, str]]:
    """Gives the fields of the opening comment. A line that names no field goes on with the last."""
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
    """Gives each token with the space after it, so that they can be joined again.

    Comments are left out.
    """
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


def with_parameters(sql: str, replacement: Callable[[str], str]) -> tuple[str, list[str]]:
    """Replaces each `$name`. Also gives those names."""
    tokens, names = list(_tokens(sql)), []
    for place, (token, following) in enumerate(pairwise(list(tokens))):
        if token == "$":
            names.append(following.strip())
            tokens[place], tokens[place + 1] = replacement(names[-1]), " "
    return "".join(tokens), names


class _Call(NamedTuple):
    """A call of a function, as places among the tokens."""

    name: str
    start: int
    arguments: list[list[int]]
    end: int  # its closing parenthesis


def _calls(tokens: list[str]) -> Iterator[_Call]:
    opened: list[_Call] = []
    words = [(place, token.strip()) for place, token in enumerate(tokens) if token.strip()]
    for (before, name), (place, word) in pairwise([(0, ""), *words]):
        if word in (")", "]", "}") and opened:
            call = opened.pop()
            yield call._replace(arguments=list(filter(None, call.arguments)), end=place)
        elif word == "," and opened:
            opened[-1].arguments.append([])
        elif opened:
            opened[-1].arguments[-1].append(place)
        if word in ("(", "[", "{"):
            opened.append(_Call(_unquoted(name).lower() if word == "(" else "", before, [[]], 0))


def _argument_name(tokens: list[str], argument: list[int]) -> str | None:
    is_named = len(argument) > 2 and tokens[argument[1]].strip() in (":=", "=>")
    return _unquoted(tokens[argument[0]]).lower() if is_named else None


def handed_on(
    sql: str, signatures: Mapping[str, Sequence[str]], values: Mapping[str, str]
) -> tuple[str, set[str]]:
    """Gives each call of these macros the `values` that it takes but lacks. Also names those."""
    tokens, used = list(_tokens(sql)), set()
    for call in (call for call in _calls(list(tokens)) if call.name in signatures):
        given = [_argument_name(tokens, argument) for argument in call.arguments]
        later = signatures[call.name][given.count(None) :]
        lacking = [name for name in later if name in values and name not in given]
        added = [f"{identifier(name)} := {values[name]}" for name in lacking]
        tokens[call.end] = ", ".join([""] * bool(given) + added) + tokens[call.end]
        used.update(lacking)
    return "".join(tokens), used


def with_references(sql: str, macro_of: Callable[[str], str]) -> str:
    """Turns each `ref('name', x := …)` into a call of `macro_of(name)`, whose parameter is `$x`."""
    tokens = list(_tokens(sql))
    for call in _calls(list(tokens)):
        if call.name == "ref" and call.arguments and tokens[call.arguments[0][0]][0] == "'":
            (first, *_), *others = call.arguments
            tokens[call.start] = macro_of(tokens[first].strip()[1:-1])
            for place in range(first, others[0][0] if others else call.end):
                tokens[place] = ""
            for argument in others:
                tokens[argument[0]] = identifier(f"${_argument_name(tokens, argument)}")
    return "".join(tokens)
