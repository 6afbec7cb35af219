"""A run's identity: the same settings find the same run, and others never do."""

import datetime
import os
import platform
from importlib.metadata import version
from typing import Any

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.members import Member
from tailwh.ingest.options import declared
from tailwh.ingest.text.options import TextOptions
from tailwh.warehouse.storage.store import digest
from tailwh.warehouse.version import FORMAT, VERSION

Manifest = dict[str, Any]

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
_CORRECTED = "corrected"


def _variations(member: Member) -> dict[str, Any]:
    return member.checkpoint.variations | member.windowing.variations


def corrections(member: Member) -> list[str]:
    """Why a format-1 run of this model is wrong, if it is."""
    return [cause for key, cause in _variations(member).items() if key.startswith(_CORRECTED)]


def text_options(options: TextOptions) -> dict[str, Any]:
    """Those that were given, by their flags' names, to repeat the command."""
    given = {}
    for field, _ in declared(TextOptions):
        value = getattr(options, field.name)
        if field.default is True:
            given[f"no_{field.name}"] = not value
        elif value != field.default:
            given[field.name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return given


def describe_run(member: Member, corpus: Corpus, seed: int, **settings: Any) -> Manifest:
    """`settings` are further parts of the identity, such as a sampler."""
    checkpoint, tokenizer, windowing = member
    libraries = {name: version(name) for name in ("torch", "transformers", "tokenizers")}
    variations = {k: v for k, v in _variations(member).items() if not k.startswith(_CORRECTED)}
    manifest = {
        "format": FORMAT,
        "model": checkpoint.label,
        "model_source": checkpoint.files.source if checkpoint.files else None,
        "model_revision": checkpoint.version,
        "parameters": checkpoint.parameters,
        "tokenizer_id": tokenizer.id,
        "tokenizer_size": tokenizer.size,
        "vocab_size": checkpoint.vocab_size,
        "corpus": corpus.source.label,
        "corpus_id": corpus.id,
        "corpus_options": corpus.settings,
        "corpus_fields": corpus.fields,
        "context": windowing.context,
        "stride": windowing.stride,
        "prefix": list(windowing.prefix),
        "start_token_id": next(iter(windowing.prefix), None),
        "start_every_window": windowing.prefix_every_window,
        "dtype": checkpoint.dtype,
        "seed": seed,
        "variations": variations or None,
        **settings,
        "versions": {"tailwh": VERSION, "python": platform.python_version(), **libraries},
        "created": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
    }
    identity = {key: manifest[key] for key in _IDENTITY} | variations | settings
    return {**manifest, "id": digest(identity)[:16]}


def differences(ours: Manifest, theirs: Manifest) -> list[str]:
    ours, theirs = (
        m | {"corpus_id": m.get("prompts_corpus_id", m.get("corpus_id"))} for m in (ours, theirs)
    )
    names = [name for key, name in _IDENTITY.items() if ours[key] != theirs.get(key)]
    a, b = (manifest.get("variations") or {} for manifest in (ours, theirs))
    names += [key.replace("_", " ") for key in a | b if a.get(key) != b.get(key)]
    return list(dict.fromkeys(names))
