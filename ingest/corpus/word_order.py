"""Refuses a word table whose rows, taken as they come, do not give each text once, in order."""

import json
import re
from itertools import groupby, pairwise
from typing import Any

from tailwh.ingest.types import Document
from tailwh.warehouse.errors import TailwhError

# What Natural Stories, Provo, Dundee, UCL and EyeLink's reports call a word's place.
_PLACE = re.compile(r"zone|iaid|wnum|(word)?pos(ition)?|word(num|number|nr|no|index|idx)")
_FEWEST = 5  # words, from which a column of any name is taken to number them
_SHORTEST_TEXT = 3
_STRAY_WORDS = 3


def as_position(value: Any) -> float | None:
    """Reads a position from a number, or from a cell that spells one."""
    is_number = re.fullmatch(r"-?\d{1,15}(\.\d+)?", str(value).strip())
    return float(value) if is_number else None


def _numbered_columns(document: Document) -> dict[str, list[float]]:
    rows = [json.loads(word.meta) for word in document.words or []]
    columns = {}
    for name in rows[0]:
        if as_position(rows[0][name]) is not None:
            values = [as_position(row.get(name)) for row in rows]
            if None not in values:
                columns[name] = [value for value in values if value is not None]
    return columns


def _is_place(name: str) -> bool:
    return bool(_PLACE.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def _counts_rows(values: list[float]) -> bool:
    """Says whether it has each number from 0 or 1 once, in any order."""
    first = int(min(values))
    return first in (0, 1) and sorted(values) == list(range(first, first + len(values)))


def _is_in_order(places: list[float]) -> bool:
    """The count may begin again, as with each sentence."""
    start = places[0]
    return all(before <= after or after == start for before, after in pairwise(places))


def _disordered(columns: dict[str, list[float]]) -> str | None:
    """Gives the column which shows that the rows are out of order."""
    places = {name: values for name, values in columns.items() if _is_place(name)}
    if not places:
        places = {n: v for n, v in columns.items() if len(v) >= _FEWEST and _counts_rows(v)}
    return None if any(map(_is_in_order, places.values())) else next(iter(places), None)


def _repeats_words(words: list[str]) -> bool:
    """Says whether each word is repeated, as in "The The old old"."""
    lengths = [len(list(same)) for _, same in groupby(words)]
    return len(lengths) > 1 and sum(length > 1 for length in lengths) >= 0.8 * len(lengths)


def _repeats_text(words: list[str], columns: dict[str, list[float]]) -> bool:
    """Says whether the whole text is repeated, as in "The old man The old man".

    With places, some readers may lack some words.
    """
    if places := next((values for name, values in columns.items() if _is_place(name)), None):
        distinct = len(set(places))
        return 1 < distinct == len(set(zip(places, words, strict=True))) < 0.8 * len(words)
    periods = (n for n in range(_SHORTEST_TEXT, len(words) // 2 + 1) if len(words) % n == 0)
    return len(set(words)) > 1 and any(words[n:] == words[:-n] for n in periods)


def _refusal(document: Document, cause: str, columns: dict[str, list[float]]) -> TailwhError:
    example = next((f", such as {name}" for name in columns if _is_place(name)), "")
    return TailwhError(
        f"{document.where} {cause}.\nName the field with each word's place in its text as "
        f"--position-field{example}. Rows may then repeat a word, and come in any order."
    )


class OrderCheck:
    """Gets the documents of one table in turn."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, list[float]]] = {}  # each group's text and first places
        self._stray_words = 0

    def returns(self, group: str, document: Document) -> bool:
        """Says whether its group had an earlier document, which seems to be another text."""
        words, columns = [word.text for word in document.words or []], _numbered_columns(document)
        if _repeats_words(words):
            raise _refusal(document, "begins a text with several rows for each word", columns)
        if _repeats_text(words, columns):
            raise _refusal(document, "begins a text that comes several times", columns)
        if name := _disordered(columns):
            raise _refusal(document, f"begins a text that is not in the order of {name}", columns)
        text = hash(tuple(words))
        starts = [values[0] for name, values in columns.items() if _is_place(name)]
        if group not in self._seen:
            self._seen[group] = text, starts
            return False
        self._stray_words += len(words) == 1
        earlier_text, earlier_starts = self._seen[group]
        if text == earlier_text or starts != earlier_starts or self._stray_words >= _STRAY_WORDS:
            raise _refusal(document, f"returns to the group {group[:80]} after others", columns)
        return True
