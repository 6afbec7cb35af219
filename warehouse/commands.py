"""Notices about stored runs, with the command that mends each."""

import shlex
from collections.abc import Mapping
from typing import Any

from tailwh.warehouse.identity import GGUF_MARK
from tailwh.warehouse.storage.outputs import Output

_NOT_ON_DISK = ("memory", "stdin")


def _flags(options: dict[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                words.append(flag)
            elif item is not None and item is not False:
                words += [flag, str(item)]
    return words


def model_options(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the options that, beside its name, make a run's model that one."""
    options = {"tokenizer": manifest.get("tokenizer_source")}
    if manifest.get("engine") == "llama.cpp":
        settings = manifest["variations"]["engine_options"].items()
        return options | {"engine_option": [f"{key}={value}" for key, value in settings]}
    return options | {
        "engine": "transformers" if manifest["model_source"].endswith(".gguf") else None,
        "dtype": None if manifest["dtype"] == "float32" else manifest["dtype"],
    }


def floor_command(oracle: Output) -> str:
    """Gives the command that pairs a run with the same weights in another precision."""
    manifest = oracle.manifest
    dtype = "float32" if manifest["dtype"] in ("bfloat16", "float16") else "bfloat16"
    name, where = f"{oracle.run}-{dtype}", {"warehouse": oracle.store.root}
    model = model_options({**manifest, "engine": None, "dtype": dtype})
    options = {"model": manifest["model"], **model, "corpus": f"run:{oracle.run}", "name": name}
    commands = [["ingest", *_flags(options | where)], ["pair", name, oracle.run, *_flags(where)]]
    return " && ".join(shlex.join(["tailwh", *words]) for words in commands)


def refill_command(run: Output, keep: str) -> str:
    """Says how to add `keep` to a run: as a command where one can be given, or else as advice."""
    manifest = run.manifest
    if manifest.get("prompts_id"):
        return f"repeat its tailwh generate with --keep {keep}"
    # Only beside a GGUF file does a checkpoint read a text as llama.cpp cuts it.
    is_lent = (
        manifest["tokenizer_id"].startswith(GGUF_MARK)
        and manifest.get("engine") != "llama.cpp"
        and not manifest["corpus"].startswith("run:")
    )
    if is_lent or not manifest.get("model_source") or manifest["corpus"] in _NOT_ON_DISK:
        return f"repeat its ingest with --keep {keep} (in Python, keep={keep!r})"
    reading = {k: v for k, v in manifest["corpus_options"].items() if k != "revision"}
    options = {
        "model": manifest["model"],
        "corpus": manifest["corpus"],
        **reading,
        "context": manifest["context"],
        "stride": None if manifest["stride"] == manifest["context"] else manifest["stride"],
        "no_bos": manifest["start_token_id"] is None,
        **manifest.get("text_options", {}),
        **model_options(manifest),
        "seed": manifest["seed"] or None,
        "max_tokens": run.ledger.limit,
        "name": run.run,
        "keep": keep,
        "warehouse": run.store.root,
    }
    if manifest["corpus"].startswith("run:"):
        options = {name: value for name, value in options.items() if name not in reading}
    if "text_options" in manifest:  # these say what was asked for, which the fields above guess
        asked = manifest["text_options"]
        options |= {"no_bos": asked.get("no_bos"), "stride": asked.get("stride")}
    return shlex.join(["tailwh", "ingest", *_flags(options)])


def stale_warning(output: Output) -> str | None:
    """Says why an earlier release's run should not be used, if there is a reason."""
    if output.kind != "tokens":
        return None
    if cause := output.ledger.notes.get("retired"):
        return (
            f"{output.run} was scored wrongly by an earlier release: {cause}. "
            "Score it again under another name, and remove it with tailwh rm."
        )
    was_checked = "retired" in output.ledger.notes  # by release 0.2, which found it right
    halved = output.manifest["format"] == 1 and output.manifest.get("dtype", "float32") != "float32"
    if halved and not was_checked:
        return (
            f"{output.run} comes from a release that sometimes rounded logits to "
            f"{output.manifest['dtype']}, which can raise the loss by nats. Score it again."
        )
    return None
