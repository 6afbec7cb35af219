"""A stored run's rows and documents, read back in order."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwh.ingest.stages import Document, Ints, TokenSequence
from tailwh.ingest.text.windows import unit_of
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ledger import Commit
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.ranges import Range

Stretch = tuple[Ints, NDArray[Any]]  # rising row numbers, and a value for each
KEYS = np.dtype([("doc", "i8"), ("pos", "i4"), ("token_id", "i8"), ("gold_logprob", "f4")])


class Piece(NamedTuple):
    """Stored rows of one work unit. Their range may have holes."""

    start: int
    end: int
    rows: Ints
    keys: NDArray[Any]
    documents: int  # that begin here


class Cursor:
    """Picks rows out of a stream of stretches. It cannot go back."""

    def __init__(self, stretches: Iterator[Stretch], label: str) -> None:
        self._stretches, self._label = stretches, label
        self._rows, self._values = np.empty(0, np.int64), np.empty(0)

    def take(self, rows: Ints) -> NDArray[Any]:
        taken = []
        while len(rows):
            while not len(self._rows) or self._rows[-1] < rows[0]:
                self._rows, self._values = next(self._stretches, None) or self._lacks()
            here, rows = np.split(rows, [np.searchsorted(rows, self._rows[-1], "right")])
            places = np.searchsorted(self._rows, here)
            if (self._rows[places] != here).any():
                self._lacks()
            taken.append(self._values[places])
        return np.concatenate(taken)

    def _lacks(self) -> Stretch:
        raise TailwhError(f"{self._label} does not have the same rows, so they cannot be matched.")


def whole_start(run: Output) -> int:
    """The end of the run's rows, which must have no gap."""
    covered = run.ledger.covered
    if len(covered) != 1 or covered[0][0]:
        raise TailwhError(f"{run.run} has gaps or no rows. Repeat its ingest, which fills them.")
    return covered[0][1]


def commits(output: Output, wanted: list[Range]) -> Iterator[Commit]:
    """Those with rows."""
    return (c for c in output.ledger.live if c.rows and ranges.within(wanted, c.start, c.end))


def row_numbers(commit: Commit, table: pa.Table) -> Ints:
    if commit.rows == commit.end - commit.start:
        return np.arange(commit.start, commit.end)
    return np.asarray(table["row"].to_numpy())


def _keys(run: Output, commit: Commit) -> Stretch:
    table = read_part(run.ledger, commit, "tokens", ["row", *(KEYS.names or ())])
    keys = np.empty(len(table), KEYS)
    for name in KEYS.names or ():
        keys[name] = table[name].to_numpy()
    return row_numbers(commit, table), keys


def keys(run: Output, wanted: list[Range]) -> Cursor:
    return Cursor((_keys(run, commit) for commit in commits(run, wanted)), run.run)


def _pieces_of(run: Output, commit: Commit, wanted: list[Range]) -> Iterator[Piece]:
    rows, keys = _keys(run, commit) if commit.rows else (np.empty(0, np.int64), np.empty(0, KEYS))
    begins = np.diff(keys["doc"], prepend=-1) != 0
    if commit.rows:
        begins[0] = commit.summary.get("first_doc_row", rows[0]) == rows[0]
    for start, end in wanted:
        edges = [int(np.searchsorted(rows, start))]
        last = int(np.searchsorted(rows, end))
        while edges[-1] < last:
            row = int(rows[edges[-1]])
            size = unit_of(row)[1]
            edges.append(min(last, int(np.searchsorted(rows, row - row % size + size))))
        for a, b in pairwise(edges) if len(edges) > 1 else [(last, last)]:
            low = start if a == edges[0] else int(rows[a])
            high = end if b == last else int(rows[b])
            yield Piece(low, high, rows[a:b], keys[a:b], int(begins[a:b].sum()))


def pieces(run: Output, wanted: list[Range], shard: tuple[int, int]) -> Iterator[Piece]:
    """Together they cover what is wanted, so some may have no rows. Those go to every shard."""
    for commit in run.ledger.live:
        if here := ranges.within(wanted, commit.start, commit.end):
            for piece in _pieces_of(run, commit, here):
                if not len(piece.rows) or unit_of(int(piece.rows[0]))[0] % shard[1] == shard[0]:
                    yield piece


class StoredDocuments:
    def __init__(self, run: Output) -> None:
        self._run, self.label = run, run.run

    def records(self, *columns: str) -> Iterator[dict[str, Any]]:
        ledger = self._run.ledger
        for commit in ledger.live:
            if "documents" in commit.summary["files"]:
                for batch in read_part(ledger, commit, "documents", list(columns)).to_batches(256):
                    yield from batch.to_pylist()

    def __iter__(self) -> Iterator[Document]:
        return (Document(r["text"], r["prompt"], "{}") for r in self.records("text", "prompt"))

    def fraction_read(self) -> None:
        return None

    def sequences(self) -> Iterator[TokenSequence]:
        """Format 1 has none stored."""
        for stored in self.records("doc", "first_row", "ids", "intervals"):
            edges = stored["intervals"]
            intervals = list(zip(edges[::2], edges[1::2], strict=True))
            ids, blank = np.array(stored["ids"], np.int64), Document("", None, "{}")
            yield TokenSequence(blank, ids, intervals, 0, dict, stored["doc"], stored["first_row"])
