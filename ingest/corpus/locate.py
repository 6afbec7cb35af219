"""Which files a path, folder, glob, S3 URL or standard input stands for."""

import glob
import os
import re
import sys
from pathlib import Path, PurePosixPath
from typing import Any

from tailwh.ingest.corpus.records import valid_text
from tailwh.ingest.corpus.streams import File, LocalFile, S3Object, read_errors, spooled
from tailwh.warehouse.errors import Notify, TailwhError, unknown
from tailwh.warehouse.storage.outputs import MARKER
from tailwh.warehouse.storage.s3 import s3_errors, s3_filesystem

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
FORMATS = {
    **dict.fromkeys([".txt", ".text", ".md", ".rst", ".raw"], "text"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather"], "arrow"),
    **dict.fromkeys([".tsv", ".tab"], "tsv"),
    ".csv": "csv",
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
}
_NOT_CORPUS = re.compile(
    r"(readme|licen[cs]e)(\.\w+)?|dataset_infos?\.json|~\$.*\.xls.", re.IGNORECASE
)


def split_name(name: str) -> tuple[str, str | None, str | None]:
    """Gives a file's stem, format and compression, by its extensions."""
    path = PurePosixPath(name)
    if compression := COMPRESSIONS.get(path.suffix.lower()):
        path = path.with_suffix("")
    kind = FORMATS.get(path.suffix.lower())
    return path.stem if kind else path.name, kind, compression


def _corpus_files(names: list[str], folder: str, notify: Notify) -> list[str]:
    warehouses = tuple(n.removesuffix(MARKER) for n in names if PurePosixPath(n).name == MARKER)
    visible = [
        name
        for name in sorted(names)
        if not name.startswith(warehouses)
        and not any(part.startswith((".", "__MACOSX")) for part in name.split("/"))
    ]
    eligible = [name for name in visible if not _NOT_CORPUS.fullmatch(PurePosixPath(name).name)]
    known = [name for name in eligible if split_name(name)[1]]
    # A workbook beside other corpus files is mostly their source, or notes on them.
    chosen = [name for name in known if split_name(name)[1] != "xlsx"] or known or eligible
    if left_out := sorted(set(visible) - set(chosen)):
        examples = ", ".join(left_out[:3]) + (", …" if len(left_out) > 3 else "")
        message = f"Left out {len(left_out)} of the files in {folder}: {examples}."
        notify(f"{valid_text(message)} A glob chooses files exactly.")
    return chosen


def _on_s3(url: str, notify: Notify) -> list[File]:
    filesystem = s3_filesystem()
    path = url.removeprefix("s3://").rstrip("/")
    with read_errors(url), s3_errors(url):
        found: dict[str, Any] = filesystem.find(path, detail=True)
        if not found and glob.has_magic(path):
            matches = filesystem.glob(path, detail=True)
            found = {key: info for key, info in sorted(matches.items()) if info["type"] == "file"}
        elif path not in found:
            names = _corpus_files([key.removeprefix(path + "/") for key in found], url, notify)
            found = {f"{path}/{name}": found[f"{path}/{name}"] for name in names}
    return [S3Object(filesystem, key, listed) for key, listed in found.items()]


def _unreadable(error: OSError) -> None:
    """Walking would otherwise pass over a folder in silence."""
    raise TailwhError(f"Cannot read {valid_text(error.filename)}: {error.strerror}")


def _walk(root: Path) -> list[str]:
    """Gives the names of the files under a folder. Links are followed, but not in a circle."""
    names, seen = [], {root.resolve(), *root.resolve().parents}
    for folder, inner, files in os.walk(root, onerror=_unreadable, followlinks=True):
        names += [Path(folder, name).relative_to(root).as_posix() for name in files]
        found = sorted((Path(folder, name) for name in inner), key=lambda p: (p.is_symlink(), p))
        inner.clear()
        for path in found:
            if not path.name.startswith(".") and path.resolve() not in seen:
                seen.add(path.resolve())
                inner.append(path.name)
    return names


def _each_once(names: list[str], notify: Notify) -> list[File]:
    """Of several names for one file, the one without a link stays, or else the shortest."""
    kept: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (os.path.islink(name), name.count("/"))):
        kept.setdefault(os.path.realpath(name), name)
    chosen = set(kept.values())
    if again := [name for name in names if name not in chosen]:
        example = valid_text(again[0])
        notify(f"Left out {len(again)} links to files that are read anyway, such as {example}.")
    return [LocalFile(Path(name), name) for name in names if name in chosen]


def locate(spec: str, notify: Notify) -> list[File]:
    path = Path(spec).expanduser()
    if spec == "-":
        return [spooled(sys.stdin.buffer, "standard input")]
    if spec.startswith("s3://"):
        files = _on_s3(spec, notify)
    elif path.is_file():
        return [LocalFile(path, spec)]
    elif path.is_dir():
        names = _corpus_files(_walk(path), spec, notify)
        files = _each_once([str(path / name) for name in names], notify)
    elif path.exists():
        with read_errors(spec), path.open("rb") as pipe:
            return [spooled(pipe, spec)]
    elif glob.has_magic(spec):
        matches = sorted(glob.glob(str(path), recursive=True))
        files = _each_once([match for match in matches if Path(match).is_file()], notify)
    elif path.suffix or path.parent != Path():
        raise TailwhError(f"The corpus {spec} does not exist. Check the path.")
    else:
        hint = unknown("corpus", spec, ["demo", "pile-test", "wikitext"])
        raise TailwhError(f"{hint}\nA corpus can also be a file, folder, glob, - or hf:DATASET.")
    if not files:
        raise TailwhError(f"The corpus {spec} matches no files. Check the path.")
    return files
