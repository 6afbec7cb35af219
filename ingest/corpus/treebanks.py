"""The rows of CoNLL-U that readers never saw: the parts of a multiword token, and empty nodes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

# The key in a word's meta that keeps the spelling of such a row.
UNWRITTEN = "unwritten_word"

_IDS = ("id", "token_id")  # the second is UDPipe's
_COLUMNS = ("form", "upos", "deprel", "misc")
_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})")
_EMPTY_NODE = re.compile(r"\d+\.[1-9]\d*")


def id_field(names: Iterable[Any]) -> Any:
    """Gives the field that numbers the words, or None if these are not a treebank's fields."""
    found = {str(name).strip().casefold().rpartition(".*.")[2]: name for name in names}
    if found.keys().isdisjoint(_COLUMNS):
        return None
    return next((found[name] for name in reversed(_IDS) if name in found), None)


def _spelt(value: Any) -> str:
    """Stanza has 1-2 as [1, 2], and the conllu library as [1, "-", 2]."""
    if isinstance(value, list | tuple):
        return ("-" if len(value) == 2 else "").join(map(str, value))
    return str(value).strip().removesuffix(".0")


def row_id(record: Mapping[Any, Any]) -> str:
    """Gives the id of a treebank's row, which is empty in any other table."""
    name = id_field(record)
    return "" if name is None else _spelt(record[name])


def range_position(value: Any) -> float | None:
    """A multiword token, such as 1-2, stands just before its parts."""
    span = _RANGE.fullmatch(_spelt(value))
    return int(span[1]) - 0.5 if span else None


class Unwritten:
    """Gets the ids of one text's rows in turn."""

    def __init__(self) -> None:
        self._parts = range(0)  # those still to come of the last multiword token

    def includes(self, row: str) -> bool:
        if _EMPTY_NODE.fullmatch(row):
            return True
        if self._parts and row == str(self._parts[0]):
            self._parts = self._parts[1:]
            return True
        span = _RANGE.fullmatch(row)
        self._parts = range(int(span[1]), int(span[2]) + 1) if span else range(0)
        return False
