"""The rows of a Hub data set that have been streamed, kept so that they can be read offline."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailwh.warehouse.errors import Notices, TailwhError
from tailwh.warehouse.hashing import digest

MAX_BYTES = 4 * 2**30  # of rows, for one data set
_FIRST_CHUNK, _LARGEST_CHUNK = 2**21, 2**26

Batches = Iterator[Any]


class HubCache:
    """A folder for each data set; in it one for each commit, with chunks named FIRST-END.arrows."""

    def __init__(self, label: str, key: Any, notices: Notices) -> None:
        from huggingface_hub import constants

        self._label, self._notices = label, notices
        self._folder = Path(constants.HF_ASSETS_CACHE, "tailwh", digest(key))

    def _save(self, name: str, data: Any) -> None:
        path = self._folder / name
        temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(data)
            os.replace(temporary, path)
        except OSError as error:
            message = f"Cannot keep {self._label} for offline use: {error.strerror}."
            self._notices.once("cache", message)
            with suppress(OSError):
                temporary.unlink()

    def _note(self, name: str) -> Any:
        with suppress(OSError, ValueError):
            return json.loads((self._folder / name).read_bytes())
        return None

    def remember(self, revision: str | None, commit: str, rows: int | None) -> None:
        for name in {revision, commit}:
            self._save(f"{digest(name)}.json", json.dumps([commit, rows]).encode())

    def recall(self, revision: str | None) -> tuple[str, int | None]:
        """Gives the commit that a revision last stood for, and its number of rows."""
        if not (note := self._note(f"{digest(revision)}.json")):
            raise TailwhError(
                f"Cannot get {self._label}: HF_HUB_OFFLINE is set, and it was not read before with "
                "this --config and --split.\nRun the same ingest once on a machine that is online."
            )
        return note[0], note[1]

    def _kept(self, commit: str) -> Batches:
        """Gives the kept rows from the first on, as far as the chunks reach without a gap."""
        paths = (self._folder / commit).glob("*-*.arrows")
        row = 0
        for (first, end), path in sorted((list(map(int, p.stem.split("-"))), p) for p in paths):
            if not first <= row < end:
                continue
            try:
                batches = _unpack(path.read_bytes())
            except (OSError, pa.ArrowException):
                continue  # a damaged chunk is fetched again
            for batch in _after(row - first, iter(batches)):
                row += batch.num_rows
                yield batch

    def batches(self, commit: str, stream: Callable[[], Batches] | None) -> Batches:
        """Gives what is kept, then the rest from the stream. Offline there is no stream."""
        row = size = 0
        for batch in self._kept(commit):
            row, size = row + batch.num_rows, size + batch.nbytes
            yield batch
        if row == self._note(f"{commit}/rows.json"):
            return
        if stream is None:
            raise TailwhError(
                f"HF_HUB_OFFLINE is set, and only the first {row:,} rows of {self._label} are kept."
                "\nRead further online, or fetch its files with `hf download` and pass those."
            )
        rest = _after(row, stream())
        while size < MAX_BYTES:
            chunk, ended = _take(rest, min(max(size, _FIRST_CHUNK), _LARGEST_CHUNK))
            first, row = row, row + sum(batch.num_rows for batch in chunk)
            size += sum(batch.nbytes for batch in chunk)
            if chunk:
                self._save(f"{commit}/{first}-{row}.arrows", _pack(chunk))
            if ended:
                self._save(f"{commit}/rows.json", str(row).encode())
            yield from chunk
            if ended:
                return
        yield from rest


def _after(rows: int, batches: Batches) -> Batches:
    for batch in batches:
        if rows < batch.num_rows:
            yield batch.slice(rows)
        rows = max(rows - batch.num_rows, 0)


def _take(batches: Batches, size: int) -> tuple[list[Any], bool]:
    """Gives batches of about that many bytes, and whether they are the last."""
    chunk = []
    for batch in batches:
        chunk.append(batch)
        size -= batch.nbytes
        if size <= 0:
            return chunk, False
    return chunk, True


def _pack(tables: list[Any]) -> Any:
    """Each table gets its own stream, since the columns of JSON Lines may change between them."""
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    for table in tables:
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write(table)
    return sink.getvalue()


def _unpack(data: bytes) -> list[Any]:
    source, tables = pa.BufferReader(data), []
    while source.tell() < len(data):
        tables.append(pa.ipc.open_stream(source).read_all())
    return tables
