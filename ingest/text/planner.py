"""A corpus as a stream of blocks: the windows that are batched together."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tailwh.ingest.corpus.documents import Corpus, Document
from tailwh.ingest.score.batches import Window
from tailwh.ingest.text.spans import Ints, Spans, Text
from tailwh.ingest.text.tokenizer import Encoded, Tokenizer
from tailwh.ingest.text.windows import Windowing, unit_of
from tailwh.warehouse.errors import TailwhError

_TOKENIZE_CHARACTERS = 2**18
_TOKENIZE_DOCUMENTS = 2**12


class PlannedDocument:
    def __init__(
        self,
        number: int,
        first_row: int,
        document: Document,
        encoded: Encoded,
        tokenizer: Tokenizer,
        start_token: bool,
    ) -> None:
        self.number, self.first_row, self.document = number, first_row, document
        self._encoded, self._tokenizer = encoded, tokenizer
        # Each model writes its own start token over the placeholder.
        self.sequence: Ints = np.concatenate([np.zeros(int(start_token), np.int64), encoded.ids])
        self._prompt_tokens = 0
        if document.prompt:
            # A token that reaches into the text is scored, even if it starts in the prompt.
            in_text = np.flatnonzero(encoded.offsets()[:, 1] > len(document.prompt))
            self._prompt_tokens = int(in_text[0]) if len(in_text) else len(encoded.ids)
        self.text_start = start_token + self._prompt_tokens  # the index in `sequence` of pos 0
        self.first_pos = 0 if self.text_start else 1
        self.rows = max(0, len(self.sequence) - self.text_start - self.first_pos)

    @property
    def ids(self) -> Ints:
        return self.sequence[self.text_start :]

    @property
    def anchor_row(self) -> int:
        """The part with this row stores the document. One without rows goes with the row before."""
        return self.first_row if self.rows else max(0, self.first_row - 1)

    @cached_property
    def spans(self) -> Spans:
        text, offsets = Text(self.document.text), None
        if self._encoded.encoding is not None:
            offsets = self._encoded.offsets()[self._prompt_tokens :]
            offsets = np.maximum(offsets - len(self.document.prompt or ""), 0)
        del self._encoded  # the library's encoding takes much memory
        return text.spans(self._tokenizer.bounds(text, self.ids, offsets), self.first_pos)


@dataclass
class Block:
    unit: int
    start: int
    end: int
    windows: list[Window] = field(default_factory=list)
    documents: list[PlannedDocument] = field(default_factory=list)


class Planner:
    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, windowing: Windowing, block_rows: int
    ) -> None:
        self.corpus, self.tokenizer, self.windowing = corpus, tokenizer, windowing
        self.block_rows = block_rows
        self.estimated_rows: int | None = None
        self.corpus_rows: int | None = None  # known once the last block is out

    def _batches(self, first_doc: int) -> Iterator[list[Document]]:
        batch: list[Document] = []
        characters = 0
        try:
            for number, document in enumerate(self.corpus):
                if number < first_doc:
                    continue
                batch.append(document)
                characters += len(document.text) + len(document.prompt or "")
                if characters >= _TOKENIZE_CHARACTERS or len(batch) >= _TOKENIZE_DOCUMENTS:
                    yield batch
                    batch, characters = [], 0
        except TailwhError:
            yield batch  # a token limit may end the run before the broken record
            raise
        yield batch

    def _documents(self, number: int, row: int) -> Iterator[PlannedDocument]:
        for batch in self._batches(number):
            encodings = self.tokenizer.encode(
                [(d.prompt or "") + d.text for d in batch], offsets=any(d.prompt for d in batch)
            )
            planned = []
            for document, encoding in zip(batch, encodings, strict=True):
                planned.append(
                    PlannedDocument(
                        number, row, document, encoding, self.tokenizer, self.windowing.start_token
                    )
                )
                number, row = number + 1, row + planned[-1].rows
            if fraction := self.corpus.fraction_read():
                self.estimated_rows = round(row / fraction)
            yield from planned

    def blocks(self, first_doc: int = 0, first_row: int = 0) -> Iterator[Block]:
        """From a document whose first row is known. Only the first block may then be cut short."""
        block, key, row = Block(0, first_row, first_row), None, first_row
        for document in self._documents(first_doc, first_row):
            sequence = document.sequence
            if not document.rows:
                block.documents.append(document)
            for start, first, end in self.windowing.plan(len(sequence), document.text_start):
                unit, unit_rows = unit_of(row)
                previous, key = key, (unit, row // min(unit_rows, self.block_rows))
                if previous not in (None, key):
                    yield block
                    block = Block(unit, row, row)
                if not block.documents or block.documents[-1] is not document:
                    block.documents.append(document)
                starts = self.windowing.start_every_window or (
                    self.windowing.start_token and start == 0
                )
                pos = first - document.text_start
                block.windows.append(
                    Window(sequence[start:end], end - first, starts, document.number, pos, row)
                )
                row += end - first
                block.unit, block.end = unit, row
        if not row:
            raise TailwhError(f"The corpus {self.corpus.source.label} has no tokens to score.")
        self.estimated_rows = self.corpus_rows = row
        yield block
