"""A corpus cut into prompts and real continuations, and continuations as token sequences."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from tailwh.ingest.readers import Reader
from tailwh.ingest.text.sequences import Sequencer
from tailwh.ingest.types import Columns, Document, Documents, Ints, TokenSequence
from tailwh.warehouse.errors import Notify, TailwhError

PROMPT_TOKENS = 32
_DOCUMENTS_AT_A_TIME = 64
_STAND_IN = {"role": "assistant", "content": "A"}  # shows where a reply would begin


class Prompt(NamedTuple):
    """The beginning of a document, and how it really went on."""

    ids: Ints  # all that the model reads before a sample, start token included
    real: Ints  # what came next
    meta: str
    turn: int | None = None  # in a conversation, the index of the message that is generated


def _splits_a_character(sequence: TokenSequence, starts: Ints, row: int) -> bool:
    following = sequence.document.text.encode()[starts[row] :][:1]
    return following != b"" and following[0] & 0xC0 == 0x80


class Prompts:
    """Cuts documents into prompts, and joins prompts with their continuations."""

    def __init__(self, reader: Reader, tokens: int | None, new_tokens: int, notify: Notify) -> None:
        self._reader, self._asked, self._new_tokens = reader, tokens, new_tokens
        self._notify = notify
        _, tokenizer, windowing = reader
        self._sequencer = Sequencer(tokenizer, windowing, notify)
        self._silent = Sequencer(tokenizer, windowing, lambda _: None)

    def _beginning(self, sequence: TokenSequence) -> int:
        """How many ids make the prompt of a plain text. It ends with a whole character."""
        tokens = PROMPT_TOKENS if self._asked is None else self._asked
        cut = len(self._reader.windowing.prefix) + tokens
        if cut >= len(sequence.ids):
            return len(sequence.ids)
        if self._asked is None:
            self._notify(f"Prompts are cut after {tokens} tokens. --prompt-tokens changes that.")
        if sequence.rows:
            first, starts = sequence.intervals[0][0], sequence.text_columns()["byte_start"]
            while cut > first and _splits_a_character(sequence, np.asarray(starts), cut - first):
                cut -= 1
        return cut

    def _cut(self, document: Document, sequence: TokenSequence, *, answered: bool) -> Prompt:
        ids, end, turn = sequence.ids, len(sequence.ids), None
        if document.messages is not None:
            if not sequence.rows:
                raise TailwhError(f"{document.where}: the chat template leaves out the reply.")
            (cut, end), turn = sequence.intervals[-1], len(document.messages) - 1
            end = end if answered else cut
        elif document.prompt_ids is not None:
            cut = len(self._reader.windowing.prefix) + len(document.prompt_ids)
        elif document.prompt is not None:
            ids, cut = self._prompt_and_text(document, sequence)
            end = len(ids)
        else:
            cut = self._beginning(sequence)
            return Prompt(ids[:cut].copy(), ids[cut : cut + self._new_tokens].copy(), document.meta)
        if self._asked is not None:
            self._notify(
                "--prompt-tokens does not cut a conversation, or a prompt in its own field."
            )
        real = ids[cut:end][: self._new_tokens]
        return Prompt(ids[:cut].copy(), real.copy(), document.meta, turn)

    def _prompt_and_text(self, document: Document, joint: TokenSequence) -> tuple[Ints, int]:
        """The model gets the whole prompt, even if a token of the real text reaches into it."""
        texts = (document.prompt or "", joint.document.text)
        prompt, text = self._silent.sequences([Document(text, None, "{}") for text in texts])
        cut = len(prompt.ids)
        if np.array_equal(joint.ids[:cut], prompt.ids):
            return joint.ids, cut
        return np.concatenate([prompt.ids, text.ids[len(self._reader.windowing.prefix) :]]), cut

    def _require_room(self, prompt: Prompt, where: str) -> None:
        model, _, windowing = self._reader
        if not len(prompt.ids):
            raise TailwhError(f"{where} gives an empty prompt, and there is no start token.")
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
            asked = [_with_reply(document) for _, document in batch]
            sequences = self._sequencer.sequences(asked)
            for (number, given), document, sequence in zip(batch, asked, sequences, strict=True):
                prompt = self._cut(document, sequence, answered=document is given)
                self._require_room(prompt, given.where or f"Document {number}")
                yield prompt

    def continued(self, prompts: list[Prompt], continuations: list[Ints]) -> list[TokenSequence]:
        """As an ingest of the same ids would make them."""
        skipped = len(self._reader.windowing.prefix)
        documents = [
            Document("", None, prompt.meta, ids=ids, prompt_ids=prompt.ids[skipped:])
            for prompt, ids in zip(prompts, continuations, strict=True)
        ]
        sequences = self._silent.sequences(documents)
        return [_in_turn(s, prompt.turn) for s, prompt in zip(sequences, prompts, strict=True)]


def _with_reply(document: Document) -> Document:
    messages = document.messages
    if messages is None or (messages and messages[-1]["role"] == "assistant"):
        return document
    return document._replace(messages=[*messages, _STAND_IN])


def _in_turn(sequence: TokenSequence, turn: int | None) -> TokenSequence:
    def columns() -> Columns:
        return sequence.text_columns() | {"turn": np.full(sequence.rows, turn)}

    return sequence if turn is None else replace(sequence, text_columns=columns)
