"""tailwh.duckdb: the views and macros, for a stock shell. Users' own objects in it are kept."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from tailwh.warehouse.errors import first_line
from tailwh.warehouse.sql import views
from tailwh.warehouse.sql.session import Library, create
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import Store, digest

CATALOG = "tailwh.duckdb"
_STATE = "catalog.json"
_TABLE_MACRO = re.compile(r'MACRO ("(?:""|[^"])+")\(')


def _state(store: Store) -> dict[str, str | list[str]]:
    with suppress(OSError, ValueError):
        if (store.local_folder / CATALOG).exists():
            return dict(json.loads((store.local_folder / _STATE).read_bytes()))
    return {}


def has_moved(store: Store) -> bool:
    return _state(store).get("root") != store.root


@contextmanager
def _aside(path: Path) -> Iterator[Path]:
    temporary = path.with_suffix(".building")
    for leftover in (temporary, Path(f"{temporary}.wal")):
        leftover.unlink(missing_ok=True)
    yield temporary
    temporary.replace(path)


def ensure_database(path: Path) -> None:
    """Small blocks keep the file small, and an older layout lets older shells open it."""
    if not path.exists():
        options = "BLOCK_SIZE 16384, STORAGE_VERSION 'v1.5.0'"
        with _aside(path) as temporary, duckdb.connect() as empty:
            empty.execute(f"ATTACH {views.literal(temporary)} AS made ({options})")


@contextmanager
def _open_for_update(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """In place, under DuckDB's own lock, so that nobody's table or log can be lost."""
    ensure_database(path)
    try:
        connection = duckdb.connect(path)
    except duckdb.IOException:
        if Path(f"{path}.wal").exists():
            raise
    else:
        with connection:
            yield connection
        return
    # Only readers can hold it if this opens. Our read lock keeps writers out until the copy is
    # in place; closing any descriptor of the file would drop that lock, so `original` stays open.
    with duckdb.connect(path, read_only=True), path.open("rb") as original, _aside(path) as copy:
        with copy.open("wb") as target:
            shutil.copyfileobj(original, target)
        with duckdb.connect(copy) as connection:
            yield connection


def _fingerprint(inventory: Inventory) -> tuple[Library, list[str], str]:
    library = Library(inventory)
    definitions = views.definitions(inventory.outputs)
    return library, definitions, digest([definitions, library.macros, views.comments()])


def _rebuild(store: Store) -> None:
    library, definitions, fingerprint = _fingerprint(Inventory(store))
    state = _state(store)
    if state.get("fingerprint") == fingerprint:
        return
    with _open_for_update(store.local_folder / CATALOG) as connection:
        macros = library.checked_definitions()
        connection.begin()
        for name in state.get("analyses", []):
            connection.execute(f"DROP MACRO TABLE IF EXISTS {name}")
        create(connection, [*views.definitions([]), *macros, *definitions])
        connection.execute(";".join(views.comments()))
        connection.commit()
    names = [match[1] for match in map(_TABLE_MACRO.match, macros) if match]
    state = {"root": store.root, "fingerprint": fingerprint, "analyses": names}
    (store.local_folder / _STATE).write_text(json.dumps(state))


def refresh(inventory: Inventory) -> str | None:
    """Bring the catalog up to date, or say why it is stale."""
    store = inventory.store
    if store.filesystem is not None or not inventory.exists:
        return None
    if _state(store).get("fingerprint") == _fingerprint(inventory)[2]:
        return None
    path = store.local_folder / CATALOG
    try:
        if not os.access(store.local_folder, os.W_OK):
            raise PermissionError("the warehouse is read-only")
        # The warehouse is read again under the lock, so the last writer sees every commit.
        with store.lock("catalog"):
            _rebuild(store)
    except (OSError, duckdb.Error) as error:
        if "lock" in str(error) or isinstance(error, duckdb.ConnectionException):
            return f"{path} is stale while a shell has it open. Close that, then run: tailwh runs"
        return f"{path} is stale ({first_line(error)}). tailwh shell is always current."
    return None
