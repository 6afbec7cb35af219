"""Several models under one name: a pattern, or a folder of GGUF files or of checkpoints."""

import glob
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest

SWEPT = ("step", "size_mb")  # the labels that order a sweep
# A k counts thousands. With an m or a b the number is the model's size.
_STEP = re.compile(
    r"(?P<setting>(?:accum[a-z]*|warmup|max|eval|save)[-_]?)?"
    r"(?P<word>checkpoint|ckpt|steps?|(?<![a-z])iter(?:ation)?)[-_=]?"
    r"(?P<number>\d+\.\d+(?=k)|\d+(?:,\d{3}|_000)*)(?P<thousands>k(?![a-z]))?"
    r"(?!\d|\.\d|[mb](?![a-z]))",
    re.IGNORECASE,
)
_ROUND = re.compile(r"(?<![a-z])(epoch|iter|iteration)[-_=]?\d+[-_]?", re.IGNORECASE)
# Where trainers such as verl put the model, within a checkpoint's folder.
_WITHIN = re.compile(
    r"actor|policy|critic|huggingface|hf|model|weights|merged|unsharded|lora_adapter|.*\.gguf"
)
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


def own_name(label: str) -> str:
    """Gives a path's last part, unless that is a trainer's folder within a checkpoint."""
    *above, last = Path(label).parts or [""]
    if _WITHIN.fullmatch(last) and not last.endswith(".gguf"):
        outer = next((part for part in reversed(above) if not _WITHIN.fullmatch(part)), "")
        return outer if _step_in(outer) else last
    return Path(label).name


def _step_in(name: str) -> re.Match[str] | None:
    """Finds the last step in a name.

    An iteration may be a whole round of steps, so it counts only alone.
    """
    found = [match for match in _STEP.finditer(name) if not match["setting"]]
    steps = [match for match in found if not match["word"].lower().startswith("iter")]
    return (steps or found)[-1] if found else None


def _checkpoint(path: Path) -> tuple[Path, re.Match[str]] | None:
    """Gives the path, or the checkpoint's folder above it, and the step in its name."""
    is_within = True
    for folder in [path, *path.parents][:3]:
        match = _step_in(folder.name)
        if match and (is_within or match[0] == folder.name.removeprefix("global_")):
            return folder, match
        is_within = is_within and bool(_WITHIN.fullmatch(folder.name))
    return None


def _training(source: Path) -> str:
    """Gives what one training's checkpoints share: their place, less the step."""
    folder, match = _checkpoint(source) or (source, None)
    before = _ROUND.sub("", folder.name[: match.start() if match else None])
    # Many trainings save to a folder of the same name, and a label must not hold a whole path.
    place = digest([str(folder.parent), before, *source.relative_to(folder).parts])
    return f"{folder.parent.name}-{place[:4]}"


def labels_of(
    name: str, source: str | None, parameters: int, file_bytes: int | None
) -> dict[str, Any]:
    """`source` is a repository, or an absolute path, which tells where a link or . leads."""
    labels: dict[str, Any] = {}
    is_local = Path(source or "").is_absolute()
    if found := _checkpoint(Path(name)) or (is_local and _checkpoint(Path(source or ""))):
        number = Decimal(re.sub("[,_]", "", found[1]["number"]))
        labels["step"] = int(number * 1000 if found[1]["thousands"] else number)
    if found and source:
        labels["training"] = _training(Path(source)) if is_local else source
    if file_bytes:
        labels["size_mb"] = float(f"{file_bytes / 1e6:.5g}")
        labels["bits_per_weight"] = round(8 * file_bytes / parameters, 2)
    return labels
