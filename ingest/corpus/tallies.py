"""The lines of a file and the records on them, counted without parsing."""

import io
import re
from typing import IO, NamedTuple

import numpy as np

from tailwh.ingest.corpus.json_values import MAX_RECORD_CHARACTERS
from tailwh.ingest.corpus.plain import bounded_lines

_CHUNK_BYTES = 2**20
_LONGEST_LINE = 2**24
_TWO_OBJECTS = r'\}[ \t]*\{[ \t]*"'
_IN_TEXT, _IN_BYTES = re.compile(_TWO_OBJECTS), re.compile(_TWO_OBJECTS.encode())


class Tally(NamedTuple):
    """The counts for some bytes of a file."""

    lines: int
    records: int
    is_sure: bool  # not if some line of JSON is other than one whole object


def of_text(stream: IO[str], name: str, *, is_json: bool) -> Tally:
    lines, records, is_sure = 0, 0, True
    for line in map(str.strip, bounded_lines(stream, name, MAX_RECORD_CHARACTERS)):
        lines += 1
        records += bool(line)
        if is_json and line and is_sure:
            is_sure = line[0] == "{" and line[-1] == "}" and not _IN_TEXT.search(line)
    return Tally(lines, records, is_sure)


def _of_plain_lines(chunk: bytes, *, is_json: bool) -> Tally | None:
    """Counts the records from each line's first and last byte, where those are enough."""
    if b"\r" in chunk or not chunk.endswith(b"\n") or (is_json and _IN_BYTES.search(chunk)):
        return None
    data = np.frombuffer(chunk, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.r_[0, ends[:-1] + 1]
    first, last = data[starts[starts < ends]], data[ends[starts < ends] - 1]
    if is_json:
        are_plain = (first == ord("{")) & (last == ord("}"))
    else:
        are_plain = (first > ord(" ")) & (first <= ord("~"))
    return Tally(len(ends), len(first), is_sure=True) if are_plain.all() else None


def of_utf8(data: IO[bytes], name: str, *, at_start: bool, is_json: bool) -> Tally | None:
    """Counts several times as fast as `of_text`, but gives None if a line is very long."""
    lines, records, is_sure = 0, 0, True
    while chunk := data.read(_CHUNK_BYTES):
        if len(rest := data.readline(_LONGEST_LINE)) == _LONGEST_LINE:
            return None
        chunk += rest
        if not (tally := _of_plain_lines(chunk, is_json=is_json)):
            encoding = "utf-8-sig" if at_start and not lines else "utf-8"
            tally = of_text(io.TextIOWrapper(io.BytesIO(chunk), encoding), name, is_json=is_json)
        lines, records = lines + tally.lines, records + tally.records
        is_sure &= tally.is_sure
    return Tally(lines, records, is_sure)
