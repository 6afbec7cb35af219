"""A corpus as a stream of blocks: the windows that are batched together."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from tailwh.ingest.shards import unit_of
from tailwh.ingest.text.sequences import Sequencer
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Block, Document, Documents, Ints, TokenSequence, Window
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.ranges import PARTITION_ROWS

_TOKENIZE_CHARACTERS = 2**18
_TOKENIZE_DOCUMENTS = 2**12
_NO_TARGET = np.zeros(1, np.int64)


def _size(document: Document) -> int:
    """Estimates how many characters a document has."""
    size = len(document.text) + len(document.prompt or "")
    for ids in (document.ids, document.prompt_ids):
        size += 0 if ids is None else 4 * len(ids)
    for message in document.messages or ():
        size += len(message.get("content") or "") + 20
    return size


def no_tokens(corpus: Documents) -> TailwhError:
    return TailwhError(f"The corpus {corpus.label} has no tokens to score.")


def windows_of(sequence: TokenSequence, windowing: Windowing) -> Iterator[Window]:
    """The last window also predicts what follows the document, which the word correction needs."""
    ids, done = sequence.ids, 0
    if len(ids) <= windowing.context and len(sequence.intervals) == 1:  # as below, but sooner
        ((first, last),) = sequence.intervals
        if 0 < first < last:
            tokens, scored = (
                np.concatenate([ids[:last], _NO_TARGET]),
                np.arange(first - 1, last - 1),
            )
            place = sequence.doc, sequence.first_pos, sequence.first_row
            yield Window(tokens, scored, True, *place, True)
            return

    def window(start: int, tokens: Ints, targets: Ints, *, closes: bool) -> Window:
        prefixed = start == 0 or windowing.prefix_every_window
        place = sequence.doc, sequence.first_pos + done, sequence.first_row + done
        return Window(tokens, targets - (start + 1), prefixed, *place, closes)

    last = sequence.intervals[-1][1] if sequence.rows else 0
    for start, end, targets in windowing.plan(len(ids), sequence.intervals):
        closes = end >= last and last - start <= windowing.context
        tokens = np.concatenate([ids[start:last], _NO_TARGET]) if closes else ids[start:end]
        yield window(start, tokens, targets, closes=closes)
        done += len(targets)
        if end >= last and not closes:
            start = last - windowing.closing_length
            tokens = np.concatenate([ids[start:last], _NO_TARGET])
            yield window(start, tokens, targets[:0], closes=True)


def gather_blocks(
    sequences: Iterator[TokenSequence],
    first_row: int,
    origin: int,
    windowing: Windowing,
    block_rows: int,
) -> Iterator[tuple[Block, bool]]:
    """Gives each block, and whether it is the last.

    `origin` is the first number of their partition.
    """
    block, key = Block(unit_of(first_row)[0], first_row, first_row, origin=origin), None
    for sequence in sequences:
        if not sequence.rows:
            block.sequences.append(sequence)
        for window in windows_of(sequence, windowing):
            if not len(window.scored):  # it only closes, so it stays with the window before
                block.windows.append(window)
                continue
            unit, unit_rows = unit_of(window.row)
            previous, key = key, (unit, window.row // min(unit_rows, block_rows))
            if previous not in (None, key):
                block.end = window.row  # so that it takes in any hole in the numbers
                yield block, False
                block = Block(unit, window.row, window.row, origin=origin)
            if not block.sequences or block.sequences[-1] is not sequence:
                block.sequences.append(sequence)
            block.windows.append(window)
            block.unit, block.end = unit, window.row + len(window.scored)
    yield block, True


class Planner:
    """Tokenises documents, numbers their rows, and gathers their windows into blocks."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        windowing: Windowing,
        block_rows: int,
        notify: Notify = lambda _: None,
    ) -> None:
        self.windowing, self._block_rows = windowing, block_rows
        self._sequencer = Sequencer(tokenizer, windowing, notify)
        self.estimated_rows: int | None = None
        self.corpus_rows: int | None = None  # known once the last block is out

    def _batches(self, documents: Iterable[Document]) -> Iterator[list[Document]]:
        batch: list[Document] = []
        characters = 0
        try:
            for document in documents:
                batch.append(document)
                characters += _size(document)
                if characters >= _TOKENIZE_CHARACTERS or len(batch) >= _TOKENIZE_DOCUMENTS:
                    yield batch
                    batch, characters = [], 0
        except TailwhError:
            yield batch  # a token limit may end the run before the broken record
            raise
        yield batch

    def numbered(
        self, corpus: Documents, skipped: int, doc: int, row: int
    ) -> Iterator[TokenSequence]:
        """`doc` and `row` are the numbers of the first document that is not skipped."""
        for batch in self._batches(islice(corpus, skipped, None)):
            sequences, refusal = self._sequencer.up_to_refusal(batch)
            for sequence in sequences:
                sequence.doc, sequence.first_row = doc, row
                doc, row = doc + 1, row + sequence.rows
            if fraction := corpus.fraction_read():
                self.estimated_rows = round(row / fraction)
            yield from sequences
            if refusal:
                raise refusal

    def count(self, corpus: Documents, most: int) -> tuple[int, TailwhError | None]:
        """Counts the corpus's rows, until there are `most` or a record is refused."""
        rows = 0
        try:
            for sequence in self.numbered(corpus, 0, 0, 0):
                if (rows := rows + sequence.rows) >= most:
                    break
        except TailwhError as refusal:
            return rows, refusal
        return rows, None

    def blocks(self, corpus: Documents, doc: int = 0, row: int = 0) -> Iterator[Block]:
        """Plans from a document whose first row is known.

        Only the first block may then be cut short.
        """
        sequences = self.numbered(corpus, doc, doc, row)
        for block, is_last in gather_blocks(sequences, row, 0, self.windowing, self._block_rows):
            if is_last:
                if not block.end:
                    raise no_tokens(corpus)
                self.estimated_rows = self.corpus_rows = block.end
            yield block

    def partition_blocks(
        self, partition: Documents, skipped: int, doc: int, row: int
    ) -> Iterator[Block]:
        """The last block takes in the numbers that are left over, so that the run has no gap."""
        origin = row - row % PARTITION_ROWS
        sequences = self.numbered(partition, skipped, doc, row)
        for block, is_last in gather_blocks(
            sequences, row, origin, self.windowing, self._block_rows
        ):
            if block.end >= origin + PARTITION_ROWS:
                raise TailwhError(
                    f"A file of {partition.label} has over {PARTITION_ROWS:,} tokens. Split it."
                )
            if is_last:
                block.end = origin + PARTITION_ROWS
            yield block
