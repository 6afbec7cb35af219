"""A corpus as a stream of blocks: the windows that are batched together."""

from collections.abc import Iterator
from itertools import islice

from tailwh.ingest.stages import Block, Document, Documents, TokenSequence, Window
from tailwh.ingest.text.sequences import to_sequences
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing, unit_of
from tailwh.warehouse.errors import TailwhError

_TOKENIZE_CHARACTERS = 2**18
_TOKENIZE_DOCUMENTS = 2**12


class Planner:
    def __init__(
        self, corpus: Documents, tokenizer: Tokenizer, windowing: Windowing, block_rows: int
    ) -> None:
        self.corpus, self.tokenizer, self.windowing = corpus, tokenizer, windowing
        self.block_rows = block_rows
        self.estimated_rows: int | None = None
        self.corpus_rows: int | None = None  # known once the last block is out

    def _batches(self, first_doc: int) -> Iterator[list[Document]]:
        batch: list[Document] = []
        characters = 0
        try:
            for document in islice(self.corpus, first_doc, None):
                batch.append(document)
                characters += len(document.text) + len(document.prompt or "")
                if characters >= _TOKENIZE_CHARACTERS or len(batch) >= _TOKENIZE_DOCUMENTS:
                    yield batch
                    batch, characters = [], 0
        except TailwhError:
            yield batch  # a token limit may end the run before the broken record
            raise
        yield batch

    def sequences(self, doc: int = 0, row: int = 0) -> Iterator[TokenSequence]:
        for batch in self._batches(doc):
            sequences = to_sequences(batch, self.tokenizer, len(self.windowing.prefix))
            for sequence in sequences:
                sequence.doc, sequence.first_row = doc, row
                doc, row = doc + 1, row + sequence.rows
            if fraction := self.corpus.fraction_read():
                self.estimated_rows = round(row / fraction)
            yield from sequences

    def _windows(self, sequence: TokenSequence) -> Iterator[Window]:
        done = 0
        for start, end, targets in self.windowing.plan(len(sequence.ids), sequence.intervals):
            yield Window(
                tokens=sequence.ids[start:end],
                scored=targets - start - 1,
                prefixed=start == 0 or self.windowing.prefix_every_window,
                doc=sequence.doc,
                pos=sequence.first_pos + done,
                row=sequence.first_row + done,
            )
            done += len(targets)

    def blocks(self, first_doc: int = 0, first_row: int = 0) -> Iterator[Block]:
        """From a document whose first row is known. Only the first block may then be cut short."""
        block, key = Block(0, first_row, first_row), None
        for sequence in self.sequences(first_doc, first_row):
            if not sequence.rows:
                block.sequences.append(sequence)
            for window in self._windows(sequence):
                unit, unit_rows = unit_of(window.row)
                previous, key = key, (unit, window.row // min(unit_rows, self.block_rows))
                if previous not in (None, key):
                    yield block
                    block = Block(unit, window.row, window.row)
                if not block.sequences or block.sequences[-1] is not sequence:
                    block.sequences.append(sequence)
                block.windows.append(window)
                block.unit, block.end = unit, window.row + len(window.scored)
        if not block.end:
            raise TailwhError(f"The corpus {self.corpus.label} has no tokens to score.")
        self.estimated_rows = self.corpus_rows = block.end
        yield block
