"""tailwh.duckdb: the views and macros, for a stock shell. Users' own objects in it are kept."""

import json
import os
from contextlib import suppress
from typing import Any

import duckdb

from tailwh.warehouse.errors import Notify, TailwhError, first_line
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.sql import database, objects, views
from tailwh.warehouse.sql.library import Library, create
from tailwh.warehouse.sql.objects import Object
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import Store, encode_json
from tailwh.warehouse.version import VERSION

CATALOG = "tailwh.duckdb"
_STATE = "catalog.json"
State = dict[str, Any]


def _state(store: Store) -> State:
    with suppress(OSError, ValueError, TypeError):
        if (store.local_folder / CATALOG).exists():
            return dict(json.loads(store.read(_STATE)))
    return {}


def _file_stamp(store: Store) -> list[int]:
    path = store.local_folder / CATALOG
    with suppress(OSError):
        found = path.stat()
        return [found.st_size, found.st_mtime_ns, database.log_of(path).exists()]
    return []


def _is_as_we_left_it(store: Store, state: State) -> bool:
    return state.get("root") == store.root and state.get("file") == _file_stamp(store)


def was_moved_or_changed(store: Store) -> bool:
    return not _is_as_we_left_it(store, _state(store))


def _code(library: Library) -> str:
    return digest([VERSION, library.macros(), views.definitions([]), views.comments()])


def _files(store: Store) -> str:
    """Gives a mark that changes with any file, without reading one."""
    return digest([store.listing("manifests"), store.listing("parts")])


def _digests(made: list[Object]) -> dict[str, str]:
    return {one.key: digest(one.definition) for one in made}


def _filled(inventory: Inventory) -> list[Object]:
    return objects.view_objects(views.selects(inventory.outputs), inventory.outputs)


def _replace_all(
    connection: duckdb.DuckDBPyConnection, wanted: list[Object], state: State
) -> list[str]:
    """Returns the keys of what could not be made, since a user's own object has the name."""
    keys, theirs = {one.key for one in wanted}, []
    for key, found in objects.present(connection).items():
        ours = found.is_marked or views.identifier(found.name) in state.get("analyses", [])
        if ours or ("views" not in state and key in keys and found.looks_like_ours):
            connection.execute(f"DROP {found.kind} {views.identifier(found.name)}")
        elif key in keys:
            theirs.append(key)
    made = [one for one in wanted if one.key not in theirs]
    create(connection, (one.definition for one in made))
    objects.mark(connection, {one.key: one for one in made}.values())
    return theirs


def _update(store: Store, notify: Notify, state: State) -> None:
    files = _files(store)  # first, so that a commit made meanwhile is seen the next time
    inventory, path = Inventory(store), store.local_folder / CATALOG
    library = Library(inventory)
    filled = _filled(inventory)
    empty = objects.view_objects(views.selects(inventory.outputs, empty=True))
    code, shapes, digests = _code(library), digest(_digests(empty)), _digests(filled)
    theirs = state.get("theirs", [])
    if not _is_as_we_left_it(store, state) or (code, shapes) != (state["code"], state["shapes"]):
        with database.open_for_update(path) as connection:
            connection.begin()
            # Macros bind when they are made, which is quickest against empty views.
            found = objects.present(connection).values()
            taken = [one.name for one in found if one.kind[:5] == "MACRO" and not one.is_marked]
            wanted = [*empty, *objects.macro_objects(library, taken)]
            theirs = _replace_all(connection, wanted, state)
            _fill(connection, filled, _digests(empty), theirs)
            connection.commit()
        for key in theirs:
            notify(
                f"{path} has your own {key.split(' ', 1)[1]}, so tailwh's {key.split()[0].lower()} "
                "of that name is left out there. Rename yours to get it."
            )
    elif digests != state["views"]:
        with database.open_for_update(path) as connection:
            connection.begin()
            _fill(connection, filled, state["views"], theirs)
            connection.commit()
    state = {"root": store.root, "file": _file_stamp(store), "files": files, "code": code}
    store.write(_STATE, encode_json(state | {"shapes": shapes, "views": digests, "theirs": theirs}))


def _fill(
    connection: duckdb.DuckDBPyConnection,
    filled: list[Object],
    before: dict[str, str],
    theirs: list[str],
) -> None:
    changed = [
        one for one in filled if one.key not in theirs and digest(one.definition) != before[one.key]
    ]
    create(connection, (one.definition for one in changed))
    objects.mark(connection, changed)


def _repair_and_update(store: Store, notify: Notify, state: State) -> None:
    try:
        _update(store, notify, state)
    except duckdb.Error as error:
        if not database.is_damage(error):
            raise
        path = store.local_folder / CATALOG
        notify(
            f"{path} was damaged, so it is built anew. No run is affected.\n"
            f"The old file, with any tables of yours, is now {database.set_aside(path).name}."
        )
        _update(store, notify, {})


def refresh(inventory: Inventory, notify: Notify, *, thorough: bool = False) -> bool:
    """Bring the catalog up to date, or say why not. `thorough` trusts no record of the file."""
    store = inventory.store
    if store.filesystem is not None or not inventory.exists:
        return True
    state, path, code = _state(store), store.local_folder / CATALOG, _code(Library(inventory))
    unchanged = _is_as_we_left_it(store, state) and not thorough
    if unchanged and (state.get("code"), state.get("files")) == (code, _files(store)):
        return True
    try:
        if not os.access(store.local_folder, os.W_OK):
            raise PermissionError("the warehouse is read-only")
        # The warehouse is read again under the lock, so the last writer sees every commit.
        with store.lock("catalog"):
            _repair_and_update(store, notify, _state(store) | ({"file": None} if thorough else {}))
    except (OSError, TailwhError, duckdb.Error) as error:
        digests = _digests(_filled(Inventory(store)))
        as_recorded = (state.get("code"), state.get("views")) == (code, digests)
        if as_recorded and (database.is_in_use(error) or isinstance(error, PermissionError)):
            return True
        if database.is_in_use(error):
            notify(f"{path} is stale while a shell has it open. Close that, then run: tailwh runs")
        else:
            cause = getattr(error, "strerror", None) or first_line(error)
            notify(f"{path} is stale ({cause}). tailwh shell is always current.")
        return False
    return True
