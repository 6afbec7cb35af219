"""Streaming readers for text, JSON, Parquet and Arrow."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tailwh.ingest.corpus.documents import MAX_CHARACTERS, Record, too_long
from tailwh.warehouse.errors import TailwhError

# A character of text can take six in JSON.
MAX_RECORD_CHARACTERS = 6 * MAX_CHARACTERS
_SPACE = re.compile(r"\s*")


def bounded_lines(stream: IO[str], name: str, limit: int) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(limit + 1), ""), 1):
        if len(line) > limit:
            raise too_long(f"{name}, line {number}")
        yield line


def read_text(stream: IO[str], name: str, *, lines: bool) -> Iterator[Record]:
    pieces: Iterable[tuple[str, str]]
    if lines:
        numbered = enumerate(bounded_lines(stream, name, MAX_CHARACTERS), 1)
        pieces = ((f"{name}, line {n}", s.removesuffix("\n")) for n, s in numbered if s.strip())
    else:
        pieces = [(name, stream.read(MAX_CHARACTERS + 1))]
    for where, text in pieces:
        if "\0" in text:
            raise TailwhError(
                f"{where} holds NUL bytes: it is not text, or it needs --encoding utf-16-le."
            )
        yield where, text


def _broken_json(name: str, line: int, cause: str) -> TailwhError:
    return TailwhError(f"{name}, line {line} is not valid JSON: {cause}. Repair that record.")


class _JsonCursor:
    """Reads one JSON value at a time, so that a large array never has to fit in memory."""

    def __init__(self, stream: IO[str], name: str) -> None:
        self._stream, self._name = stream, name
        self._decoder = json.JSONDecoder()
        self._buffer, self._at, self.line = "", 0, 1

    def _refill(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) > MAX_RECORD_CHARACTERS:
            raise too_long(f"{self._name}, line {self.line}")
        more = self._stream.read(max(2**16, len(rest)))  # doubling keeps a long record linear
        if more:
            self._buffer, self._at = rest + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def peek(self) -> str:
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._refill():
                return self._buffer[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self) -> Record:
        self.peek()
        where = f"{self._name}, line {self.line}"
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = "Unterminated" in error.msg or error.pos > len(self._buffer) - 16
                if not (cut_short and self._refill()):
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    last = self.line + self._buffer.count("\n", self._at, error.pos)
                    cause += f" (on line {last})" if last != self.line else ""
                    raise _broken_json(self._name, self.line, cause) from None
            else:
                self._advance(end)
                return where, value


def read_json(stream: IO[str], name: str) -> Iterator[Record]:
    """JSON Lines, indented objects one after another, or one array."""
    cursor = _JsonCursor(stream, name)
    if not cursor.skip("["):
        while cursor.peek():
            yield cursor.record()
        return
    while not cursor.skip("]"):
        yield cursor.record()
        if not cursor.skip(",") and cursor.peek() != "]":
            raise _broken_json(name, cursor.line, "expected ',' or ']'")
    if cursor.peek():
        raise _broken_json(name, cursor.line, "more follows the array")


def read_batches(batches: Iterable[Any], name: str) -> Iterator[Record]:
    number = 0
    for batch in batches:
        for offset in range(0, batch.num_rows, 256):
            for row in batch.slice(offset, 256).to_pylist():
                number += 1
                yield f"{name}, row {number}", row


def read_parquet(file: IO[bytes], name: str) -> Iterator[Record]:
    reader = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    return read_batches(reader.iter_batches(batch_size=256, use_threads=False), name)


def read_arrow(file: IO[bytes], name: str) -> Iterator[Record]:
    """Both Arrow layouts go by .arrow: `datasets` writes streams, Feather writes files."""
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        return read_batches(pa.ipc.open_stream(file), name)
    reader = pa.ipc.open_file(file)
    return read_batches(map(reader.get_batch, range(reader.num_record_batches)), name)
