"""What a piece of SQL can reach. A session makes nothing else, since each thing costs time."""

import re
from typing import NamedTuple

import duckdb

from tailwh.warehouse.sql import analyses
from tailwh.warehouse.sql.analyses import Analysis
from tailwh.warehouse.sql.library import Library
from tailwh.warehouse.sql.quoting import words

# These list the views, or take names that are put together as the query runs.
_REACHES_ANY = re.compile(
    r"\b(?:show|pragma\w*|information_schema|(?:duckdb|sqlite|pg)_\w+|query|query_table|database)\b",
    re.IGNORECASE,
)
_CREATES = re.compile(
    r'\bcreate\s+(?:or\s+replace\s+)?(?:temp\w*\s+)?(?:table|view)\s+(?:if\s+not\s+exists\s+)?"?(\w+)',
    re.IGNORECASE,
)
_CONSTANTS = re.compile(r"\bIN \((?:'\w*',?\s*)+\)")  # compared with, so never read
_COMMENTS = re.compile(r"-- .*")  # in the built-in SQL, no string holds one
_COMMENT_LINES = re.compile(r"^\s*--.*", re.MULTILINE)


class Reach(NamedTuple):
    """The macros and views that some SQL needs."""

    macros: list[str]  # what follows CREATE for each, callees first
    words: set[str]  # in lower case; the names of the views that it reads are among them
    views: set[str] | None  # those to make; None for all


def reach(sql: str, library: Library, extra: Analysis | None = None) -> Reach:
    given = {extra.name: extra.definitions} if extra and extra.group == analyses.OWN_GROUP else {}
    macros, own = library.macros() | given, library.own | set(given)
    needed = analyses.in_dependency_order(macros, [sql])
    # A user's SELECT is followed by a macro that filters every view, and reads none itself.
    users = "\n".join([sql, *(macros[name][0] for name in needed if name in own)])
    users = _COMMENT_LINES.sub("", users)
    built_in = "\n".join(text for name in needed if name not in own for text in macros[name])
    found = words(users) | words(_CONSTANTS.sub("", _COMMENTS.sub("", built_in)))
    # A table that the SQL makes for itself may have the name of a view.
    found -= {name.lower() for name in _CREATES.findall(sql)}
    definitions = [definition for name in needed for definition in macros[name]]
    return Reach(definitions, found, None if _REACHES_ANY.search(users) else found)


def only_reads(sql: str) -> bool:
    """Says whether running it a second time could change nothing."""
    try:
        statements = duckdb.extract_statements(sql)
    except duckdb.Error:
        return False
    return all(statement.type == duckdb.StatementType.SELECT for statement in statements)
