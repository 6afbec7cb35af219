"""`tailwh shell`: DuckDB's own shell on temporary views, so that it locks no catalog."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from tailwh.terminal import notice
from tailwh.warehouse import views
from tailwh.warehouse.session import Library, Session

_SCRATCH = "scratch.duckdb"


def start_up_sql(session: Session) -> str:
    library = Library(session.inventory)
    definitions = [
        *views.definitions([], []),
        *library.checked_definitions(),
        *views.definitions(session.runs, session.pairs),
    ]
    for problem in library.broken.values():
        notice(problem)
    # A definition may end in a comment, so each semicolon gets a line of its own.
    statements = [*(f"CREATE OR REPLACE TEMP {sql}" for sql in definitions), *views.comments()]
    return "".join(f"{statement}\n;\n" for statement in statements)


def _scratch_database(folder: Path) -> str:
    """Tables that the user makes outlive the shell, unless another shell has the file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        duckdb.connect(folder / _SCRATCH).close()
    except (OSError, duckdb.Error):
        notice(f"{folder / _SCRATCH} is in use or read-only: tables made here end with this shell.")
        return ":memory:"
    return str(folder / _SCRATCH)


def run_shell(session: Session, arguments: list[str]) -> int:
    store = session.inventory.store
    database = _scratch_database(store.local_folder)
    if sys.stdin.isatty() and not arguments:
        notice("Views: runs, documents, tokens, words, pairs. Try: FROM summary();")
    with tempfile.TemporaryDirectory(prefix="tailwh-") as folder:
        script = Path(folder) / "views.sql"
        script.write_text(start_up_sql(session), "utf-8")
        command = [sys.executable, "-m", "duckdb_cli", "-cmd", f".read '{script.as_posix()}'"]
        previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the shell's
        try:
            return subprocess.call([*command, database, *arguments])
        finally:
            signal.signal(signal.SIGINT, previous)
