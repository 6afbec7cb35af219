"""A query's view of the warehouse: an in-memory DuckDB over the files committed so far."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import duckdb

from tailwh.warehouse.errors import TailwhError, first_line
from tailwh.warehouse.sql import analyses, views
from tailwh.warehouse.sql.analyses import Analysis
from tailwh.warehouse.storage.outputs import Inventory, Output


class Library:
    """The built-in analyses and the warehouse's own. A broken file hurts only itself."""

    def __init__(self, inventory: Inventory) -> None:
        self.analyses = dict(analyses.built_in())
        self.broken: dict[str, str] = {}
        self.own: set[str] = set()
        store = inventory.store
        paths = map(PurePosixPath, sorted(store.listing("queries")))
        keys = [str(p) for p in paths if p.suffix.lower() == ".sql" and not p.name.startswith(".")]
        for key, data in store.read_many(keys).items():
            stem = PurePosixPath(key).stem
            try:
                analysis = analyses.parse_user_file(stem, data)
                if analysis.name.startswith("_") or analysis.name.lower() in self._taken:
                    raise TailwhError(f"the name {analysis.name} is taken; choose another")
            except TailwhError as error:
                self.broken[stem] = f"{store.url(key)} is left out: {error}"
                continue
            self.analyses[analysis.name] = analysis
            self.own.add(analysis.name)
            self._taken.add(analysis.name.lower())

    @cached_property
    def _taken(self) -> set[str]:
        functions = duckdb.connect().sql("SELECT function_name FROM duckdb_functions()").fetchall()
        return {name for (name,) in functions} | {*analyses.built_in(), *analyses.helpers()}

    @property
    def macros(self) -> dict[str, list[str]]:
        return analyses.helpers() | {name: a.definitions for name, a in self.analyses.items()}

    def _working(self, names: Iterable[str]) -> Iterator[str]:
        """The macros that bind. The others are noted as broken."""
        macros, connection = self.macros, duckdb.connect()
        create(connection, views.definitions([]))
        for name in names:
            try:
                create(connection, macros[name])
            except duckdb.Error as error:
                if name not in self.own:
                    raise
                self.broken[name] = f"The analysis {name} is left out: {first_line(error)}"
            else:
                yield name

    def checked_definitions(self) -> list[str]:
        macros = self.macros
        calls = [f"{views.identifier(name)}(" for name in macros]
        names = analyses.in_dependency_order(macros, calls)
        # Binding is slow, and only a user's file can fail it.
        working = self._working(names) if self.own else names
        return [sql for name in working for sql in macros[name]]


def create(connection: duckdb.DuckDBPyConnection, definitions: Iterable[str]) -> None:
    for definition in definitions:
        connection.execute(f"CREATE OR REPLACE {definition}")


class Statement(NamedTuple):
    """SQL that has yet to run, since rows and Arrow are best fetched in different ways."""

    connection: duckdb.DuckDBPyConnection
    sql: str

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(self.sql)

    def relation(self) -> duckdb.DuckDBPyRelation:
        relation = self.connection.sql(self.sql)  # None for a statement such as COPY
        return self.connection.sql("SELECT true AS ok") if relation is None else relation


class Session:
    def __init__(self, inventory: Inventory, selected: list[str] | None = None) -> None:
        self.inventory = inventory
        self.outputs = [o for o in inventory.outputs if o.run in (selected or [o.run])]
        self.runs = [output for output in self.outputs if output.kind == "tokens"]

    @property
    def parts(self) -> set[str]:
        return {commit.stem for output in self.outputs for commit in output.ledger.live}

    def warnings(self) -> Iterator[str]:
        for key in self.inventory.unreadable:
            yield f"{self.inventory.store.url(key)} is unreadable, so its run is left out."
        for output in self.outputs:
            if warning := shortfall(output):
                yield warning

    def connect(
        self, library: Library, sql: str, extra: Analysis | None = None
    ) -> duckdb.DuckDBPyConnection:
        """A connection with the views, and with the macros that `sql` calls."""
        spill = f"{tempfile.gettempdir()}/tailwh-{uuid.uuid4().hex}"
        connection = duckdb.connect(config={"temp_directory": spill})
        connection.execute("SET enable_progress_bar = false")
        if (filesystem := self.inventory.store.filesystem) is not None:
            connection.execute("SET autoload_known_extensions = false")
            connection.register_filesystem(filesystem)
        macros = library.macros | ({extra.name: extra.definitions} if extra else {})
        # Macros bind when they are made, which is quickest against empty views.
        if needed := analyses.in_dependency_order(macros, [sql]):
            create(connection, views.definitions([]))
            create(connection, (definition for name in needed for definition in macros[name]))
        create(connection, views.definitions(self.outputs))
        return connection


def shortfall(output: Output) -> str | None:
    ledger = output.ledger
    if ledger.losses:
        return (
            f"{output.label} is partial: damaged parts are left out ({ledger.losses[0].damage}). "
            "Run its ingest again to repair it."
        )
    if ledger.complete:
        return None
    return f"{output.label} is partial, with {ledger.rows:,} tokens so far. Its ingest resumes it."
