"""Asking a warehouse. The Python API and the CLI are both skins over this."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.errors import Notify, TailwhError, first_line, unknown
from tailwh.warehouse.relations import role
from tailwh.warehouse.sql import analyses, catalog, notices
from tailwh.warehouse.sql.analyses import Analysis
from tailwh.warehouse.sql.notices import remarks
from tailwh.warehouse.sql.reach import Reach, only_reads, reach
from tailwh.warehouse.sql.session import Library, Session, Statement
from tailwh.warehouse.storage.location import open_store
from tailwh.warehouse.storage.outputs import Inventory

__all__ = ["Service", "remarks"]

Result = TypeVar("Result")
Fetch = Callable[[Statement], Result]

DEFAULT_WAREHOUSE = "tailwh-warehouse"
_FILE_ANALYSIS = "your_query"
_ATTEMPTS = 3
_TOKEN_COLUMNS = [column.name for column in VIEWS["tokens"]]


def _sql_error(error: duckdb.Error) -> TailwhError:
    cause = str(error).split("\n\nLINE")[0].removeprefix("Invalid Input Error: ")
    return TailwhError("\n".join([line for line in cause.splitlines() if line.strip()][:2]))


def _further_runs(parameters: Mapping[str, Any]) -> list[str]:
    """Returns the runs that a built-in analysis reads even if they were not chosen."""
    names = [parameters.get("reference")]
    if parameters.get("label") is None:  # otherwise `positive` is a value of that label
        names.append(parameters.get("positive"))
    return [str(name) for name in names if name is not None]


class Service:
    """Runs SQL and analyses on one warehouse."""

    def __init__(self, path: str | os.PathLike[str] | None, notify: Notify) -> None:
        location = path or os.environ.get("TAILWH_WAREHOUSE") or DEFAULT_WAREHOUSE
        self.store = open_store(os.fspath(location))
        self.notify = notify

    def refresh_catalog(
        self, inventory: Inventory | None = None, *, thorough: bool = False
    ) -> bool:
        """Says whether the catalog is current now."""
        return catalog.refresh(inventory or Inventory(self.store), self.notify, thorough=thorough)

    def session(self, runs: list[str] | None = None, *, allow_empty: bool = False) -> Session:
        inventory = Inventory(self.store)
        if runs == []:
            raise TailwhError("runs is empty. Name a run, or pass None for all.")
        if not allow_empty:
            inventory.require_runs()
        # A refresh looks at every run, which a query on one should not have to.
        if not runs or catalog.was_moved_or_changed(self.store):
            self.refresh_catalog(inventory)
        return Session(inventory, runs and inventory.matching(runs), self.notify)

    def say(self, session: Session, warnings: Iterable[str]) -> None:
        for warning in warnings:
            session.notify(warning)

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

    def _run(self, session: Session, sql: str, reached: Reach, fetch: Fetch[Result]) -> Result:
        """If compaction replaces a part meanwhile, it starts again unless it has had an effect."""
        for _ in range(_ATTEMPTS):
            self.say(session, session.warnings(reached.views))
            self.say(session, notices.about_gaps(session.inventory, session.runs, reached.words))
            statement = None
            try:
                with session.connect(reached) as connection:
                    statement = Statement(connection, sql)
                    return fetch(statement)
            except (duckdb.Error, OSError):
                later = session.after_changes(reached.views)
                if later is None:
                    raise
                if statement and (statement.has_written or not only_reads(sql)):
                    break
                later.inventory.require_runs([run.run for run in session.runs])
                session = later
        raise TailwhError(
            "Another command replaced or removed parts while this one read them, so it stopped "
            "early.\nAnything that it wrote is incomplete. Run it again."
        )

    def execute(
        self,
        session: Session,
        sql: str,
        fetch: Fetch[Result],
        analysis: Analysis | None = None,
        *,
        uses_spectra: bool = True,
    ) -> Result:
        reached = reach(sql, session.library, analysis)
        if not uses_spectra or (analysis and not analysis.relies_on_spectra):
            # So that no notice asks for them.
            reached = reached._replace(words=reached.words - {"spectra", "_spectra"})
        try:
            return self._run(session, sql, reached, fetch)
        except (duckdb.Error, OSError) as error:
            if self.store.url("parts") in str(error) and ".parquet" in str(error):
                raise TailwhError(f"{first_line(error)}\nRun: tailwh verify") from None
            if isinstance(error, OSError):
                raise
            raise _sql_error(error) from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def for_analysis(self, session: Session, analysis: Analysis) -> Session:
        """Gives the session without imported runs, where the analysis needs their distributions."""
        imported = [run.run for run in session.runs if role(run.manifest) == "imported"]
        if not imported or analysis.takes_imported:
            return session
        said = f"{analysis.name} needs whole distributions, which an imported run lacks"
        if len(imported) == len(session.runs):
            raise TailwhError(f"{said}.\nScore it with: tailwh ingest --corpus run:{imported[0]}")
        session.notify(f"{said}. Left out: {', '.join(imported)}.")
        return session.without(imported)

    def _require_condition(self, session: Session, condition: Any) -> None:
        """Tries it alone, so that the error is about nothing else."""
        rows = "(SELECT t.*, '{}'::JSON AS meta FROM tokens t) tokens"
        try:
            duckdb.SQLExpression(condition)
            sql = f"SELECT ({condition}\n) FROM {rows} WHERE ({condition}\n) LIMIT 0"
            with session.connect(reach(sql, session.library)) as connection:
                (kind,) = connection.sql(sql).types
        except (duckdb.Error, TypeError) as error:
            cause = first_line(error).partition("Error: ")[2] or first_line(error)
            if missing := re.search(r'column "?(\w+)"? (?:was )?not found', cause):
                cause = str(unknown("column", missing[1], ["meta", *_TOKEN_COLUMNS]))
            raise TailwhError(f"where is no condition on tokens and meta. {cause}") from None
        if kind != "BOOLEAN":
            raise TailwhError(f"where must be true or false, as context > 256 is, and not {kind}.")

    def query(
        self,
        name: str,
        runs: list[str] | None,
        parameters: Mapping[str, Any],
        fetch: Fetch[Result],
        *,
        with_records: bool = False,
    ) -> Result:
        """`with_records` puts each document's original record before its row."""
        analysis = self.analysis(name)
        call = analysis.call(runs, parameters)
        session = self.session(runs)
        if (baseline := parameters.get("baseline")) is not None:
            session = session.with_baseline(str(baseline))
        if analysis.group != analyses.OWN_GROUP:
            session = session.with_runs(_further_runs(parameters))
        session = self.for_analysis(session, analysis)
        if "noise_floor" in analysis.columns:
            self.say(session, notices.about_floors(session.inventory, session.outputs))
        if "pairs" in analysis.required_views and not any(o.oracle_run for o in session.outputs):
            raise TailwhError(
                f"{name} needs a run with an oracle.\n"
                "Make one with: tailwh ingest --model M --oracle BETTER"
            )
        if parameters.get("where") is not None:
            self._require_condition(session, parameters["where"])
        if with_records:
            call = f"""
                WITH _scores AS MATERIALIZED (SELECT *, row_number() OVER () AS _place {call})
                SELECT _records.record, COLUMNS(lambda c: c NOT IN ('record', 'meta', '_place'))
                FROM _scores LEFT JOIN records() _records USING (run, doc) ORDER BY _place"""
        uses_spectra = str(parameters.get("exact")).lower() != "false"
        try:
            return self.execute(session, call, fetch, analysis, uses_spectra=uses_spectra)
        except TailwhError as error:
            is_of_a_value = isinstance(error.__cause__, duckdb.ConversionException)
            if parameters.get("where") is None or not is_of_a_value:
                raise
            raise TailwhError(f"where fails on some row. {first_line(error)}") from None

    def sql(self, text: str, fetch: Fetch[Result]) -> Result:
        if not text.strip():
            raise TailwhError('There is no SQL to run. Try: tailwh sql "FROM tokens LIMIT 5"')
        return self.execute(self.session(), text, fetch)

    def runs(self, fetch: Fetch[Result]) -> Result:
        session = self.session(allow_empty=True)
        self.say(session, session.warnings())
        if not session.runs and not session.inventory.unreadable:
            self.notify(
                f"No runs in {self.store.root}. Make one: tailwh ingest --model gpt-neo-125m"
            )
        return self.execute(session, "FROM runs ORDER BY run", fetch)
