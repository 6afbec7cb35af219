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

from tailwh.ingest.jobs.generate.runs import rows_per_sample
from tailwh.ingest.jobs.stored import StoredSequences
from tailwh.ingest.readers import Reader
from tailwh.ingest.text.sequences import Sequencer
from tailwh.ingest.types import Columns, Document, TokenSequence
from tailwh.warehouse.storage.outputs import Output

_BROKEN = "\N{REPLACEMENT CHARACTER}"


def reads_same_ids(model: Reader, judge: Reader) -> bool:
    ours, theirs = model.tokenizer, judge.tokenizer
    return ours.id == theirs.id and ours.controls.items() <= theirs.controls.items()


def fit_to_model(judge: Reader, model: Reader) -> Reader:
    """A judge that gets the very ids gets no start token where the model got none."""
    if model.windowing.prefix or not reads_same_ids(model, judge):
        return judge
    return judge._replace(windowing=replace(judge.windowing, prefix=(), prefix_every_window=False))


def _from_row(sequence: TokenSequence, row: int, document: Document) -> TokenSequence:
    def columns() -> Columns:
        return {name: values[row:] for name, values in sequence.text_columns().items()}

    intervals = [(start + row, end) for start, end in sequence.intervals if start + row < end]
    return TokenSequence(document, sequence.ids, intervals, sequence.first_pos + row, columns)


def _starts(sequence: TokenSequence) -> Any:
    return np.asarray(sequence.text_columns()["byte_start"] if sequence.rows else [], np.int64)


class JudgedSamples:
    """A run's samples as token sequences for one judge."""

    def __init__(self, run: Output, model: Reader, judge: Reader, end_ids: Collection[int]) -> None:
        self._stored, self._room = StoredSequences(run.reloaded()), rows_per_sample(run)
        self._prefixes = model.windowing.prefix, judge.windowing.prefix
        self._same_ids, self._end_ids = reads_same_ids(model, judge), end_ids
        self._sequencer = Sequencer(judge.tokenizer, judge.windowing, lambda _: None)

    def read(self, first: int, end: int) -> list[TokenSequence]:
        drawn = self._stored.within(first * self._room, end * self._room)
        return list(map(self._with_own_prefix if self._same_ids else self._retokenised, drawn))

    def _with_own_prefix(self, drawn: TokenSequence) -> TokenSequence:
        old, new = self._prefixes
        ids = np.r_[np.array(new, np.int64), drawn.ids[len(old) :]]
        shift = len(new) - len(old)
        intervals = [(start + shift, end + shift) for start, end in drawn.intervals]
        sequence = replace(drawn, ids=ids, intervals=intervals)
        is_unpredicted = intervals and intervals[0][0] == 0  # nothing comes before it
        return _from_row(sequence, 1, drawn.document) if is_unpredicted else sequence

    def _judged_text(self, drawn: TokenSequence) -> str:
        data = drawn.document.text.encode()
        edges = [*_starts(drawn), len(data)]
        if drawn.rows and drawn.ids[-1] in self._end_ids:
            edges.pop()
        texts = (data[:edge].decode(errors="replace") for edge in reversed(edges))
        return next((text for text in texts if not text.endswith(_BROKEN)), "")

    def _retokenised(self, drawn: TokenSequence) -> TokenSequence:
        text, prompt, meta = drawn.document[:3]
        asked = [
            Document(self._judged_text(drawn), prompt or "", "{}"),
            Document(prompt or "", None, "{}"),
        ]
        joint, alone = self._sequencer.sequences(asked)
        starts, data = _starts(joint), joint.document.text.encode() + b" "
        begins_character = np.frombuffer(data, np.uint8)[starts] >> 6 != 2
        shared = np.isin(starts, _starts(drawn)) & begins_character
        if not np.array_equal(joint.ids[: len(alone.ids)], alone.ids):
            shared &= starts > 0
        first = int(shared.argmax()) if shared.any() else joint.rows
        return _from_row(joint, first, Document(text, prompt, meta))
