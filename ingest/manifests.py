"""A run's identity and name: the same settings find the same run, and others never do."""

import datetime
import platform
from importlib.metadata import version
from typing import Any

from tailwh.ingest.checkpoint import Checkpoint
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.windows import Windowing
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.runs import Entry, Inventory
from tailwh.warehouse.store import Store, digest
from tailwh.warehouse.version import FORMAT, VERSION

# Everything that changes a run's numbers beyond rounding, and what a user calls it.
_IDENTITY = {
    "model_revision": "weights",
    "tokenizer_id": "tokenizer",
    "corpus_id": "corpus",
    "context": "context",
    "stride": "stride",
    "start_token_id": "start token",
    "start_every_window": "start token",
    "dtype": "dtype",
    "seed": "seed",
}


def describe_run(
    checkpoint: Checkpoint, corpus: Corpus, windowing: Windowing, seed: int
) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("torch", "transformers", "tokenizers")}
    manifest = {
        "format": FORMAT,
        "model": checkpoint.label,
        "model_source": checkpoint.files.source if checkpoint.files else None,
        "model_revision": checkpoint.version,
        "tokenizer_id": checkpoint.tokenizer.id,
        "vocab_size": checkpoint.vocab_size,
        "corpus": corpus.source.label,
        "corpus_id": corpus.id,
        "corpus_options": corpus.settings,
        "context": windowing.context,
        "stride": windowing.stride,
        "start_token_id": checkpoint.tokenizer.start_id if windowing.start_token else None,
        "start_every_window": windowing.start_every_window,
        "dtype": checkpoint.dtype,
        "seed": seed,
        "versions": {"tailwh": VERSION, "python": platform.python_version(), **libraries},
        "created": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
    }
    return {**manifest, "id": digest({key: manifest[key] for key in _IDENTITY})[:16]}


def _differences(manifest: dict[str, Any], other: Entry) -> str:
    names = (name for key, name in _IDENTITY.items() if manifest[key] != other.manifest.get(key))
    return ", ".join(dict.fromkeys(names))


def claim_named(store: Store, manifest: dict[str, Any], name: str) -> Entry:
    entry = Entry(store, {"run": name, **manifest}).claim()
    if entry.manifest["id"] != manifest["id"]:
        raise TailwhError(
            f"The run {name!r} exists, and differs in: {_differences(manifest, entry)}.\n"
            "Choose another --name, or remove it with tailwh rm."
        )
    return entry


def find_or_claim(store: Store, manifest: dict[str, Any], name: str, notify: Notify) -> Entry:
    """The run with these settings, whatever its name; else a new one under a free name."""
    same = [run for run in Inventory(store).runs.values() if run.manifest["id"] == manifest["id"]]
    if same:
        return max(same, key=lambda run: (run.run == name, run.ledger.rows))
    entry = Entry(store, {"run": name, **manifest}).claim()
    if entry.manifest["id"] == manifest["id"]:
        return entry
    suffixed = f"{name}-{manifest['id'][:6]}"
    notify(f"{name} differs in: {_differences(manifest, entry)}. This run is {suffixed}.")
    return claim_named(store, manifest, suffixed)


def claim_pair(run: Entry, oracle: Entry, support_floor: float) -> Entry:
    manifest = {
        "format": FORMAT,
        "run": run.run,
        "oracle_run": oracle.run,
        "support_floor": support_floor,
        "id": digest([run.manifest["id"], oracle.manifest["id"], support_floor])[:16],
    }
    entry = Entry(run.store, manifest).claim()
    if entry.manifest["id"] != manifest["id"]:
        raise TailwhError(
            f"{entry.label} is stored with --support-floor {entry.manifest['support_floor']:g}.\n"
            "Use that value, or give the model a new run with --name."
        )
    return entry
