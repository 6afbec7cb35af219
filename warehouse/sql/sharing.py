"""What an export or a report may see: the chosen runs, without this machine's paths."""

import copy
from pathlib import PureWindowsPath
from typing import Any

from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage.outputs import Output


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if not isinstance(value, str) or "\n" in value:
        return value
    path = PureWindowsPath(value)  # which knows both kinds of separator
    return path.name if path.root or value.startswith(("~", "../", "s3://")) else value


def _shared(output: Output) -> Output:
    names = {key: output.manifest[key] for key in ("run", "oracle_run") if key in output.manifest}
    return Output(output.store, _without_folders(output.manifest) | names)


def for_sharing(session: Session) -> Session:
    """A pair is left out unless both of its runs are in."""
    names, inventory = {run.run for run in session.runs}, copy.copy(session.inventory)
    own = (o for o in inventory.outputs if {o.run, o.oracle_run or o.run} <= names)
    inventory.outputs, inventory.unreadable = list(map(_shared, own)), []
    inventory.runs = {o.run: o for o in inventory.outputs if o.kind == "tokens"}
    return Session(inventory, session.selected, session.notify)


def left_behind(session: Session) -> list[str]:
    """A notice, if analyses of the chosen runs would also read others."""
    read = {name for output in session.outputs for name in (output.run, output.oracle_run) if name}
    if others := sorted(read - {run.run for run in session.runs}):
        return [f"Some analyses also need {', '.join(others)}. Add those with --run."]
    return []


def holdings(session: Session) -> str:
    tokens = sum(run.ledger.rows for run in session.runs)
    return f"{tokens:,} tokens of {', '.join(run.run for run in session.runs)}"
