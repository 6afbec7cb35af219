"""`tailwh shell`: DuckDB's own shell on temporary views, so that it locks no catalog."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import duckdb

from tailwh.output.terminal import notice
from tailwh.warehouse.sql import views
from tailwh.warehouse.sql.catalog import ensure_database
from tailwh.warehouse.sql.session import Library, Session

_SCRATCH = "scratch.duckdb"
_AUTOLOAD = "SET autoload_known_extensions = true;"  # for httpfs; some builds have it off


def start_up_sql(session: Session) -> str:
    library = Library(session.inventory)
    definitions = [
        *views.definitions([]),
        *library.checked_definitions(),
        *views.definitions(session.outputs),
    ]
    for problem in library.broken.values():
        notice(problem)
    # A definition may end in a comment, so each semicolon gets a line of its own.
    statements = [*(f"CREATE OR REPLACE TEMP {sql}" for sql in definitions), *views.comments()]
    return "".join(f"{statement}\n;\n" for statement in statements)


def _s3_access() -> tuple[str, dict[str, str]]:
    """SQL for a temporary secret, and the environment that it reads: no credential touches disk."""
    import botocore.session

    aws = botocore.session.get_session()
    found = aws.get_credentials()
    keys = found.get_frozen_credentials() if found else ("", "", "")
    client = aws.create_client("s3")
    endpoint = urlsplit(client.meta.endpoint_url)
    settings = {
        "KEY_ID": keys[0],
        "SECRET": keys[1],
        "SESSION_TOKEN": keys[2] or "",
        "REGION": client.meta.region_name.replace("aws-global", "us-east-1"),
        "ENDPOINT": endpoint.netloc + endpoint.path.rstrip("/"),
        "URL_STYLE": "vhost" if endpoint.netloc.endswith(".amazonaws.com") else "path",
    }
    options = "".join(f", {name} getenv('TAILWH_S3_{name}')" for name in settings)
    secure = endpoint.scheme == "https"
    sql = f"CREATE TEMPORARY SECRET tailwh (TYPE s3, USE_SSL {secure}{options});\n"
    return sql, {f"TAILWH_S3_{name}": value for name, value in settings.items()}


def _scratch_database(folder: Path) -> str:
    """Tables that the user makes outlive the shell, unless another shell has the file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ensure_database(folder / _SCRATCH)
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
    access, secrets = _s3_access() if store.filesystem else ("", {})
    own_shell = os.environ.get("TAILWH_DUCKDB")
    program = [own_shell] if own_shell else [sys.executable, "-m", "duckdb_cli"]
    with tempfile.TemporaryDirectory(prefix="tailwh-") as folder:
        script = Path(folder) / "views.sql"
        # The secret's statement has a result, which must not mix with the user's.
        quiet = f"{_AUTOLOAD}\n.once {os.devnull}\n{access}" if access else ""
        script.write_text(quiet + start_up_sql(session), "utf-8")
        command = [*program, "-cmd", f".read '{script.as_posix()}'"]
        previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the shell's
        try:
            return subprocess.call([*command, database, *arguments], env=os.environ | secrets)
        finally:
            signal.signal(signal.SIGINT, previous)
