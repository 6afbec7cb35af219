"""From a model's name to its files' identity, without importing torch."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tailwh.ingest.hashing import hash_file
from tailwh.warehouse.errors import TailwhError, first_line, unknown
from tailwh.warehouse.storage.store import digest

_PYTHIA_SIZES = ["14m", "70m", "160m", "410m", "1b", "1.4b", "2.8b", "6.9b", "12b"]
SHORT_NAMES = {
    hub_id.split("/")[1].lower(): hub_id
    for hub_id in [
        "distilbert/distilgpt2",
        *(f"openai-community/gpt2{size}" for size in ["", "-medium", "-large", "-xl"]),
        *(f"EleutherAI/gpt-neo-{size}" for size in ["125m", "1.3B", "2.7B"]),
        *(f"EleutherAI/pythia-{size}" for size in _PYTHIA_SIZES),
    ]
}
_ADAPTER_CONFIG = "adapter_config.json"
_MODEL_FILE = re.compile(
    r".*\.(safetensors|py|model)|(pytorch|adapter)_model.*\.bin|(adapter_)?config\.json"
)


@dataclass(frozen=True)
class ModelFiles:
    source: str  # a Hub id or an absolute folder
    commit: str | None
    version: str  # the commit, or a hash of the files
    base: "ModelFiles | None" = None  # for a PEFT adapter, the model that it adapts


@contextmanager
def loading_errors(name: str) -> Iterator[None]:
    try:
        yield
    except TailwhError:
        raise
    except Exception as error:  # transformers raises many kinds for a bad checkpoint
        if "trust_remote_code" in str(error):
            raise TailwhError(
                f"{name} comes with its own code. Read it, then pass --trust-remote-code to run it."
            ) from None
        raise TailwhError(f"Cannot load {name}: {first_line(error)}") from error


@cache
def _config_path(hub_id: str, revision: str | None, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        try:
            return Path(hf_hub_download(hub_id, "config.json", revision=revision))
        except errors.EntryNotFoundError:
            return Path(hf_hub_download(hub_id, _ADAPTER_CONFIG, revision=revision))
    except errors.GatedRepoError:
        raise TailwhError(
            f"{name} is a gated model. Ask for access at https://huggingface.co/{hub_id}, "
            "then run: hf auth login"
        ) from None
    except errors.RevisionNotFoundError:
        raise TailwhError(f"{hub_id} has no revision {revision!r}. Check what follows @.") from None
    except Exception as error:
        cause = (
            "the Hub could not be reached or refused it"
            if isinstance(error, errors.LocalEntryNotFoundError)
            else "the Hub has no public model of that name"
        )
        if hub_id in SHORT_NAMES.values():
            raise TailwhError(f"Cannot download {name}: {first_line(error)}") from None
        raise TailwhError(
            f"{unknown('model', name, SHORT_NAMES)}\nIt is not a folder, and {cause}."
        ) from None


def find_model(name: str) -> ModelFiles:
    folder, commit = Path(name).expanduser(), None
    if name and folder.is_dir() and (name.lower() not in SHORT_NAMES or any(folder.glob("*.json"))):
        source = str(folder.resolve())
        config = folder / _ADAPTER_CONFIG
        config = config if config.is_file() else folder / "config.json"
        if not config.is_file():
            raise TailwhError(f"{name} has no config.json. Give a folder from save_pretrained.")
        files = sorted(path for path in folder.iterdir() if _MODEL_FILE.fullmatch(path.name))
        version = digest([(path.name, hash_file(path)) for path in files if path.is_file()])
    else:
        source, _, revision = name.partition("@")
        if revision and Path(source).is_dir():
            raise TailwhError(
                f"{source} is a folder, which has no revisions. Leave out @{revision}."
            )
        if source.startswith((".", "~")) or os.path.isabs(source):
            raise TailwhError(f"The model folder {source} does not exist. Check the path.")
        source = SHORT_NAMES.get(source.lower(), source)
        config = _config_path(source, revision or None, name)
        version = commit = config.parent.name  # the cache names a snapshot by its commit
    if config.name != _ADAPTER_CONFIG:
        return ModelFiles(source, commit, version)
    with loading_errors(name):
        adapter = json.loads(config.read_bytes())
        base_name = "@".join(
            filter(None, [adapter["base_model_name_or_path"], adapter.get("revision")])
        )
        if adapter.get("num_virtual_tokens"):
            raise TailwhError(
                f"{name} adds virtual tokens, which shift positions. Use a LoRA-like adapter."
            )
    base = find_model(base_name)
    return ModelFiles(source, commit, f"{version}+{base.version}", base)
