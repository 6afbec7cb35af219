"""Text files: one document, or one on each line."""

from collections.abc import Iterable, Iterator
from typing import IO

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.records import Record
from tailwh.warehouse.errors import TailwhError


def bounded_lines(stream: IO[str], name: str, limit: int, first_line: int = 1) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(limit + 1), ""), first_line):
        if len(line) > limit and line[limit] != "\n":
            raise records.too_long(f"{name}, line {number}")
        yield line


def _without_nul(pieces: Iterable[Record]) -> Iterator[Record]:
    for where, text in pieces:
        if "\0" in text:
            raise TailwhError(
                f"{where} holds NUL bytes: it is not text, or it needs --encoding utf-16-le."
            )
        yield where, text


def read_whole(stream: IO[str], name: str) -> Iterator[Record]:
    return _without_nul([(name, stream.read(records.MAX_CHARACTERS + 1))])


def read_lines(stream: IO[str], name: str, first_line: int = 1) -> Iterator[Record]:
    lines = bounded_lines(stream, name, records.MAX_CHARACTERS, first_line)
    return _without_nul(
        (f"{name}, line {number}", line.removesuffix("\n"))
        for number, line in enumerate(lines, first_line)
        if not line.isspace()
    )
