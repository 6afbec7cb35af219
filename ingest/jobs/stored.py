"""A stored run, read back: its rows, its token sequences, and the blocks that those make."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwh.ingest.shards import Shard, unit_of
from tailwh.ingest.text.planner import gather_blocks
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Block, Choice, Columns, Document, Ints, Result, TokenSequence
from tailwh.ingest.write.tables import Span
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ledger import Commit
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.ranges import PARTITION_ROWS, Range

KEYS = np.dtype([("doc", "i8"), ("pos", "i4"), ("token_id", "i8"), ("gold_logprob", "f4")])
_NUMBERS = ("token_id", "byte_start", "byte_end", "word_pos")
_NULLABLE = ("word", "word_meta", "turn")


def whole_start(run: Output) -> int:
    """Gives the end of the run's rows, which must have no gap."""
    covered = run.ledger.covered
    if len(covered) != 1 or covered[0][0]:
        raise TailwhError(f"{run.run} has gaps or no rows. Repeat its ingest, which fills them.")
    return covered[0][1]


def commits(output: Output, wanted: list[Range]) -> Iterator[Commit]:
    """Gives the wanted commits that have rows."""
    return (c for c in output.ledger.live if c.rows and ranges.within(wanted, c.start, c.end))


def row_numbers(commit: Commit, table: pa.Table) -> Ints:
    if commit.rows == commit.end - commit.start:
        return np.arange(commit.start, commit.end)
    return np.asarray(table["row"].to_numpy())


def ask_for_rows(output: Output, run: Output, limit: int | None = None) -> int:
    """Makes the output complete once it has the run's rows, or the first so many of them.

    Returns the row number at which those end.
    """
    ledger, end, rows = output.reloaded().ledger, whole_start(run), run.ledger.rows
    if run.ledger.end is not None:
        ledger.set_end(run.ledger.end)
    if limit is None or limit >= rows:
        ledger.ask_for(None if end == ledger.end else rows)
        return end
    ledger.ask_for(limit)
    for commit in commits(run, [(0, end)]):
        if limit <= commit.rows:
            return int(_keys(run, commit).rows[limit - 1]) + 1
        limit -= commit.rows
    return end


class Cursor:
    """Picks rows out of a stream of results. It cannot go back."""

    def __init__(self, results: Iterator[Result], label: str) -> None:
        self._results, self._label = results, label
        self._rows, self._values = np.empty(0, np.int64), np.empty(0)

    def take(self, rows: Ints) -> NDArray[Any]:
        taken = []
        while len(rows):
            while not len(self._rows) or self._rows[-1] < rows[0]:
                self._rows, self._values = next(self._results, None) or self._lacks()
            here, rows = np.split(rows, [np.searchsorted(rows, self._rows[-1], "right")])
            places = np.searchsorted(self._rows, here)
            if (self._rows[places] != here).any():
                self._lacks()
            taken.append(self._values[places])
        return np.concatenate(taken)

    def _lacks(self) -> Result:
        raise TailwhError(f"{self._label} does not have the same rows, so they cannot be matched.")


def _keys(run: Output, commit: Commit) -> Result:
    if not commit.rows:
        return Result(np.empty(0, np.int64), np.empty(0, KEYS))
    table = read_part(run.ledger, commit, "tokens", ["row", *(KEYS.names or ())])
    keys = np.empty(len(table), KEYS)
    for name in KEYS.names or ():
        keys[name] = table[name].to_numpy()
    return Result(row_numbers(commit, table), keys)


def keys(run: Output, wanted: list[Range]) -> Cursor:
    return Cursor((_keys(run, commit) for commit in commits(run, wanted)), run.run)


class StoredRows(NamedTuple):
    """The rows of one unit in one part. Their range may have holes."""

    start: int
    end: int
    rows: Ints
    keys: NDArray[Any]
    documents: int  # that begin here

    @property
    def span(self) -> Span:
        places = {name: self.keys[name].copy() for name in ("doc", "pos")}
        # With no first document, an ingest that extends these rows plans from the corpus's start.
        return Span(self.start, self.end, places, self.documents, self.documents, 0, 0)


def _units_of(run: Output, commit: Commit, wanted: list[Range]) -> Iterator[StoredRows]:
    rows, keys = _keys(run, commit)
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
            yield StoredRows(low, high, rows[a:b], keys[a:b], int(begins[a:b].sum()))


def units(run: Output, wanted: list[Range], shard: Shard) -> Iterator[StoredRows]:
    """The units of all shards together cover what is wanted, so some may have no rows."""
    for commit in run.ledger.live:
        if here := ranges.within(wanted, commit.start, commit.end):
            for unit in _units_of(run, commit, here):
                first = int(unit.rows[0]) if len(unit.rows) else unit.start
                if shard.has(unit_of(first)[0]):
                    yield unit


def records(run: Output, *columns: str) -> Iterator[dict[str, Any]]:
    """Gives the original records of the run's documents."""
    for commit in run.ledger.live:
        if "documents" in commit.summary["files"]:
            for batch in read_part(run.ledger, commit, "documents", list(columns)).to_batches(256):
                yield from batch.to_pylist()


def _text_columns(table: pa.Table) -> Columns:
    numbers = {name: table[name].to_numpy().astype(np.int64) for name in _NUMBERS}
    return numbers | {name: table[name].combine_chunks() for name in _NULLABLE}


class StoredSequences:
    """A run's documents as its model read them. The parts that were read last are kept."""

    def __init__(self, run: Output) -> None:
        self.run = run
        self._commits = run.ledger.live
        self._starts = [commit.start for commit in self._commits]
        self._tokens = lru_cache(2)(self._read_tokens)
        self._documents = lru_cache(1)(self._read_documents)

    def _overlapping(self, start: int, end: int, table: str) -> Iterator[int]:
        first = max(0, bisect_right(self._starts, start) - 1)
        for index in range(first, bisect_right(self._starts, end - 1)):
            commit = self._commits[index]
            if commit.end > start and table in commit.summary["files"]:
                yield index

    def _read_tokens(self, index: int) -> Result:
        columns = ["row", "pos", *_NUMBERS, *_NULLABLE]
        table = read_part(self.run.ledger, self._commits[index], "tokens", columns)
        return Result(row_numbers(self._commits[index], table), table)

    def _read_documents(self, index: int) -> Result:
        """A document is stored at its first row or, if it has no rows, at the number before."""
        table = read_part(self.run.ledger, self._commits[index], "documents")
        first_rows = table["first_row"].to_numpy()
        before = (table["all_rows"].to_numpy() == 0) & (first_rows % PARTITION_ROWS > 0)
        return Result(first_rows - before, table)

    def _sequence(self, record: dict[str, Any]) -> TokenSequence:
        given = json.loads(record["source"] or "{}")
        if record.get("choice") is not None:
            given["choice"] = Choice(*(record[name] for name in Choice._fields))
        document = Document(record["text"], record["prompt"], record["meta"], **given)
        edges, start = record["intervals"], record["first_row"]
        end, first_pos = start + record["all_rows"], 0
        columns: Callable[[], dict[str, Any]] = dict
        if start < end:
            parts = map(self._tokens, self._overlapping(start, end, "tokens"))
            table = pa.concat_tables(part.within(start, end).values for part in parts)
            first_pos, columns = table["pos"][0].as_py(), cache(partial(_text_columns, table))
        ids = np.array(record["ids"], np.int64)
        intervals = list(zip(edges[::2], edges[1::2], strict=True))
        return TokenSequence(document, ids, intervals, first_pos, columns, record["doc"], start)

    def within(self, start: int, end: int) -> Iterator[TokenSequence]:
        """Gives the sequences that are stored at these row numbers."""
        for index in self._overlapping(start, end, "documents"):
            for batch in self._documents(index).within(start, end).values.to_batches(256):
                yield from map(self._sequence, batch.to_pylist())

    def blocks(self, wanted: list[Range], windowing: Windowing, block_rows: int) -> Iterator[Block]:
        """Gives the blocks with wanted rows, as planned from the run's start."""
        for partition in range(wanted[0][0] // PARTITION_ROWS, -(-wanted[-1][1] // PARTITION_ROWS)):
            origin, end = ranges.of_partition(partition)
            if not (here := ranges.within(wanted, origin, end)):
                continue
            start = self._document_before(here[0][0] - windowing.context - block_rows, origin)
            sequences = self.within(start, end)
            for block, is_last in gather_blocks(sequences, start, origin, windowing, block_rows):
                if is_last:
                    block.end = max(block.end, here[-1][1])
                if ranges.within(here, block.start, block.end):
                    yield block
                if block.end >= here[-1][1]:
                    break

    def _document_before(self, row: int, origin: int) -> int:
        """Gives the first row of a document that begins by this row."""
        commit = self._commits[max(0, bisect_right(self._starts, row) - 1)]
        return max(origin, commit.summary["first_doc_row"] if commit.start < row else 0)
