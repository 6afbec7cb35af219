"""Results for other programs, at full precision, streamed."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from tailwh.output.terminal import inert, notice
from tailwh.warehouse.errors import TailwhError

EXTENSIONS = {
    ".csv": "csv",
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".parquet": "parquet",
    ".txt": "table",
}
Rows = Iterable[tuple[Any, ...]]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def format_of(path: Path) -> str:
    if path.suffix.lower() not in EXTENSIONS:
        raise TailwhError(f"Cannot tell the format of {path}. End it in {', '.join(EXTENSIONS)}.")
    return EXTENSIONS[path.suffix.lower()]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that becomes `path` on success, so that a failure spoils no old result."""
    if not path.parent.is_dir():
        raise TailwhError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():  # such as /dev/stdout
        yield path
        return
    path = path.resolve()
    temporary = path.with_name(f".{path.stem}.part{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
        notice(f"Wrote {path}")
    finally:
        temporary.unlink(missing_ok=True)


def stream(cursor: Any) -> Iterator[tuple[Any, ...]]:
    while rows := cursor.fetchmany(4096):
        yield from rows


def write_parquet(batches: Any, path: Path) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, batches.schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def _json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(str(k))}: {_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'  # JSON has no such numbers
    return json.dumps(value, default=str)


def _plain(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        return _json(value)
    return "" if value is None else str(value)


def write_json(columns: list[str], rows: Rows, file: IO[str]) -> None:
    if len(set(columns)) < len(columns):
        raise TailwhError("Two columns have the same name, which JSON cannot hold. Rename one.")
    file.write("[")
    for number, row in enumerate(rows):
        file.write((",\n " if number else "") + _json(dict(zip(columns, row, strict=True))))
    file.write("]\n")


def write_csv(columns: list[str], rows: Rows, file: IO[str], *, exact: bool) -> None:
    guarded, on_terminal = 0, file is sys.stdout and file.isatty()

    def cell(value: Any) -> str:
        nonlocal guarded
        if exact or not isinstance(value, str):
            return _plain(value)
        if _FORMULA.match(value):
            guarded, value = guarded + 1, "'" + value
        return inert(value) if on_terminal else str(value)

    writer = csv.writer(file)
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)
    if guarded:
        notice(
            f"Put ' before {guarded:,} cell{'s' * (guarded > 1)} that a spreadsheet would run as "
            "a formula. --exact leaves them as they are."
        )


def write_markdown(columns: list[str], rows: Rows, file: IO[str]) -> None:
    def line(values: Iterable[Any]) -> str:
        cells = (_MARKDOWN.sub(r"\\\g<0>", inert(_plain(value))) for value in values)
        spaced = (re.sub("^ +| +$", lambda match: "␣" * len(match[0]), cell) for cell in cells)
        return f"| {' | '.join(spaced)} |\n"

    file.write(line(columns) + "|" + "---|" * len(columns) + "\n")
    file.writelines(map(line, rows))
