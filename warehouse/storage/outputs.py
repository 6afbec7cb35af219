"""Outputs: their manifests, names and removal."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.storage.ledger import COMMIT_SUFFIX, Ledger
from tailwh.warehouse.storage.store import Store, digest, encode_json
from tailwh.warehouse.version import FORMAT, VERSION

MARKER = "warehouse.json"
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
        return "pairs" if self.oracle_run else "tokens"

    @property
    def label(self) -> str:
        return f"{self.run} against {self.oracle_run}" if self.oracle_run else self.run

    @property
    def key(self) -> str:
        return f"manifests/{_slug(self.run, self.oracle_run)}.json"

    @property
    def folder(self) -> str:
        # The identity is in the path, so a reused name can never adopt an old run's parts.
        return f"parts/{_slug(self.run, self.oracle_run)}/{self.manifest['id']}"

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.folder)

    def reloaded(self) -> "Output":
        return Output(self.store, self.manifest)

    def claim(self) -> "Output":
        """Store the manifest unless its name is taken. Returns the output that has the name."""
        if self.store.create(self.key, encode_json(self.manifest)):
            return self
        if stored := _parse(self.store, self.key, self.store.read(self.key)):
            return stored
        if self.store.listing(self.folder):  # the same identity, so this repairs the manifest
            self.store.write(self.key, encode_json(self.manifest))
            return self
        raise TailwhError(f"{self.store.url(self.key)} is damaged. Remove the run with tailwh rm.")


def _slug(run: str, oracle_run: str | None) -> str:
    readable = re.sub(r"[^a-z0-9]+", "-", run.lower()).strip("-")[:40] or "run"
    return f"{readable}-{digest(run)[:8]}" + (f"+{digest(oracle_run)[:8]}" if oracle_run else "")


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
        stored = store.read_many(sorted(filter(_MANIFEST.fullmatch, store.listing("manifests"))))
        parsed = {key: _parse(store, key, data) for key, data in stored.items()}
        self.unreadable = [key for key, output in parsed.items() if output is None]
        outputs = sorted(filter(None, parsed.values()), key=lambda output: output.label)
        self.runs = {output.run: output for output in outputs if output.kind == "tokens"}
        self.outputs = [
            output
            for output in outputs
            if output.run in self.runs and output.oracle_run in (None, *self.runs)
        ]

    def unowned_folders(self) -> list[str]:
        """Folders with commits whose manifest is gone."""
        commits = (key for key in self.store.listing("parts") if key.endswith(COMMIT_SUFFIX))
        folders = {key.rpartition("/")[0] for key in commits}
        return sorted(folders - {output.folder for output in self.outputs})

    def require_runs(self, names: Iterable[str] = ()) -> None:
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


def remove_run(store: Store, name: str) -> None:
    """Remove a run and every pair that it is in. Manifests go first, so readers see no holes."""
    inventory = Inventory(store)
    own, as_oracle = _slug(name, None), f"+{digest(name)[:8]}"
    keys = [
        key
        for folder in ("manifests", "parts")
        for key in sorted(store.listing(folder))
        if (slug := key.split("/")[1].removesuffix(".json")).partition("+")[0] == own
        or slug.endswith(as_oracle)
    ]
    if not keys:
        inventory.require_runs([name])
    store.delete(keys)
