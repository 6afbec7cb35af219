"""JSON, one value at a time, with line numbers.

The streaming parsers on offer have no line numbers and refuse NaN, which Python writes. So the
standard decoder does the parsing, and this only feeds it.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.records import Record
from tailwh.warehouse.errors import TailwhError

MAX_RECORD_CHARACTERS = 6 * records.MAX_CHARACTERS  # a character of text can take six in JSON
_SPACE = re.compile(r"\s*")


def _broken(where: str, cause: str) -> TailwhError:
    return TailwhError(f"{where} is not valid JSON: {cause}. Repair that record.")


def _refusal(where: str, error: ValueError | RecursionError, suffix: str = "") -> TailwhError:
    if isinstance(error, json.JSONDecodeError):
        return _broken(where, error.msg.removesuffix(" at").removesuffix(" starting") + suffix)
    if isinstance(error, RecursionError):
        return records.too_deep(where)
    return records.too_many_digits(where)


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _refusal(where, error) from None


class _Scanner:
    """Holds one value's text at a time, so that a large array never has to fit in memory."""

    def __init__(self, stream: IO[str], name: str, line: int) -> None:
        self._stream, self._name, self._line = stream, name, line
        self._decoder = json.JSONDecoder()
        self._buffer, self._at = "", 0

    @property
    def where(self) -> str:
        return f"{self._name}, line {self._line}"

    def _refill(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) > MAX_RECORD_CHARACTERS:
            raise records.too_long(self.where)
        more = self._stream.read(max(2**16, len(rest)))  # doubling keeps a long record linear
        if more:
            self._buffer, self._at = rest + more, 0
        return bool(more)

    def _gather_numbers(self) -> None:
        """Reads to the end of a long list of numbers, which takes far longer to parse."""
        while (start := self._buffer.rfind("[", self._at)) >= 0:
            if any(self._buffer.find(end, start) >= 0 for end in ']{"'):
                return
            if self._buffer.count(",", start) >= records.MAX_CHARACTERS:
                raise TailwhError(
                    f"{self.where} has over {records.MAX_CHARACTERS:,} ids or numbers. Split it."
                )
            if not self._refill():
                return

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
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
        where = self.where
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = "Unterminated" in error.msg or error.pos > len(self._buffer) - 16
                if not (cut_short and self._refill()):
                    last = self._line + self._buffer.count("\n", self._at, error.pos)
                    suffix = f" (on line {last})" if last != self._line else ""
                    raise _refusal(where, error, suffix) from None
                self._gather_numbers()
            except (ValueError, RecursionError) as error:
                raise _refusal(where, error) from None
            else:
                self._advance(end)
                return where, value


def read_values(stream: IO[str], name: str, first_line: int = 1) -> Iterator[Record]:
    """Reads JSON Lines, or indented values one after another."""
    cursor = _Scanner(stream, name, first_line)
    while cursor.peek():
        yield cursor.record()


def read_array(stream: IO[str], name: str) -> Iterator[Record]:
    cursor = _Scanner(stream, name, 1)
    cursor.skip("[")
    while not cursor.skip("]"):
        yield cursor.record()
        if not cursor.skip(",") and cursor.peek() != "]":
            raise _broken(cursor.where, "expected ',' or ']'")
    if cursor.peek():
        raise _broken(cursor.where, "more follows the array")


def is_one_array(stream: IO[str]) -> bool:
    """Tells one array from a series of values, which may be arrays too, one on each line."""
    head = stream.read(2**16).lstrip()
    if not head.startswith("["):
        return False
    first, _, rest = (head + stream.read(2**22)).partition("\n")
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return True
    return not rest.strip()
