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
from tailwh.warehouse.errors import first_line
from tailwh.warehouse.sql import database, views
from tailwh.warehouse.sql.session import Session

_SCRATCH = "scratch.duckdb"
_AUTOLOAD = "SET autoload_known_extensions = true;"  # for httpfs; some builds have it off


def start_up_sql(session: Session) -> str:
    library = session.library
    definitions = [
        *views.definitions(session.outputs, empty=True),
        *library.checked_definitions(),
        *views.definitions(session.outputs),
    ]
    for problem in library.broken.values():
        notice(problem)
    # A definition may end in a comment, so each semicolon gets a line of its own.
    statements = [*(f"CREATE OR REPLACE TEMP {sql}" for sql in definitions), *views.comments()]
    return "".join(f"{statement}\n;\n" for statement in statements)


def _s3_access() -> tuple[str, dict[str, str]]:
    """Gives SQL for a temporary secret, and its environment: no credential touches disk."""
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
        database.ensure(folder / _SCRATCH)
        database.connect(folder / _SCRATCH).close()
    except (OSError, duckdb.Error) as error:
        cause = "another shell has it" if database.is_in_use(error) else first_line(error)
        notice(f"Cannot use {folder / _SCRATCH} ({cause}): tables made here end with this shell.")
        return ":memory:"
    return str(folder / _SCRATCH)


def run_shell(session: Session, arguments: list[str]) -> int:
    store = session.inventory.store
    for warning in session.warnings():
        notice(warning)
    scratch = _scratch_database(store.local_folder)
    if sys.stdin.isatty() and not arguments:
        names = (name for name in views.selects(session.outputs, empty=True) if name[0] != "_")
        notice(f"Views: {', '.join(names)}. Try: FROM summary();")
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
            return subprocess.call([*command, scratch, *arguments], env=os.environ | secrets)
        finally:
            signal.signal(signal.SIGINT, previous)
