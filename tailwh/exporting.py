"""A warehouse, or some of its runs, as one DuckDB file."""

from collections.abc import Collection
from pathlib import Path

from tailwh.output.export import replacing
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.sql import sharing, standalone
from tailwh.warehouse.sql.catalog import CATALOG


def export(service: Service, runs: list[str] | None, path: Path, own: Collection[str] = ()) -> None:
    """With `runs`, only the user's analyses in `own` go along."""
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
    whole = service.session(runs)
    session = sharing.for_sharing(whole)
    library = session.library
    for name in set(own) - library.own:
        raise unknown("analysis of your own", name, library.own)
    for name in library.own - set(own) if runs else ():
        library.forget(name)
    with replacing(path) as temporary:
        # The text only makes every view; the copy is made when its result is fetched.
        service.execute(
            session, "SHOW TABLES", lambda s: standalone.write(s.connection, session, temporary)
        )
    service.say(session, [*library.broken.values(), *sharing.left_behind(whole)])
    theirs = ", ".join(sorted(library.own - set(library.broken)))
    service.notify(
        f"{path} holds {sharing.holdings(session)}, with their text and metadata, and "
        + (f"your SQL of {theirs}." if theirs else "none of your own SQL.")
    )
