"""Outputs whose documents each own a fixed range of row numbers, whatever their length.

So a sample's rows have their numbers before any other sample is drawn, and shards need not meet.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

from tailwh.ingest.members import Member
from tailwh.ingest.stages import Block, Measure, Scores, TokenSequence
from tailwh.ingest.text.planner import windows_of
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.ranges import Range

_SMALLEST_UNIT_BITS, _LARGEST_UNIT_BITS, _UNITS_PER_DOUBLING_BITS = 5, 10, 4


def _units(documents: int) -> Iterator[Range]:
    """They depend on nothing else, so that any shards agree on them. They grow to fill a GPU."""
    start = 0
    while start < documents:
        bits = start.bit_length() - 1 - _UNITS_PER_DOUBLING_BITS
        end = start + (1 << min(max(bits, _SMALLEST_UNIT_BITS), _LARGEST_UNIT_BITS))
        yield start, min(end, documents)
        start = end


def share(documents: int, shard: tuple[int, int]) -> list[Range]:
    return ranges.merge(list(_units(documents))[shard[0] :: shard[1]])


def batches(documents: list[Range], size: int) -> Iterator[Range]:
    """They never depend on what is stored, so a resumed run repeats itself."""
    for start, end in documents:
        yield from ((first, min(first + size, end)) for first in range(start, end, size))


def block_of(sequences: list[TokenSequence], first: int, capacity: int, member: Member) -> Block:
    """Numbers these sequences as the documents from `first` on."""
    block = Block(0, first * capacity, (first + len(sequences)) * capacity, sequences=sequences)
    for doc, sequence in enumerate(sequences, first):
        # A document without rows is stored with the row number before its own.
        sequence.doc, sequence.first_row = doc, doc * capacity + (not sequence.rows)
        block.windows += windows_of(sequence, member.windowing)
    return block


class Slots:
    """Ranges here count documents."""

    def __init__(self, output: Output, capacity: int, documents: int) -> None:
        self.output, self.capacity = output.reloaded(), capacity
        ledger = self.output.ledger
        if not (ledger.complete and self.has(0, documents)):
            ledger.set_corpus_rows(ledger.raised_limit(documents * capacity) or 0)
        self._part = lru_cache(1)(self._read_part)

    def missing(self, first: int, end: int) -> list[Range]:
        gaps = ranges.gaps(self.output.ledger.covered, first * self.capacity, end * self.capacity)
        return [(low // self.capacity, -(-high // self.capacity)) for low, high in gaps]

    def has(self, first: int, end: int) -> bool:
        return not self.missing(first, end)

    def _read_part(self, index: int) -> list[dict[str, Any]]:
        columns = ["doc", "text", "prompt", "meta", "ids", "intervals"]
        ledger = self.output.ledger
        return list(read_part(ledger, ledger.live[index], "documents", columns).to_pylist())

    def stored(self, first: int, end: int) -> list[dict[str, Any]]:
        """The documents that were there when this was made."""
        low, high = first * self.capacity, end * self.capacity
        return [
            record
            for index, commit in enumerate(self.output.ledger.live)
            if commit.start < high and low < commit.end
            for record in self._part(index)
            if first <= record["doc"] < end
        ]

    def open(self, measure: Measure, member: Member, stack: ExitStack) -> None:
        """What was written is committed when the stack closes, also after an error or Ctrl-C."""
        model, tokenizer, _ = member
        self._writer = Writer(self.output, measure, model.label, model.dtype, tokenizer.texts)
        stack.callback(self._writer.committer.close)

    def write(self, block: Block, documents: Range, scores: Scores) -> None:
        start, end = (doc * self.capacity for doc in documents)
        self._writer.add(block, start, end, scores, {})

    def commit(self) -> None:
        self._writer.committer.commit()
