"""A run's identity: the same settings find the same run, and others never do."""

import datetime
import json
import os
import platform
from importlib.metadata import version
from typing import Any

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.options import declared
from tailwh.ingest.readers import Reader
from tailwh.ingest.text.options import TextOptions
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.relations import role
from tailwh.warehouse.storage.outputs import Output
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


def text_options(options: TextOptions) -> dict[str, Any]:
    """Gives the options that were given, by their flags' names, to repeat the command."""
    given: dict[str, Any] = {}
    for field, _ in declared(TextOptions):
        value = getattr(options, field.name)
        if field.default is True:
            given[f"no_{field.name}"] = not value
        elif field.name == "template_var" and value:
            given[field.name] = [
                f"{k}={json.dumps(v)}" for k, v in options.template_variables.items()
            ]
        elif value != field.default:
            given[field.name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return given


def text_of(corpus: Corpus) -> Manifest:
    """Gives what a run's manifest says of its corpus."""
    return {
        "corpus": corpus.source.label,
        "corpus_id": corpus.id,
        "corpus_options": corpus.settings,
        "corpus_fields": corpus.fields,
    }


def text_of_run(run: Output) -> Manifest:
    """Gives what `text_of` does, where a stored run's tokens are the corpus.

    The text is the same.
    """
    same = ("corpus_id", "corpus_options", "corpus_fields", "samples")
    own = {"corpus": f"run:{run.run}", "on_samples": role(run.manifest) != "scored"}
    return own | {key: run.manifest.get(key) for key in same}


def describe_run(reader: Reader, text: Manifest, seed: int, **settings: Any) -> Manifest:
    """`settings` are further parts of the identity, such as a sampler."""
    model, tokenizer, windowing = reader
    libraries = {name: version(name) for name in ("torch", "transformers", "tokenizers")}
    variations = model.variations | windowing.variations
    manifest = {
        "format": FORMAT,
        "model": model.label,
        "model_source": model.source,
        "model_revision": model.version,
        "engine": model.engine,
        "tokenizer_source": model.tokenizer_source,
        "parameters": model.parameters or None,
        **tokenizer.marks,
        "tokenizer_size": tokenizer.size,
        "vocab_size": model.vocab_size,
        **text,
        "context": windowing.context,
        "stride": windowing.stride,
        "prefix": list(windowing.prefix),
        "start_token_id": next(iter(windowing.prefix), None),
        "start_every_window": windowing.prefix_every_window,
        "turn_ends": list(windowing.turn_ends),
        "dtype": model.dtype,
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
