"""A stored text as a judge reads it.

A judge with the sampler's tokenizer gets the very ids. Any other gets the text, and has rows for a
stretch that begins and ends where both have the edge of a token, so that their sums cover the same
bytes. That leaves out the token that ends a sample, a last character that was cut short, and a
beginning that the judge's tokenizer joins to the prompt.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from tailwh.ingest.generation.slots import Slots
from tailwh.ingest.members import Member
from tailwh.ingest.stages import Columns, Document, TokenSequence
from tailwh.ingest.text.sequences import Sequencer

TOKENS_PER_TOKEN = 1024  # a judge's for one of the sampler's, with room to spare
_BROKEN = "\N{REPLACEMENT CHARACTER}"


def _from_row(sequence: TokenSequence, row: int, document: Document) -> TokenSequence:
    def columns() -> Columns:
        return {name: values[row:] for name, values in sequence.text_columns().items()}

    intervals = [(start + row, end) for start, end in sequence.intervals if start + row < end]
    return TokenSequence(document, sequence.ids, intervals, sequence.first_pos + row, columns)


def _starts(sequence: TokenSequence) -> Any:
    return np.asarray(sequence.text_columns()["byte_start"] if sequence.rows else [], np.int64)


def _shares_tokens(model: Member, judge: Member) -> bool:
    ours, theirs = model.tokenizer, judge.tokenizer
    return ours.id == theirs.id and ours.controls.items() <= theirs.controls.items()


def seated(judge: Member, model: Member) -> Member:
    """A judge that gets the very ids gets no start token where the model got none."""
    if model.windowing.prefix or not _shares_tokens(model, judge):
        return judge
    return judge._replace(windowing=replace(judge.windowing, prefix=(), prefix_every_window=False))


class Reader:
    def __init__(self, model: Member, judge: Member, end_ids: Collection[int]) -> None:
        self._end_ids, self._model = end_ids, model
        self._same_ids = _shares_tokens(model, judge)
        unprefixed = replace(model.windowing, prefix=())
        self._as_drawn = Sequencer(model.tokenizer, unprefixed, lambda _: None)
        self._as_judged = Sequencer(judge.tokenizer, judge.windowing, lambda _: None)

    def _given(self, record: dict[str, Any], prefix: tuple[int, ...]) -> Document:
        ids = np.array(record["ids"], np.int64)
        cut = record["intervals"][0] if record["intervals"] else len(ids)
        skipped = len(prefix) if tuple(ids[: len(prefix)]) == prefix else 0
        return Document("", None, record["meta"], ids=ids[cut:], prompt_ids=ids[skipped:cut])

    def _judged_text(self, drawn: TokenSequence) -> str:
        data = drawn.document.text.encode()
        edges = [*_starts(drawn), len(data)]
        if drawn.rows and drawn.ids[-1] in self._end_ids:
            edges.pop()
        texts = (data[:edge].decode(errors="replace") for edge in reversed(edges))
        return next((text for text in texts if not text.endswith(_BROKEN)), "")

    def read(self, run: Slots, first: int, end: int) -> list[TokenSequence]:
        records, prefix = run.stored(first, end), self._model.windowing.prefix
        if self._same_ids:
            return self._as_judged.sequences([self._given(record, prefix) for record in records])
        drawn = self._as_drawn.sequences([self._given(record, ()) for record in records])
        return list(map(self._retokenised, records, drawn))

    def _retokenised(self, record: dict[str, Any], drawn: TokenSequence) -> TokenSequence:
        prompt = record["prompt"] or ""
        asked = [Document(self._judged_text(drawn), prompt, "{}"), Document(prompt, None, "{}")]
        joint, alone = self._as_judged.sequences(asked)
        starts, data = _starts(joint), joint.document.text.encode() + b" "
        shared = np.isin(starts, _starts(drawn)) & (np.frombuffer(data, np.uint8)[starts] >> 6 != 2)
        if not np.array_equal(joint.ids[: len(alone.ids)], alone.ids):
            shared &= starts > 0
        first = int(shared.argmax()) if shared.any() else joint.rows
        return _from_row(joint, first, Document(record["text"], record["prompt"], record["meta"]))
