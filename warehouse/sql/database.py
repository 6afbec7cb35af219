"""DuckDB files: making them, updating one that others have open, setting a damaged one aside."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from tailwh.warehouse.sql.quoting import literal

STORAGE = "STORAGE_VERSION 'v1.5.0'"  # an older layout lets older shells open it
_DAMAGE = re.compile(
    "not a valid DuckDB database|Corrupt database|Could not read enough bytes|replaying WAL"
)


def log_of(path: Path) -> Path:
    return Path(f"{path}.wal")


def connect(path: Path, *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    try:
        # Without the prefix, DuckDB would fetch an extension for a file that looks like SQLite's.
        return duckdb.connect(f"duckdb:{path}", read_only=read_only)
    except duckdb.Error as error:
        if "already attached" not in str(error):
            raise
        return duckdb.connect(path, read_only=read_only)  # joins this process's own connection


@contextmanager
def _aside(path: Path) -> Iterator[Path]:
    temporary = path.with_suffix(".building")

    def clear() -> None:
        temporary.unlink(missing_ok=True)
        log_of(temporary).unlink(missing_ok=True)

    clear()
    try:
        yield temporary
        temporary.replace(path)
    finally:
        clear()


def ensure(path: Path) -> None:
    if not path.exists():
        with _aside(path) as temporary, duckdb.connect() as empty:
            # Small blocks keep the file small.
            empty.execute(f"ATTACH {literal(temporary)} AS made (BLOCK_SIZE 16384, {STORAGE})")


def is_damage(error: Exception) -> bool:
    return bool(_DAMAGE.search(str(error)))


def is_in_use(error: Exception) -> bool:
    return bool(re.search(r"\block\b", str(error))) or isinstance(error, duckdb.ConnectionException)


def set_aside(path: Path) -> Path:
    """Nothing is deleted: a user's tables may be in it."""
    target = Path(f"{path}.damaged-{time.time_ns() // 10**6}")
    if log_of(path).exists():
        log_of(path).rename(log_of(target))
    return path.rename(target)


@contextmanager
def open_for_update(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Opens it in place, under DuckDB's own lock, so that nobody's table or log can be lost."""
    ensure(path)
    try:
        connection = connect(path)
    except duckdb.IOException:
        if log_of(path).exists():
            raise
    else:
        with connection:
            yield connection
        return
    # Only readers can hold it if this opens. Our read lock keeps writers out until the copy is
    # in place; closing any descriptor of the file would drop that lock, so `original` stays open.
    with connect(path, read_only=True), path.open("rb") as original, _aside(path) as copy:
        with copy.open("wb") as target:
            shutil.copyfileobj(original, target)
        with connect(copy) as connection:
            yield connection
