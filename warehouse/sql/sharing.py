"""What an export or a report may see: the chosen runs, without this machine's paths."""

import copy
import re
from pathlib import PureWindowsPath
from typing import Any

from tailwh.warehouse.hashing import digest
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage.outputs import Output

_NO_PATH = re.compile(r"run:|hf:(?![/.~])")  # how a corpus begins that is no file or folder


def _name(path: str) -> str:
    return PureWindowsPath(path).name  # which knows both kinds of separator


def _is_local(source: str) -> bool:
    """A source is an absolute path, or an id on the Hub."""
    return bool(PureWindowsPath(source).root)


def _without_folders(manifest: dict[str, Any]) -> dict[str, Any]:
    """Only these fields hold paths. Any other may merely look like one, as a stop may."""
    shared, source = dict(manifest), manifest.get("model_source")
    for key in ("model_source", "tokenizer_source"):
        if _is_local(manifest.get(key) or ""):
            shared[key] = _name(manifest[key])
    if manifest.get("model") and (not source or _is_local(source)):
        shared["model"] = _name(manifest["model"]) or _name(source or "model")
    if manifest.get("corpus") and not _NO_PATH.match(manifest["corpus"]):
        shared["corpus"] = _name(manifest["corpus"]) or "."
    if template := manifest.get("text_options", {}).get("chat_template"):
        shared["text_options"] = manifest["text_options"] | {"chat_template": _name(template)}
    return shared


def _trainings_named_by_folders(runs: list[Output]) -> set[str]:
    """Gives the values of the label `training` that tailwh made from a folder and a hash."""
    found = set()
    for run in runs:
        label = str(run.ledger.notes.get("labels", {}).get("training"))
        folders = PureWindowsPath(run.manifest.get("model_source") or "").parts
        if (match := re.fullmatch(r"(.*)-[0-9a-f]{4}", label)) and match[1] in folders:
            found.add(label)
    return found


class _Shared(Session):
    """Stays limited to what is shared when it has to look at the warehouse again."""

    def after_changes(self, wanted: set[str] | None) -> Session | None:
        later = super().after_changes(wanted)
        return later and for_sharing(later)


def for_sharing(session: Session) -> Session:
    """A pair is left out unless both of its runs are in."""
    names, inventory = {run.run for run in session.runs}, copy.copy(session.inventory)
    own = (o for o in inventory.outputs if {o.run, o.oracle_run or o.run} <= names)
    inventory.outputs = [Output(o.store, _without_folders(o.manifest)) for o in own]
    inventory.runs = {o.run: o for o in inventory.outputs if o.kind == "tokens"}
    inventory.unreadable = []
    trainings = _trainings_named_by_folders(session.runs)
    for run in inventory.runs.values():
        labels = run.ledger.notes.get("labels", {})
        if labels.get("training") in trainings:
            labels["training"] = f"training-{digest(labels['training'])[:6]}"
    return _Shared(inventory, session.selected, session.notify)


def left_behind(session: Session) -> list[str]:
    """Gives a notice, if analyses of the chosen runs would also read others."""
    read = {name for output in session.outputs for name in (output.run, output.oracle_run) if name}
    if others := sorted(read - {run.run for run in session.runs}):
        return [f"Some analyses also need {', '.join(others)}. Add those with --run."]
    return []


def holdings(session: Session) -> str:
    tokens = sum(run.ledger.rows for run in session.runs)
    return f"{tokens:,} tokens of {', '.join(run.run for run in session.runs)}"
