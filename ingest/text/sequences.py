"""Documents as token ids, with the intervals that get rows."""

from collections.abc import Callable
from functools import cache, partial
from itertools import groupby

import numpy as np

from tailwh.ingest.text import rows, word_rows
from tailwh.ingest.text.checks import TextChecks
from tailwh.ingest.text.encoding import DocumentEncoder, Encoded
from tailwh.ingest.text.spans import Mask
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Columns, Document, Ints, TokenSequence
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.ranges import Range


def _kind(document: Document) -> str:
    if document.messages is not None:
        return "messages"
    if document.ids is not None:
        return "ids"
    return "text" if document.words is None else "words"


def _part(columns: Callable[[], Columns], start: int, end: int) -> Columns:
    return {name: values[start:end] for name, values in columns().items()}


class Sequencer:
    """Turns documents into token sequences."""

    def __init__(self, tokenizer: Tokenizer, windowing: Windowing, notify: Notify) -> None:
        self._prefix = np.array(windowing.prefix, np.int64)
        self._controls = [i for i in tokenizer.controls.values() if i != tokenizer.unknown_id]
        self._encoder = DocumentEncoder(tokenizer, windowing, TextChecks(tokenizer, notify))

    def _columns(self, encoded: Encoded, kind: str, skipped: Mask) -> Columns:
        placed, stretches = encoded.placed(), encoded.stretches
        if kind == "words":
            ends = word_rows.given_ends(encoded.documents, stretches)
        else:
            ends = rows.word_ends(placed, stretches, np.isin(encoded.ids, self._controls))
        columns = rows.row_columns(placed, stretches, ends, skipped)
        if encoded.turns is not None:
            columns["turn"] = np.repeat(encoded.turns, stretches.last - stretches.first)
        return columns

    def _of_one_kind(self, kind: str, documents: list[Document]) -> list[TokenSequence]:
        encoders = {"messages": self._encoder.of_conversations, "ids": self._encoder.of_ids}
        encoded = encoders.get(kind, self._encoder.of_texts)(documents)
        prefix = self._prefix[:0] if kind == "messages" else self._prefix  # a template has its own
        stretches, edges = encoded.stretches, encoded.edges.tolist()
        shift = len(prefix) - encoded.edges[stretches.document]
        skipped = stretches.first + shift == 0  # nothing predicts a sequence's first token
        columns = cache(partial(self._columns, encoded, kind, skipped))
        documents = encoded.documents
        if kind == "words":
            documents = word_rows.attach(documents, stretches, columns())

        intervals: list[list[Range]] = [[] for _ in documents]
        first_pos = [0] * len(documents)
        found = [stretches.document, stretches.first + shift, stretches.last + shift]
        for index, first, last in np.stack(found, axis=1).tolist():
            if first == 0:
                first = first_pos[index] = 1
            if first < last:
                intervals[index].append((first, last))

        sequences, done = [], 0
        for index, document in enumerate(documents):
            ids = np.concatenate([prefix, encoded.ids[edges[index] : edges[index + 1]]])
            start = done + first_pos[index]
            done = start + sum(last - first for first, last in intervals[index])
            own = partial(_part, columns, start, done)
            sequences.append(TokenSequence(document, ids, intervals[index], first_pos[index], own))
        return sequences

    def sequences(self, documents: list[Document]) -> list[TokenSequence]:
        groups = groupby(documents, _kind)
        return [s for kind, group in groups for s in self._of_one_kind(kind, list(group))]

    def prompt(self, conversation: Document) -> Ints:
        return self._encoder.prompt(conversation)

    def up_to_refusal(
        self, documents: list[Document]
    ) -> tuple[list[TokenSequence], TailwhError | None]:
        """Gives the documents before a refused one, since a token limit may end the run there."""
        try:
            return self.sequences(documents), None
        except TailwhError as refusal:
            if len(documents) == 1:
                return [], refusal
        half = len(documents) // 2
        first, refused = self.up_to_refusal(documents[:half])
        second, refused = ([], refused) if refused else self.up_to_refusal(documents[half:])
        return first + second, refused


def to_sequences(
    documents: list[Document], tokenizer: Tokenizer, windowing: Windowing, notify: Notify
) -> list[TokenSequence]:
    return Sequencer(tokenizer, windowing, notify).sequences(documents)
