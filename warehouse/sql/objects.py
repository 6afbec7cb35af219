"""Views and macros in a DuckDB file. A comment marks those that tailwh made, and may replace."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import duckdb

from tailwh.warehouse.sql import views
from tailwh.warehouse.sql.library import Library
from tailwh.warehouse.sql.quoting import identifier, literal
from tailwh.warehouse.storage.outputs import Output

_MARK = "[tailwh]"
_MACRO_NAME = re.compile(r'MACRO (?:"((?:""|[^"])+)"|(\w+))')
_UNMARKED_VIEWS = ("runs", "documents", "tokens", "words", "pairs")


class Object(NamedTuple):
    """A view or macro that tailwh makes."""

    kind: str  # VIEW or MACRO
    name: str
    definition: str  # what follows CREATE
    comment: str = ""

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name.lower()}"


class Found(NamedTuple):
    """A view, table or macro that a file already has."""

    kind: str  # as DROP and COMMENT ON spell it
    name: str
    comment: str | None
    body: str | None

    @property
    def key(self) -> str:
        return f"{'MACRO' if self.kind.startswith('MACRO') else 'VIEW'} {self.name.lower()}"

    @property
    def is_marked(self) -> bool:
        return (self.comment or "").endswith(_MARK)

    @property
    def looks_like_ours(self) -> bool:
        """Release 0.1 marked nothing, but each of its macros calls a private one."""
        if self.name.startswith("_") or self.kind == "VIEW":
            return self.name.startswith("_") or self.name in _UNMARKED_VIEWS
        return bool(re.search(r'\b_[a-z]\w*"?\(', self.body or ""))


def macro(definition: str, comment: str = "") -> Object:
    match = _MACRO_NAME.match(definition)
    assert match
    return Object("MACRO", match[2] or match[1].replace('""', '"'), definition, comment)


def view_objects(selects: dict[str, str], outputs: Sequence[Output] = ()) -> list[Object]:
    """Gives the views, after the macros that they need."""
    made = [Object("VIEW", n, f"VIEW {identifier(n)} AS {sql}") for n, sql in selects.items()]
    return [*map(macro, views.macros(outputs)), *made]


def macro_objects(library: Library, taken: Collection[str] = ()) -> list[Object]:
    """`taken` are the names of a user's own macros in the same file."""
    return [
        macro(definition, library.analyses[name].question if name in library.analyses else "")
        for name, definitions in library.checked_macros(taken).items()
        for definition in definitions
    ]


def present(connection: duckdb.DuckDBPyConnection) -> dict[str, Found]:
    here = "WHERE NOT internal AND database_name = current_database() AND schema_name = 'main'"
    sql = f"""
        SELECT 'VIEW', view_name, comment, NULL FROM duckdb_views() {here}
        UNION ALL SELECT 'TABLE', table_name, NULL, NULL FROM duckdb_tables() {here}
        UNION ALL SELECT if(function_type = 'macro', 'MACRO', 'MACRO TABLE'), function_name,
            comment, macro_definition
        FROM duckdb_functions() {here}"""
    found = (Found(*row) for row in connection.execute(sql).fetchall())
    return {one.key: one for one in found}


def mark(connection: duckdb.DuckDBPyConnection, made: Iterable[Object]) -> None:
    """Comment on what was just made, and on its columns."""
    made = list(made)
    found = present(connection) if any(one.kind == "MACRO" for one in made) else {}
    for one in made:
        kind = found[one.key].kind if one.kind == "MACRO" else "VIEW"
        comment = literal(f"{one.comment} {_MARK}".strip())
        connection.execute(f"COMMENT ON {kind} {identifier(one.name)} IS {comment}")
    for statement in views.comments([one.name for one in made if one.kind == "VIEW"]):
        connection.execute(statement)
