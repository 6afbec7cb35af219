"""A warehouse, or some of its runs, as one DuckDB file."""

from pathlib import Path

from tailwh.output.export import replacing
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql import standalone
from tailwh.warehouse.sql.catalog import CATALOG


def export(service: Service, runs: list[str] | None, path: Path) -> None:
    if path.suffix.lower() not in (".duckdb", ".db", ".ddb"):
        raise TailwhError(f"An export is a DuckDB file: end {path} in .duckdb.")
    if path.resolve().parent == service.store.local_folder and path.name in (
        CATALOG,
        "scratch.duckdb",
    ):
        raise TailwhError(f"{path} belongs to the warehouse. Choose another name.")
    if Path(f"{path}.wal").exists():
        raise TailwhError(
            f"{path} is open in a shell, or has unsaved changes. Choose another name."
        )
    session = service.session(runs)
    with replacing(path) as temporary:
        # The text only makes every view; the copy is made when its result is fetched.
        service.execute(
            session, "SHOW TABLES", lambda s: standalone.write(s.connection, session, temporary)
        )
    for problem in session.library.broken.values():
        service.notify(problem)
