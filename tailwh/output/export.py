"""Results for other programs, at full precision, streamed."""

import csv
import errno
import json
import math
import re
import sys
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from tailwh.output.terminal import cause_of, inert, notice
from tailwh.warehouse.errors import TailwhError

RECORD = "record"
Rows = Iterable[tuple[Any, ...]]

# A plain negative number, as a table's own cell may hold, is no formula.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?([eE][-+]?\d+)?\Z)([\t\r]|\s*[=+\-@＝＋－＠])")
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EPERM, errno.EROFS)


def require_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise TailwhError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.is_dir():
        raise TailwhError(f"Cannot write {path}: it is a folder.")


def is_device(path: Path) -> bool:
    """Says whether it is a device such as /dev/stdout or a pipe, where writing cannot be undone."""
    return path.exists() and not path.is_file()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary file that becomes `path` on success, so a failure spoils no old result."""
    require_writable(path)
    if is_device(path):
        yield path
        return
    path = path.resolve()
    temporary = path.with_name(f".tailwh-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
        notice(f"Wrote {path}")
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        raise TailwhError(f"Cannot write {path}: {cause_of(error)}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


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


def plain(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        return _json(value)
    return "" if value is None else str(value)


def _require_distinct(columns: list[str]) -> None:
    if len(set(columns)) < len(columns):
        raise TailwhError("Two columns have the same name, which JSON cannot hold. Rename one.")


def write_json(columns: list[str], rows: Rows, file: IO[str]) -> None:
    _require_distinct(columns)
    file.write("[")
    for number, row in enumerate(rows):
        file.write((",\n " if number else "") + _json(dict(zip(columns, row, strict=True))))
    file.write("]\n")


def write_json_lines(
    columns: list[str], rows: Rows, file: IO[str], json_columns: Collection[str] = ()
) -> None:
    """JSON columns are nested as they are, except that the fields of `record` open the line."""
    _require_distinct(columns)
    renamed = {}
    for row in rows:
        values = dict(zip(columns, row, strict=True))
        for name in json_columns:
            values[name] = json.loads(values[name] or "null", parse_float=Decimal)
        spread = RECORD in json_columns and isinstance(values[RECORD], dict)
        line = values.pop(RECORD) if spread else {}
        for name, value in values.items():
            key = name
            while key in line:
                key = renamed[name] = f"tailwh_{key}"
            line[key] = value
        file.write(_json(line) + "\n")
    if renamed:
        notice(
            f"Where a record has its own {', '.join(renamed)}, that is kept, and the result's is "
            f"written as {', '.join(renamed.values())}."
        )


def write_csv(columns: list[str], rows: Rows, file: IO[str], *, exact: bool) -> None:
    guarded, on_terminal = 0, file is sys.stdout and file.isatty()

    def cell(value: Any) -> str:
        nonlocal guarded
        if exact or not isinstance(value, str):
            return plain(value)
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
