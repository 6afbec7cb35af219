"""Outputs: their manifests and names, and what a warehouse holds."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.storage.ledger import COMMIT_SUFFIX, Ledger
from tailwh.warehouse.storage.store import Store, encode_json
from tailwh.warehouse.version import FORMAT, VERSION

MARKER = "warehouse.json"
REMOVING = ".removing"
_MANIFEST = re.compile(r"manifests/[^/.][^/]*\.json")


@dataclass
class Output:
    """A run's rows of one kind: a manifest, and the parts that it owns."""

    store: Store
    manifest: dict[str, Any]

    @property
    def run(self) -> str:
        return str(self.manifest["run"])

    @property
    def oracle_run(self) -> str | None:
        return self.manifest.get("oracle_run")

    @property
    def kind(self) -> str:
        return str(self.manifest.get("kind") or ("pairs" if self.oracle_run else "tokens"))

    @property
    def is_old(self) -> bool:
        """Releases 0.1 and 0.2 misread some inputs, so their runs are read but never extended."""
        return bool(self.manifest["format"] < 3)

    @property
    def view(self) -> str | None:
        """Gives the name that a user gave to derived rows."""
        return self.manifest.get("view")

    @property
    def label(self) -> str:
        if self.oracle_run:
            return f"{self.run} against {self.oracle_run}"
        return self.run if self.kind == "tokens" else f"{self.run} ({self.view or self.kind})"

    @cached_property
    def _slug(self) -> str:
        if self.oracle_run:
            return f"{run_slug(self.run)}+{digest(self.oracle_run)[:8]}"
        if self.view:
            return f"{run_slug(self.run)}+derived-{digest(self.view.lower())[:8]}"
        return run_slug(self.run) + ("" if self.kind == "tokens" else f"+{self.kind}")

    @property
    def key(self) -> str:
        return f"manifests/{self._slug}.json"

    @property
    def folder(self) -> str:
        # The identity is in the path, so a reused name can never adopt an old run's parts.
        return f"parts/{self._slug}/{self.manifest['id']}"

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process takes its own look at the ledger."""
        return Output, (self.store, self.manifest)

    def reloaded(self) -> "Output":
        return Output(self.store, self.manifest)

    def companion(self, kind: str, **facts: Any) -> "Output":
        """Gives this run's output of another kind, not yet claimed.

        `facts` are part of its identity.
        """
        manifest = {"run": self.run, "run_id": self.manifest["id"], "kind": kind, **facts}
        return Output(self.store, {"format": FORMAT, **manifest, "id": digest(manifest)[:16]})

    def exists(self) -> bool:
        stored = self.store.read_many([self.key]).get(self.key)
        return stored is not None and self.manifest["id"].encode() in stored

    def was_removed(self) -> TailwhError:
        return TailwhError(f"{self.label} was removed while it was being filled, so it is gone.")

    def claim(self) -> "Output":
        """Store the manifest unless its name is taken. Returns the output that has the name."""
        if self.store.create(self.key, encode_json(self.manifest)):
            _raise_format(self.store, self.manifest["format"])
            return self
        if stored := _parse(self.store, self.key, self.store.read(self.key)):
            return stored
        if self.store.listing(self.folder):  # the same identity, so this repairs the manifest
            self.store.write(self.key, encode_json(self.manifest))
            return self
        raise TailwhError(f"{self.store.url(self.key)} is damaged. Remove the run with tailwh rm.")


def run_slug(run: str) -> str:
    readable = re.sub(r"[^a-z0-9]+", "-", run.lower()).strip("-")[:40] or "run"
    return f"{readable}-{digest(run)[:8]}"


def _raise_format(store: Store, format: int) -> None:
    """A warehouse has the newest format among its outputs, so old releases refuse it by name."""
    marker = store.read_many([MARKER]).get(MARKER)
    if marker and json.loads(marker)["format"] < format:
        store.write(MARKER, encode_json({"format": format}))


def _require_known_format(where: str, stored: dict[str, Any]) -> None:
    if stored["format"] > FORMAT:
        raise TailwhError(
            f"{where} has format version {stored['format']}, and tailwh {VERSION} reads "
            f"up to version {FORMAT}. Upgrade tailwh."
        )


def _parse(store: Store, key: str, data: bytes) -> Output | None:
    try:
        output = Output(store, json.loads(data))
        _require_known_format(store.url(key), output.manifest)
        return output if output.key == key and output.folder else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


class Inventory:
    """One look at what a warehouse holds."""

    def __init__(self, store: Store) -> None:
        self.store = store
        marker = store.read_many([MARKER]).get(MARKER)
        self.exists = marker is not None
        if marker is not None:
            try:
                _require_known_format(store.root, json.loads(marker))
            except (ValueError, KeyError, TypeError):
                raise TailwhError(
                    f'{store.url(MARKER)} is damaged. It should read {{"format": {FORMAT}}}.'
                ) from None
        keys = sorted(store.listing("manifests"))
        self.removing = {Path(key).stem for key in keys if key.endswith(REMOVING)}
        stored = store.read_many(list(filter(_MANIFEST.fullmatch, keys)))
        parsed = {key: _parse(store, key, data) for key, data in stored.items()}
        self.unreadable = [key for key, output in parsed.items() if output is None]
        outputs = sorted(filter(None, parsed.values()), key=lambda output: output.label)
        self.runs = {
            output.run: output
            for output in outputs
            if output.kind == "tokens" and run_slug(output.run) not in self.removing
        }
        self.outputs = list(filter(self._has_its_runs, outputs))

    def _has_its_runs(self, output: Output) -> bool:
        run = self.runs.get(output.run)
        if run is None or (output.oracle_run and output.oracle_run not in self.runs):
            return False
        return output.manifest.get("run_id") in (None, run.manifest["id"])

    def companions(self, run: str) -> dict[str, Output]:
        """Gives a run's outputs by kind, less its pairs and derived views."""
        own = (o for o in self.outputs if o.run == run and not (o.oracle_run or o.view))
        return {output.kind: output for output in own}

    def lacks(self, run: str, kind: str) -> bool:
        """Says whether some of the run's rows have none of this kind."""
        found = self.companions(run)
        return kind not in found or found[kind].ledger.rows < found["tokens"].ledger.rows

    def unowned_folders(self) -> list[str]:
        """Gives folders with commits whose manifest is gone."""
        commits = (key for key in self.store.listing("parts") if key.endswith(COMMIT_SUFFIX))
        folders = {key.rpartition("/")[0] for key in commits}
        return sorted(folders - {output.folder for output in self.outputs})

    def matching(self, names: Collection[str]) -> list[str]:
        """Gives the runs of these names or patterns, in that order. Each must match some."""
        found: list[str] = []
        for name in names:
            matches = [name] if name in self.runs else self.like(name)
            if not matches and {*name} & {*"*?"} and self.runs:
                raise TailwhError(f"No run matches {name!r}. tailwh runs lists them.")
            self.require_runs(matches or [name])
            found += matches
        return list(dict.fromkeys(found))

    def like(self, pattern: str) -> list[str]:
        # Only * and ? are special, as in the analyses' SQL.
        return [run for run in self.runs if fnmatchcase(run, pattern.replace("[", "[[]"))]

    def require_runs(self, names: Collection[str] = ()) -> None:
        missing = not self.runs or any(name not in self.runs for name in names)
        if missing and self.unreadable:
            raise TailwhError(
                f"{self.store.url(self.unreadable[0])} is damaged, so its run is left out.\n"
                "Repeat that run's ingest, which repairs it and keeps its rows."
            )
        if not self.runs:
            raise TailwhError(
                f"There are no runs in {self.store.root}.\n"
                "Make one with: tailwh ingest --model gpt-neo-125m, or give --warehouse PATH."
            )
        for name in names:
            if name not in self.runs:
                raise unknown("run", name, self.runs)


def initialise(store: Store) -> None:
    if not Inventory(store).exists:
        store.create(MARKER, encode_json({"format": FORMAT}))
