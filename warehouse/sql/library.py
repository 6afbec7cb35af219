"""The analyses and helpers that a warehouse offers."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

import duckdb

from tailwh.warehouse.errors import TailwhError, first_line
from tailwh.warehouse.sql import analyses, views, vocabulary
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import Store

# The first release's names. A user's file may be older than any other name, and so may take it.
_RESERVED = """
    binned_gold_vs_expected by_context by_document by_token clustered_mean compare_models confidence
    confident_errors crossover disagreements distances divergence diversity_vs_oracle
    gold_vs_expected hill_numbers hypotheses kurtosis mass_calibration mistakes_by_probability
    rank_calibration safe_zone smoothing summary support_recovery tail_calibration temperature
    true_diversity truncation_sweep uniform_mixing"""


def _name_of(stem: str, data: bytes) -> str:
    with suppress(TailwhError):
        return analyses.parse_user_file(stem, data).name
    return stem


class Library:
    """The built-in analyses and the warehouse's own. A broken file hurts only itself."""

    def __init__(self, inventory: Inventory) -> None:
        self.analyses = dict(analyses.built_in())
        self.broken: dict[str, str] = {}
        self.own: set[str] = set()
        self._outputs, store = inventory.outputs, inventory.store
        paths = map(PurePosixPath, sorted(store.listing("queries")))
        keys = [str(p) for p in paths if p.suffix.lower() == ".sql" and not p.name.startswith(".")]
        self._read(store, store.read_many(keys))

    def _read(self, store: Store, files: Mapping[str, bytes]) -> None:
        names = {_name_of(PurePosixPath(key).stem, data).lower() for key, data in files.items()}
        for key, data in files.items():
            stem = PurePosixPath(key).stem
            try:
                analysis = analyses.parse_user_file(stem, data, taken=names)
                if analysis.name.startswith("_") or analysis.name.lower() in self._taken:
                    raise TailwhError(f"the name {analysis.name} is taken; choose another")
            except TailwhError as error:
                self.broken[stem] = f"{store.url(key)} is left out: {error}"
                continue
            self.analyses.pop(analysis.name.lower(), None)
            self.analyses[analysis.name] = analysis
            self.own.add(analysis.name)
            self._taken.add(analysis.name.lower())

    def forget(self, name: str) -> None:
        """Forgets one of the user's own analyses.

        A built-in analysis that it displaced comes back.
        """
        self.own.remove(name)
        del self.analyses[name]
        self.analyses = analyses.built_in() | self.analyses

    @cached_property
    def _taken(self) -> set[str]:
        functions = duckdb.connect().sql("SELECT function_name FROM duckdb_functions()").fetchall()
        return {name for (name,) in functions} | set(_RESERVED.split())

    def macros(self, taken: Collection[str] = ()) -> dict[str, list[str]]:
        """Ours go by a private name where a user's file has theirs, or a macro named in `taken`."""
        ours = analyses.built_in_macros()
        helpers = {name.lower() for name in taken} & vocabulary.entries().keys()
        for name in {name.lower() for name in self.own} & ours.keys() | helpers:
            call = re.compile(rf'"?\b{name}"?\(')
            ours[f"_displaced_{name}"] = ours.pop(name)
            ours = {
                key: [call.sub(f"_displaced_{name}(", sql) for sql in ours[key]] for key in ours
            }
        return ours | {name: self.analyses[name].definitions for name in sorted(self.own)}

    def _working(self, macros: Mapping[str, list[str]], names: Iterable[str]) -> Iterator[str]:
        """Gives the macros that bind. The others are noted as broken."""
        connection = duckdb.connect()
        create(connection, views.definitions(self._outputs, empty=True))
        for name in names:
            try:
                create(connection, macros[name])
            except duckdb.Error as error:
                if name not in self.own:
                    raise
                self.broken[name] = f"The analysis {name} is left out: {first_line(error)}"
            else:
                yield name

    def checked_macros(self, taken: Collection[str] = ()) -> dict[str, list[str]]:
        """Gives the macros that bind, each after those that it calls."""
        macros = self.macros(taken)
        calls = [f"{views.identifier(name)}(" for name in macros]
        names = analyses.in_dependency_order(macros, calls)
        # Binding is slow, and only a user's file can fail it.
        working = self._working(macros, names) if self.own else names
        return {name: macros[name] for name in working}

    def checked_definitions(self) -> list[str]:
        return [sql for definitions in self.checked_macros().values() for sql in definitions]


def create(connection: duckdb.DuckDBPyConnection, definitions: Iterable[str]) -> None:
    for definition in definitions:
        connection.execute(f"CREATE OR REPLACE {definition}")
