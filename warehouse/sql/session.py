"""A query's view of the warehouse: an in-memory DuckDB over the files committed so far."""

import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb

from tailwh.warehouse import relations
from tailwh.warehouse.errors import Notices, Notify, ignore
from tailwh.warehouse.sql import facts, notices, views
from tailwh.warehouse.sql.library import Library, create
from tailwh.warehouse.sql.quoting import identifier
from tailwh.warehouse.sql.reach import Reach
from tailwh.warehouse.storage.outputs import Inventory, Output

__all__ = ["Library", "Session", "Statement", "create"]


@dataclass
class Statement:
    """A statement has yet to run, since rows and Arrow are best fetched in different ways."""

    connection: duckdb.DuckDBPyConnection
    sql: str
    has_written: bool = False  # whether some of its result has gone out for good

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(self.sql)

    def relation(self) -> duckdb.DuckDBPyRelation:
        relation = self.connection.sql(self.sql)  # None for a statement such as COPY
        return self.connection.sql("SELECT true AS ok") if relation is None else relation


def _parts(outputs: list[Output]) -> set[str]:
    return {commit.stem for output in outputs for commit in output.ledger.live}


def _with_judges(inventory: Inventory, runs: list[Output]) -> set[str]:
    """Analyses of samples also read their real continuations, and the judges' runs of both."""
    names, real = {run.run for run in runs}, {run.manifest.get("real_id") for run in runs} - {None}
    manifests = {name: run.manifest for name, run in inventory.runs.items()}
    names |= {name for name, manifest in manifests.items() if manifest.get("corpus_id") in real}
    return names | {name for name in manifests if relations.serves(manifests[name]) in names}


def _with_baseline(inventory: Inventory, runs: list[str], baseline: str) -> list[str]:
    """A baseline of minimal pairs also needs the runs of their bad sides."""
    rows = facts.of_runs(inventory.outputs)
    bad_sides = [row["run"] for row in rows if baseline in row["good_runs"]]
    return list(dict.fromkeys([*runs, baseline, *bad_sides]))


def _as_views(selects: dict[str, str]) -> list[str]:
    return [f"VIEW {identifier(name)} AS {sql}" for name, sql in selects.items()]


class _Database:
    """The DuckDB of one session. It makes each view and macro once, when a query first needs it."""

    def __init__(self, session: "Session", wanted: set[str] | None, **settings: Any) -> None:
        """`wanted` names the views that its queries may read. None allows all."""
        spill = f"{tempfile.gettempdir()}/tailwh-{uuid.uuid4().hex}"
        self._session = session
        self._maker = duckdb.connect(config={"temp_directory": spill, **settings})
        self._made, self._lock = set[str](), threading.Lock()
        if (filesystem := session.inventory.store.filesystem) is not None:
            self._maker.execute("SET autoload_known_extensions = false")
            self._maker.register_filesystem(filesystem)
        create(self._maker, views.macros(session.outputs, wanted))

    def _create(self, connection: duckdb.DuckDBPyConnection, definitions: list[str]) -> None:
        for definition in (one for one in definitions if one not in self._made):
            create(connection, [definition])
            self._made.add(definition)

    def connect(self, reach: Reach) -> duckdb.DuckDBPyConnection:
        session, everything = self._session, self._session.inventory.outputs
        empty = views.selects(everything, reach.views, empty=True)
        filled = views.selects(session.outputs, reach.views, oracles=session.oracles())
        with self._lock:
            connection = self._maker.cursor()
            # In Jupyter without ipywidgets the bar is off, and DuckDB refuses to switch it off.
            if connection.sql("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
                connection.execute("SET enable_progress_bar = false")
            # A derived view that only other runs have stays empty.
            self._create(connection, _as_views(empty | filled))
            if reach.macros:
                # Macros bind when they are made, which is quickest against empty views. These
                # are temporary, so only the maker sees them.
                self._create(self._maker, [f"TEMP {view}" for view in _as_views(empty)])
                self._create(self._maker, reach.macros)
        return connection

    def close(self) -> None:
        self._maker.close()


class Session:
    """The outputs that a query may see, as they were at one moment."""

    def __init__(
        self, inventory: Inventory, selected: list[str] | None = None, notify: Notify = ignore
    ) -> None:
        self.inventory, self.selected = inventory, selected
        self.runs = [run for name, run in inventory.runs.items() if name in (selected or [name])]
        visible = _with_judges(inventory, self.runs)
        self.outputs = [output for output in inventory.outputs if output.run in visible]
        self.notify = Notices(notify)  # so that several queries give each notice once
        self._kept: _Database | None = None

    def with_baseline(self, baseline: str) -> "Session":
        """Returns a session that also sees the baseline, whether or not that was chosen."""
        self.inventory.require_runs([baseline])
        runs = self.selected and _with_baseline(self.inventory, self.selected, baseline)
        return type(self)(self.inventory, runs, self.notify)

    def with_runs(self, names: list[str]) -> "Session":
        """Returns a session that also sees the runs of these names or patterns, if they exist."""
        if not (self.selected and names):
            return self
        found = [run for name in names for run in self.inventory.like(name)]
        return type(self)(self.inventory, [*dict.fromkeys([*self.selected, *found])], self.notify)

    def without(self, runs: list[str]) -> "Session":
        kept = [run.run for run in self.runs if run.run not in runs]
        return type(self)(self.inventory, kept, self.notify)

    @cached_property
    def library(self) -> Library:
        return Library(self.inventory)

    @property
    def parts(self) -> set[str]:
        return _parts(self.outputs)

    def warnings(self, wanted: set[str] | None = None) -> list[str]:
        """Gives warnings about the outputs that the wanted views read, or about all."""
        return notices.about(self.inventory, views.outputs_read(self.outputs, wanted))

    def after_changes(self, wanted: set[str] | None) -> "Session | None":
        """Gives a new session if parts that the wanted views list have gone in the meantime."""
        later = Session(Inventory(self.inventory.store), self.selected, self.notify)
        before, now = (_parts(views.outputs_read(s.outputs, wanted)) for s in (self, later))
        return later if before - now else None

    def oracles(self) -> list[Output]:
        """Gives the oracles of the pairs that are not chosen themselves.

        `runs` still describes them.
        """
        names = {output.oracle_run for output in self.outputs} - {o.run for o in self.outputs}
        return [run for name, run in self.inventory.runs.items() if name in names]

    @contextmanager
    def kept_open(self, **settings: Any) -> Iterator["Session"]:
        """Lets queries on any threads share views and macros. They must only read."""
        with closing(_Database(self, None, **settings)) as self._kept:
            try:
                yield self
            finally:
                self._kept = None

    @contextmanager
    def connect(self, reach: Reach) -> Iterator[duckdb.DuckDBPyConnection]:
        opened = nullcontext(self._kept) if self._kept else closing(_Database(self, reach.views))
        with opened as database, database.connect(reach) as connection:
            yield connection
