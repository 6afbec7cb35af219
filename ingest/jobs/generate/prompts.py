"""A corpus cut into prompts and real continuations, and continuations as token sequences."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from tailwh.ingest.readers import Reader
from tailwh.ingest.sampling.endings import Endings
from tailwh.ingest.text.sequences import Sequencer
from tailwh.ingest.types import Columns, Document, Documents, Ints, TokenSequence
from tailwh.warehouse.errors import Notices, Notify, TailwhError

PROMPT_TOKENS = 32
_DOCUMENTS_AT_A_TIME = 64


class Prompt(NamedTuple):
    """The beginning of a document, and how it really went on."""

    ids: Ints  # all that the model reads before a sample, start token included
    before_real: Ints  # as in an ingest, where the real text may change the prompt's last tokens
    real: Ints
    meta: str
    turn: int | None = None  # in a conversation, the index of the message that is generated


def _splits_a_character(sequence: TokenSequence, starts: Ints, row: int) -> bool:
    following = sequence.document.text.encode()[starts[row] :][:1]
    return following != b"" and following[0] & 0xC0 == 0x80


def _asked_messages(document: Document) -> int:
    """Counts all messages but a last reply.

    One that is part of the prompt's own field is no reply.
    """
    messages = document.messages or []
    is_answered = messages and messages[-1]["role"] == "assistant"
    return max(len(messages) - bool(is_answered), document.prompt_messages or 0)


class Prompts:
    """Cuts documents into prompts, and joins prompts with their continuations."""

    def __init__(
        self, reader: Reader, tokens: int | None, new_tokens: int, endings: Endings, notify: Notify
    ) -> None:
        self._reader, self._asked, self._new_tokens = reader, tokens, new_tokens
        self._endings, self._notices = endings, Notices(notify)
        _, tokenizer, windowing = reader
        self._sequencer = Sequencer(tokenizer, windowing, notify)
        self._silent = Sequencer(tokenizer, windowing, lambda _: None)

    def _beginning(self, sequence: TokenSequence) -> int:
        """Says how many ids make the prompt of a plain text. It ends with a whole character."""
        tokens = PROMPT_TOKENS if self._asked is None else self._asked
        cut = len(self._reader.windowing.prefix) + tokens
        if cut >= len(sequence.ids):
            return len(sequence.ids)
        if self._asked is None:
            self._notices(f"Prompts are cut after {tokens} tokens. --prompt-tokens changes that.")
        if sequence.rows:
            first, starts = sequence.intervals[0][0], sequence.text_columns()["byte_start"]
            while cut > first and _splits_a_character(sequence, np.asarray(starts), cut - first):
                cut -= 1
        return cut

    def _prompt(self, ids: Ints, sequence: TokenSequence | None, start: int, end: int) -> Prompt:
        """The sequence has the real continuation from `start` to `end`."""
        if sequence is None or start == end:
            return Prompt(ids, ids, ids[:0], "{}")
        real = self._endings.up_to_stop(sequence.ids[start:end][: self._new_tokens])
        return Prompt(ids, sequence.ids[:start].copy(), real.copy(), "{}")

    def _of_conversation(self, document: Document) -> Prompt:
        messages, asked = document.messages or [], _asked_messages(document)
        ids = self._sequencer.prompt(document._replace(messages=messages[:asked]))
        if asked == len(messages):
            return self._prompt(ids, None, 0, 0)._replace(turn=asked)
        (whole,) = self._sequencer.sequences([document._replace(prompt_messages=asked)])
        start, end = whole.intervals[-1] if whole.rows else (0, 0)
        return self._prompt(ids, whole, start, end)._replace(turn=asked)

    def _of_own_field(self, document: Document, joint: TokenSequence) -> Prompt:
        """The model gets the whole prompt, even if a token of the real text reaches into it."""
        (alone,) = self._silent.sequences([Document(document.prompt or "", None, "{}")])
        return self._prompt(alone.ids, joint, *(joint.intervals[0] if joint.rows else (0, 0)))

    def _of_text(self, document: Document, sequence: TokenSequence) -> Prompt:
        if document.prompt_ids is not None:
            cut = len(self._reader.windowing.prefix) + len(document.prompt_ids)
        elif document.prompt is not None:
            return self._of_own_field(document, sequence)
        else:
            cut = self._beginning(sequence)
        return self._prompt(sequence.ids[:cut].copy(), sequence, cut, len(sequence.ids))

    def _check(self, document: Document, prompt: Prompt, where: str) -> None:
        model, tokenizer, windowing = self._reader
        is_given = (document.messages, document.prompt, document.prompt_ids)
        if self._asked is not None and any(given is not None for given in is_given):
            self._notices(
                "--prompt-tokens does not cut a conversation, or a prompt in its own field."
            )
        if not len(prompt.ids):
            raise TailwhError(f"{where} gives an empty prompt, and there is no start token.")
        text = document.prompt or ("" if len(prompt.real) else document.text)
        if text.endswith(" ") and tokenizer.joins_spaces:
            self._notices.once(
                "space",
                f"{where}: the prompt ends in a space. This tokenizer puts a space with the next "
                "word, so the model has seldom seen one alone and may continue oddly.",
            )
        needed = len(prompt.ids) + self._new_tokens
        if needed > windowing.context:
            can_grow = needed <= (model.context_limit or needed)
            fix = "Raise --context." if can_grow else "Lower --new-tokens, or shorten the prompt."
            raise TailwhError(
                f"{where} gives a prompt of {len(prompt.ids):,} tokens, which with "
                f"{self._new_tokens:,} new ones is too long for {model.label}'s context of "
                f"{windowing.context:,}. {fix}"
            )

    def read(self, corpus: Documents, most: int | None) -> Iterator[Prompt]:
        documents = enumerate(islice(corpus, most))
        while batch := list(islice(documents, _DOCUMENTS_AT_A_TIME)):
            texts = iter(self._sequencer.sequences([d for _, d in batch if d.messages is None]))
            for number, document in batch:
                if document.messages is None:
                    prompt = self._of_text(document, next(texts))
                else:
                    prompt = self._of_conversation(document)
                self._check(document, prompt, document.where or f"Document {number}")
                yield prompt._replace(meta=document.meta)

    def continued(self, prompts: list[Prompt], continuations: list[Ints]) -> list[TokenSequence]:
        """Joins prompts with their continuations, as an ingest of the same ids would."""
        skipped = len(self._reader.windowing.prefix)
        documents = [
            Document("", None, prompt.meta, ids=ids, prompt_ids=prompt.ids[skipped:])
            for prompt, ids in zip(prompts, continuations, strict=True)
        ]
        sequences = self._silent.sequences(documents)
        return [_in_turn(s, prompt.turn) for s, prompt in zip(sequences, prompts, strict=True)]

    def real(self, prompts: list[Prompt]) -> list[TokenSequence]:
        joint = [prompt._replace(ids=prompt.before_real) for prompt in prompts]
        return self.continued(joint, [prompt.real for prompt in prompts])


def _in_turn(sequence: TokenSequence, turn: int | None) -> TokenSequence:
    def columns() -> Columns:
        return sequence.text_columns() | {"turn": np.full(sequence.rows, turn)}

    return sequence if turn is None else replace(sequence, text_columns=columns)
