"""From a model's name to its files' identity, without importing torch."""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tailwh.ingest.hashing import hash_file
from tailwh.warehouse.errors import TailwhError, first_line, unknown
from tailwh.warehouse.hashing import digest

_PYTHIA_SIZES = ["14m", "31m", "70m", "160m", "410m", "1b", "1.4b", "2.8b", "6.9b", "12b"]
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
    """A model's files, on the Hub or in a folder."""

    source: str  # a Hub id or an absolute path
    commit: str | None
    version: str  # the commit, or a hash of the files
    base: "ModelFiles | None" = None  # for a PEFT adapter, the model that it adapts
    gguf: str | None = None  # the end of `source`, where that names a GGUF file

    @property
    def location(self) -> str:
        """Gives the Hub id or folder."""
        return self.source[: -len(self.gguf) - 1] or "/" if self.gguf else self.source

    @property
    def options(self) -> dict[str, str | None]:
        """Gives the keywords for `from_pretrained`."""
        return {"revision": self.commit} | ({"gguf_file": self.gguf} if self.gguf else {})

    @property
    def gguf_bytes(self) -> int | None:
        path = self.gguf and self.path_of(self.gguf)
        return sum(part.stat().st_size for part in _parts(path)) if path else None

    def path_of(self, name: str) -> Path | None:
        """Gives one of the model's files, if it has that one."""
        from huggingface_hub import errors, hf_hub_download

        if self.commit is None:
            path = Path(self.location, name)
            return path if path.is_file() else None
        try:
            return Path(hf_hub_download(self.location, name, revision=self.commit))
        except errors.EntryNotFoundError:
            return None


def _parts(path: Path) -> list[Path]:
    """A large GGUF file may be split, and is then named by its first part."""
    stem, split, count = path.name.rpartition("-00001-of-")
    return sorted(path.parent.glob(f"{glob.escape(stem)}-?????-of-{count}")) if split else [path]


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
        lines = [line.strip() for line in str(error).strip().splitlines()]
        # A first line that ends in a colon only announces the cause.
        cause = " ".join(lines[:2]) if lines and lines[0].endswith(":") else first_line(error)
        raise TailwhError(f"Cannot load {name}: {cause[:400]}") from error


@cache
def _first_file(hub_id: str, revision: str | None, name: str, gguf: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        if gguf:
            return Path(hf_hub_download(hub_id, gguf, revision=revision))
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
    except errors.RemoteEntryNotFoundError:
        raise TailwhError(
            f"{hub_id} has no {gguf or 'config.json'}. Name a GGUF file as {hub_id}/FILE.gguf."
        ) from None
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


def _in_file(name: str, path: Path) -> ModelFiles:
    with loading_errors(name), path.open("rb") as file:
        is_gguf = file.read(4) == b"GGUF"
    if not is_gguf:
        raise TailwhError(f"{name} is a file, but no GGUF file. Give the model's folder.")
    first, *others = map(hash_file, _parts(path))
    version = digest([first, *others]) if others else first
    return ModelFiles(str(path.parent.resolve() / path.name), None, version, gguf=path.name)


def _in_folder(name: str, folder: Path) -> tuple[ModelFiles, Path]:
    config = folder / _ADAPTER_CONFIG
    config = config if config.is_file() else folder / "config.json"
    if not config.is_file():
        ggufs = sorted(folder.glob("*.gguf"))
        advice = (
            f"Name one file, such as {ggufs[0]}" if ggufs else "Give a folder from save_pretrained"
        )
        raise TailwhError(f"{name} has no config.json. {advice}.")
    files = sorted(path for path in folder.iterdir() if _MODEL_FILE.fullmatch(path.name))
    version = digest([(path.name, hash_file(path)) for path in files if path.is_file()])
    return ModelFiles(str(folder.resolve()), None, version), config


def _on_hub(name: str) -> tuple[ModelFiles, Path]:
    source, _, revision = name.partition("@")
    if revision and Path(source).exists():
        kind = "folder" if Path(source).is_dir() else "file"
        raise TailwhError(f"{source} is a {kind}, which has no revisions. Leave out @{revision}.")
    hub_id = source = SHORT_NAMES.get(source.lower(), source)
    gguf = None
    if is_file := source.endswith(".gguf"):
        parts = source.split("/")
        hub_id, gguf = "/".join(parts[:2]), "/".join(parts[2:])
    if source.startswith((".", "~")) or os.path.isabs(source) or (is_file and not gguf):
        kind = "file" if is_file else "folder"
        raise TailwhError(f"The model {kind} {source} does not exist. Check the path.")
    path = _first_file(hub_id, revision or None, name, gguf)
    commit = path.parents[(gguf or "").count("/")].name  # the cache names a snapshot by its commit
    files = ModelFiles(source, commit, f"{commit}/{gguf}" if gguf else commit, gguf=gguf)
    with loading_errors(name):  # some trainers save the base's config.json beside an adapter
        return files, (None if gguf else files.path_of(_ADAPTER_CONFIG)) or path


def find_tokenizer(name: str) -> ModelFiles:
    """Gives a model's files, or a folder that has only a tokenizer's."""
    folder = Path(name).expanduser()
    is_model = any((folder / config).is_file() for config in ("config.json", _ADAPTER_CONFIG))
    own = sorted(folder.glob("tokenizer*")) if name and not is_model else []
    if not any(path.is_file() for path in own):
        return find_model(name)
    version = digest([(path.name, hash_file(path)) for path in own if path.is_file()])
    return ModelFiles(str(folder.resolve()), None, version)


def find_model(name: str, adapters: tuple[str, ...] = ()) -> ModelFiles:
    """`adapters` are those that have led here."""
    path = Path(name).expanduser()
    is_short = name.lower() in SHORT_NAMES
    if path.is_file() and not is_short:
        return _in_file(name, path)
    is_folder = name and path.is_dir() and (not is_short or any(path.glob("*.json")))
    files, config = _in_folder(name, path) if is_folder else _on_hub(name)
    if config.name != _ADAPTER_CONFIG:
        return files
    with loading_errors(name):
        adapter = json.loads(config.read_bytes())
        base_name, revision = adapter.get("base_model_name_or_path"), adapter.get("revision")
    if adapter.get("num_virtual_tokens"):
        raise TailwhError(
            f"{name} adds virtual tokens, which shift positions. Use a LoRA-like adapter."
        )
    if not base_name or files.source in adapters:
        raise TailwhError(
            f"The adapter {name} names no base model but itself. "
            f"Set base_model_name_or_path in its {_ADAPTER_CONFIG}."
        )
    try:
        base = find_model("@".join(filter(None, [base_name, revision])), (*adapters, files.source))
    except TailwhError as error:
        raise TailwhError(f"The adapter {name} needs its base model. {error}") from None
    return replace(files, version=f"{files.version}+{base.version}", base=base)
