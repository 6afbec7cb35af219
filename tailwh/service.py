"""Asking a warehouse. The Python API and the CLI are both skins over this."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from tailwh.warehouse.errors import Notify, TailwhError, first_line, unknown
from tailwh.warehouse.sql import analyses, catalog
from tailwh.warehouse.sql.analyses import Analysis
from tailwh.warehouse.sql.session import Library, Session, Statement
from tailwh.warehouse.sql.views import FEWEST_DOCUMENTS
from tailwh.warehouse.storage.location import open_store
from tailwh.warehouse.storage.outputs import Inventory

Result = TypeVar("Result")
Fetch = Callable[[Statement], Result]

DEFAULT_WAREHOUSE = "tailwh-warehouse"
_FILE_ANALYSIS = "your_query"


def _sql_error(error: duckdb.Error) -> TailwhError:
    cause = str(error).split("\n\nLINE")[0].removeprefix("Invalid Input Error: ")
    return TailwhError("\n".join([line for line in cause.splitlines() if line.strip()][:2]))


def remarks(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """What an analysis's result says about itself, to be said aloud."""
    said: dict[str, None] = {}
    in_blocks = False
    for row in rows if {"warning", "in_blocks"} & set(columns) else ():
        record = dict(zip(columns, row, strict=True))
        in_blocks |= record.get("in_blocks") is True
        if record.get("warning"):
            said[f"Warning: {record['warning']}"] = None
    if in_blocks:
        said[
            f"Where there are under {FEWEST_DOCUMENTS} documents (column in_blocks), intervals "
            "rest on blocks of tokens and describe those documents only."
        ] = None
    return list(said)


class Service:
    def __init__(self, path: str | os.PathLike[str] | None, notify: Notify) -> None:
        location = path or os.environ.get("TAILWH_WAREHOUSE") or DEFAULT_WAREHOUSE
        self.store = open_store(os.fspath(location))
        self.notify = notify

    def refresh_catalog(self, inventory: Inventory | None = None) -> bool:
        if stale := catalog.refresh(inventory or Inventory(self.store)):
            self.notify(stale)
        return not stale

    def session(self, runs: list[str] | None = None, *, allow_empty: bool = False) -> Session:
        inventory = Inventory(self.store)
        if runs == []:
            raise TailwhError("runs is empty. Name a run, or pass None for all.")
        if not allow_empty:
            inventory.require_runs(runs or ())
        # A refresh looks at every run, which a query on one should not have to.
        if not runs or catalog.has_moved(self.store):
            self.refresh_catalog(inventory)
        session = Session(inventory, runs)
        for warning in session.warnings():
            self.notify(warning)
        return session

    def analysis(self, name: str, library: Library | None = None) -> Analysis:
        if name.lower().endswith(".sql"):
            try:
                return analyses.parse_user_file(
                    _FILE_ANALYSIS, Path(name).read_bytes(), rename=True
                )
            except (OSError, TailwhError) as error:
                raise TailwhError(f"Cannot run {name}: {first_line(error)}") from None
        library = library or Library(Inventory(self.store))
        if name in library.analyses:
            return library.analyses[name]
        raise TailwhError(library.broken.get(name) or unknown("query", name, library.analyses))

    def execute(
        self, session: Session, sql: str, fetch: Fetch[Result], analysis: Analysis | None = None
    ) -> Result:
        def attempt(session: Session) -> Result:
            with session.connect(Library(session.inventory), sql, analysis) as connection:
                return fetch(Statement(connection, sql))

        try:
            try:
                return attempt(session)
            except (duckdb.IOException, FileNotFoundError):
                # Compaction may have replaced a part since the session looked.
                later = Session(Inventory(self.store), [run.run for run in session.runs])
                if later.parts == session.parts:
                    raise
                for warning in later.warnings():
                    self.notify(warning)
                return attempt(later)
        except duckdb.Error as error:
            if self.store.root in str(error) and ".parquet" in str(error):
                raise TailwhError(f"{first_line(error)}\nRun: tailwh verify") from None
            raise _sql_error(error) from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def query(
        self, name: str, runs: list[str] | None, parameters: Mapping[str, Any], fetch: Fetch[Result]
    ) -> Result:
        analysis = self.analysis(name)
        call = analysis.call(runs, parameters)
        session = self.session(runs)
        if "pairs" in analysis.required_views and not any(o.oracle_run for o in session.outputs):
            raise TailwhError(
                f"{name} needs a run with an oracle.\n"
                "Make one with: tailwh ingest --model M --oracle BETTER"
            )
        return self.execute(session, call, fetch, analysis)

    def sql(self, text: str, fetch: Fetch[Result]) -> Result:
        if not text.strip():
            raise TailwhError('There is no SQL to run. Try: tailwh sql "FROM tokens LIMIT 5"')
        return self.execute(self.session(), text, fetch)
