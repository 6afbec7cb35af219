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

from tailwh.ingest.jobs.generate.prompts import Prompt
from tailwh.ingest.jobs.generate.runs import rows_per_sample
from tailwh.ingest.jobs.stored import StoredSequences
from tailwh.ingest.readers import Reader
from tailwh.ingest.text.checks import TextChecks
from tailwh.ingest.text.sequences import Sequencer
from tailwh.ingest.types import Columns, Document, TokenSequence
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.outputs import Output

_MARGIN = 1.25  # a sample may take more of a judge's tokens than as much real text does
_BROKEN = "\N{REPLACEMENT CHARACTER}"


def reads_same_ids(model: Reader, judge: Reader) -> bool:
    ours, theirs = model.tokenizer, judge.tokenizer
    return ours.id == theirs.id and ours.controls.items() <= theirs.controls.items()


def _needed(judge: Reader, model: Reader, prompts: list[Prompt], new_tokens: int) -> int:
    """Counts the judge's tokens in the longest prompt and a sample.

    For another tokenizer this is an estimate.
    """
    skipped, prefix = len(model.windowing.prefix), len(judge.windowing.prefix)
    if reads_same_ids(model, judge):
        return prefix + max(len(prompt.ids) for prompt in prompts) - skipped + new_tokens
    given = [ids for p in prompts for ids in (p.ids[skipped:], p.real)]
    texts = [model.tokenizer.spell(ids)[0].tobytes().decode(errors="replace") for ids in given]
    sizes = np.diff(judge.tokenizer.plain.ids(texts)[1])
    ratio = (sizes.sum() + 1) / (sum(map(len, given)) + 1)
    return prefix + int(sizes[::2].max() + _MARGIN * ratio * new_tokens)


def _too_short(judge: Reader, what: str) -> TailwhError:
    return TailwhError(
        f"The judge {judge.model.label} reads at most {judge.windowing.context:,} tokens, and "
        f"{what}.\nLower --new-tokens, shorten the prompts, or take a judge with a longer context."
    )


def fit_to_prompts(judge: Reader, model: Reader, prompts: list[Prompt], new_tokens: int) -> Reader:
    """A judge reads each sample whole, with its prompt."""
    windowing, same_ids = judge.windowing, reads_same_ids(model, judge)
    if same_ids and not model.windowing.prefix:
        windowing = replace(windowing, prefix=(), prefix_every_window=False)
    needed = _needed(judge._replace(windowing=windowing), model, prompts, new_tokens)
    ample = 1 << (needed * (1 if same_ids else 2) - 1).bit_length()
    if (context := min(ample, judge.model.context_limit or ample)) > windowing.context:
        stride = windowing.stride + context - windowing.context
        windowing = replace(windowing, context=context, stride=stride)
    judge = judge._replace(windowing=windowing)
    if needed - 1 > windowing.context:  # the last token is only a target
        about = "" if same_ids else "about "
        raise _too_short(judge, f"a prompt with its sample may have {about}{needed:,}")
    return judge


def _without(sequence: TokenSequence, unknown: Any) -> TokenSequence:
    """Leaves out ids from the padding of a head. They are no text, so the bytes stay the same."""
    ((start, _),) = sequence.intervals
    ids, kept = sequence.ids[~unknown], np.flatnonzero(~unknown[start:])

    def columns() -> Columns:
        return {name: values.take(kept) for name, values in sequence.text_columns().items()}

    intervals = [(start, len(ids))] if len(kept) else []
    return TokenSequence(Document(*sequence.document[:3]), ids, intervals, 0, columns)


def _from_row(sequence: TokenSequence, row: int, document: Document) -> TokenSequence:
    def columns() -> Columns:
        return {name: values[row:] for name, values in sequence.text_columns().items()}

    intervals = [(start + row, end) for start, end in sequence.intervals if start + row < end]
    return TokenSequence(document, sequence.ids, intervals, sequence.first_pos + row, columns)


def _starts(sequence: TokenSequence) -> Any:
    return np.asarray(sequence.text_columns()["byte_start"] if sequence.rows else [], np.int64)


class JudgedSamples:
    """A run's samples as token sequences for one judge."""

    def __init__(
        self, run: Output, model: Reader, judge: Reader, end_ids: Collection[int], notify: Notify
    ) -> None:
        self._stored, self._room = StoredSequences(run.reloaded()), rows_per_sample(run)
        self._judge, self._prefixes = judge, (model.windowing.prefix, judge.windowing.prefix)
        self._same_ids, self._end_ids = reads_same_ids(model, judge), end_ids
        self._tokens = model.tokenizer.size
        self._checks = TextChecks(judge.tokenizer, notify)
        self._sequencer = Sequencer(judge.tokenizer, judge.windowing, lambda _: None)

    def read(self, first: int, end: int) -> list[TokenSequence]:
        drawn = list(self._stored.within(first * self._room, end * self._room))
        sequences = list(map(self._with_own_prefix if self._same_ids else self._retokenised, drawn))
        for sample, sequence in zip(drawn, sequences, strict=True):
            if len(sequence.ids) - 1 > self._judge.windowing.context:
                where = f"sample {sample.doc} of {self._stored.run.run}, which is stored,"
                raise _too_short(self._judge, f"{where} has {len(sequence.ids):,}")
        return sequences

    def _with_own_prefix(self, drawn: TokenSequence) -> TokenSequence:
        old, new = self._prefixes
        ids = np.r_[np.array(new, np.int64), drawn.ids[len(old) :]]
        shift = len(new) - len(old)
        intervals = [(start + shift, end + shift) for start, end in drawn.intervals]
        sequence = replace(drawn, ids=ids, intervals=intervals)
        if (unknown := ids >= self._judge.model.vocab_size).any():
            if (token := ids[unknown].min()) < self._tokens:
                raise TailwhError(
                    f"Sample {drawn.doc} of {self._stored.run.run} has token {token}, and the "
                    f"judge {self._judge.model.label} has only {self._judge.model.vocab_size:,}. "
                    "Take a judge with a logit for every token."
                )
            return _without(sequence, unknown)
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
        where = f"Sample {drawn.doc} of {self._stored.run.run}"
        self._checks.as_read(Document(f"{prompt or ''}{asked[0].text}", None, "{}", where))
        starts, data = _starts(joint), joint.document.text.encode() + b" "
        begins_character = np.frombuffer(data, np.uint8)[starts] >> 6 != 2
        shared = np.isin(starts, _starts(drawn)) & begins_character
        if not np.array_equal(joint.ids[: len(alone.ids)], alone.ids):
            shared &= starts > 0
        first = int(shared.argmax()) if shared.any() else joint.rows
        return _from_row(joint, first, Document(text, prompt, meta))
