"""A run's identity and name: the same settings find the same run, and others never do."""

import datetime
import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.members import Member
from tailwh.ingest.request import Request
from tailwh.ingest.stages import Measure
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.store import Store, digest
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


def describe_run(member: Member, corpus: Corpus, seed: int) -> dict[str, Any]:
    checkpoint, tokenizer, windowing = member
    libraries = {name: version(name) for name in ("torch", "transformers", "tokenizers")}
    manifest = {
        "format": FORMAT,
        "model": checkpoint.label,
        "model_source": checkpoint.files.source if checkpoint.files else None,
        "model_revision": checkpoint.version,
        "tokenizer_id": tokenizer.id,
        "vocab_size": checkpoint.vocab_size,
        "corpus": corpus.source.label,
        "corpus_id": corpus.id,
        "corpus_options": corpus.settings,
        "context": windowing.context,
        "stride": windowing.stride,
        "start_token_id": next(iter(windowing.prefix), None),
        "start_every_window": windowing.prefix_every_window,
        "dtype": checkpoint.dtype,
        "seed": seed,
        "versions": {"tailwh": VERSION, "python": platform.python_version(), **libraries},
        "created": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
    }
    return {**manifest, "id": digest({key: manifest[key] for key in _IDENTITY})[:16]}


def _differences(manifest: dict[str, Any], other: Output) -> str:
    names = (name for key, name in _IDENTITY.items() if manifest[key] != other.manifest.get(key))
    return ", ".join(dict.fromkeys(names))


def _claim_named(store: Store, manifest: dict[str, Any], name: str) -> Output:
    output = Output(store, {"run": name, **manifest}).claim()
    if output.manifest["id"] != manifest["id"]:
        raise TailwhError(
            f"The run {name!r} exists, and differs in: {_differences(manifest, output)}.\n"
            "Choose another --name, or remove it with tailwh rm."
        )
    return output


def _find_or_claim(store: Store, manifest: dict[str, Any], name: str, notify: Notify) -> Output:
    """The run with these settings, whatever its name; else a new one under a free name."""
    same = [run for run in Inventory(store).runs.values() if run.manifest["id"] == manifest["id"]]
    if same:
        return max(same, key=lambda run: (run.run == name, run.ledger.rows))
    output = Output(store, {"run": name, **manifest}).claim()
    if output.manifest["id"] == manifest["id"]:
        return output
    suffixed = f"{name}-{manifest['id'][:6]}"
    notify(f"{name} differs in: {_differences(manifest, output)}. This run is {suffixed}.")
    return _claim_named(store, manifest, suffixed)


def _claim_pair(run: Output, oracle: Output, support_floor: float) -> Output:
    manifest = {
        "format": FORMAT,
        "run": run.run,
        "oracle_run": oracle.run,
        "support_floor": support_floor,
        "id": digest([run.manifest["id"], oracle.manifest["id"], support_floor])[:16],
    }
    output = Output(run.store, manifest).claim()
    if output.manifest["id"] != manifest["id"]:
        raise TailwhError(
            f"{output.label} is stored with --support-floor {output.manifest['support_floor']:g}.\n"
            "Use that value, or give the model a new run with --name."
        )
    return output


def claim_all(
    store: Store, request: Request, members: list[Member], corpus: Corpus, notify: Notify
) -> Iterator[tuple[Measure, Output]]:
    """Each model's run, then the oracle's, which is the last model, then their pairs."""
    described = [describe_run(member, corpus, request.seed) for member in members]
    # A model named twice counts once, and as the oracle if it is that too.
    distinct = sorted({manifest["id"]: index for index, manifest in enumerate(described)}.values())
    oracle = None if request.oracle is None else distinct[-1]
    if distinct == [oracle]:
        raise TailwhError("The oracle is the model itself. Change it, or set --oracle-dtype.")
    corpus_stem = "".join(filter(str.isprintable, corpus.source.stem))
    runs, stems = {}, set()
    for index in distinct:
        model, manifest = members[index].checkpoint, described[index]
        stem = model.stem + ("" if model.dtype == "float32" else f"-{model.dtype}")
        if request.name is None or index == oracle:
            name = f"{request.name}-{stem}" if request.name else f"{stem}-{corpus_stem}"
            runs[index] = _find_or_claim(store, manifest, name, notify)
        elif len(request.models) == 1:
            runs[index] = _claim_named(store, manifest, request.name)
        else:
            suffix = f"-{manifest['id'][:6]}" if stem in stems else ""
            runs[index] = _claim_named(store, manifest, f"{request.name}-{stem}{suffix}")
        stems.add(stem)
        yield Measure("tokens", (index,)), runs[index]
    if oracle is not None:
        for index in distinct[:-1]:
            pair = _claim_pair(runs[index], runs[oracle], request.support_floor)
            yield Measure("pairs", (index, oracle)), pair
