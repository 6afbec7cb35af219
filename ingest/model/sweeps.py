"""Several models under one name: a pattern, or a folder of GGUF files or of checkpoints."""

import glob
import re
from pathlib import Path
from typing import Any

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest

SWEPT = ("step", "size_mb")  # the labels that order a sweep
_STEP = re.compile(r"(?:checkpoint|ckpt|step|iter|iteration)[-_=]?(\d+)(?![\d.]*[kmb]\b)", re.I)
_CONFIGS = ("config.json", "adapter_config.json")
# A later part of a split file, a vision tower, or an importance matrix.
_NO_MODEL = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$|mmproj|imatrix\.gguf$")


def _has_config(path: Path) -> bool:
    return any((path / name).is_file() for name in _CONFIGS)


def _is_model(path: Path) -> bool:
    return _has_config(path) or (path.suffix == ".gguf" and not _NO_MODEL.search(path.name))


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def expand(model: Any) -> list[Any]:
    if not isinstance(model, str | Path):
        return [model]
    path = Path(model).expanduser()
    if str(model) and path.is_dir() and not _has_config(path):
        found = list(filter(_is_model, path.iterdir()))
        return list(map(str, sorted(found, key=_natural))) or [model]
    if path.exists() or not re.search(r"[*?[]", str(model)):
        return [model]
    if not (found := list(filter(_is_model, map(Path, glob.glob(str(path)))))):
        raise TailwhError(f"No model's folder or GGUF file matches {model}.")
    return list(map(str, sorted(found, key=_natural)))


def _training(source: str) -> str:
    """What one training's checkpoints share: their repository, or their place less the step."""
    path = Path(source)
    if not path.is_absolute():
        return source
    # Many trainings save to a folder of the same name, and a label must not hold a whole path.
    place = digest([str(path.parent), _STEP.split(path.name)[0]])
    return f"{path.parent.name}-{place[:4]}"


def labels_of(
    name: str, source: str | None, parameters: int, file_bytes: int | None
) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    if step := _STEP.search(Path(name).name):
        labels["step"] = int(step[1])
    if step and source:
        labels["training"] = _training(source)
    if file_bytes:
        labels["size_mb"] = float(f"{file_bytes / 1e6:.5g}")
        labels["bits_per_weight"] = round(8 * file_bytes / parameters, 2)
    return labels
