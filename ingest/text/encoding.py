"""Each kind of document as tokens and the stretches of them that get rows, a batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from tailwh.ingest.text import spans
from tailwh.ingest.text.chat import Chat
from tailwh.ingest.text.checks import TextChecks, where
from tailwh.ingest.text.rows import Stretches
from tailwh.ingest.text.spans import Placed, Texts
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Document, Ints
from tailwh.warehouse.errors import TailwhError

_NO_IDS = np.zeros(0, np.int64)
_AS_TEXT = "It is scored as plain text; --special-tokens would read it as that token."
_AS_TOKEN = "In a conversation it is that token, as it is for transformers."


@dataclass
class Encoded:
    """The tokens of a batch of documents, end to end."""

    documents: list[Document]  # as they are stored
    ids: Ints  # without the prefix
    edges: Ints  # where each document's ids start, and the last's end
    stretches: Stretches
    placed: Callable[[], Placed]  # put off where possible, for a shard that skips these rows
    turns: Ints | None = None  # per stretch


def _after_prompts(firsts: Ints, lasts: Ints, origins: Ints, ends: Ints) -> Stretches:
    have = np.flatnonzero(firsts < lasts)
    return Stretches(have, firsts[have], lasts[have], origins[have], ends[have], origins[have])


def _around_context(whole: Stretches, documents: list[Document], placed: Placed) -> Stretches:
    """An imported id whose value is NaN, such as a tool's output, is only context."""
    given = [documents[index].logprobs for index in whole.document.tolist()]
    if not any(values is not None and np.isnan(values).any() for values in given):
        return whole
    found = []
    for values, (document, first, last, low, high, origin) in zip(
        given, np.stack(whole, axis=1).tolist(), strict=True
    ):
        has_row = np.ones(last - first, bool) if values is None else ~np.isnan(values)
        edges = first + np.flatnonzero(np.diff(has_row, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            begins = low if start == first else placed.starts[start]
            ends = high if end == last else placed.ends[end - 1]
            found.append((document, start, end, begins, ends, origin))
    return Stretches(*np.array(found, np.int64).T)


class DocumentEncoder:
    """Tokenises texts, conversations, ids and word tables."""

    def __init__(self, tokenizer: Tokenizer, windowing: Windowing, checks: TextChecks) -> None:
        self._tokenizer, self._windowing, self._checks = tokenizer, windowing, checks

    def _encode(
        self, documents: list[Document], texts: Texts, *, special: bool
    ) -> tuple[Ints, Ints, Callable[[], Placed]]:
        encoder = self._tokenizer.special if special else self._tokenizer.plain
        for disputed in self._windowing.disputed if special else ():
            for document, text in zip(documents, texts.texts, strict=True):
                if disputed in text:
                    raise TailwhError(
                        f"{where(document)} has {disputed} in it, which is not the same token "
                        "for the model and its oracle. Ingest both without --oracle."
                    )
        ids, edges = encoder.ids(texts.texts)
        self._checks.normalised(encoder, " ".join(texts.texts))

        @cache
        def placed() -> Placed:
            found = spans.place(self._tokenizer, encoder, texts, ids, edges)
            self._checks.unseen(documents, found)
            return found

        return ids, edges, placed

    def of_texts(self, documents: list[Document]) -> Encoded:
        windowing, checks = self._windowing, self._checks
        if separator := windowing.separator:
            documents = [
                d._replace(text=separator + d.text) if d.prompt and d.text else d for d in documents
            ]
        texts = Texts([(document.prompt or "") + document.text for document in documents])
        ids, edges, placed = self._encode(documents, texts, special=windowing.special_tokens)
        if windowing.special_tokens and windowing.prefix:
            checks.doubled_prefix(documents, ids, edges, windowing.prefix[0])
        if not windowing.special_tokens and self._tokenizer.control_pattern.search(texts.joined):
            for document, text in zip(documents, texts.texts, strict=True):
                checks.special_string(document, text, _AS_TEXT)

        prompts = np.array([len(document.prompt or "") for document in documents])
        origins, firsts = texts.byte_at[texts.character_edges[:-1] + prompts], edges[:-1]
        if prompts.any():
            for document in documents:
                checks.glued(document)
            # A token that reaches into the text is scored, even if it starts in the prompt.
            reaching = np.searchsorted(placed().ends, origins, side="right")
            firsts = np.where(prompts > 0, np.maximum(reaching, firsts), firsts)
        stretches = _after_prompts(firsts, edges[1:], origins, texts.edges[1:])
        return Encoded(documents, ids, edges, stretches, placed)

    def of_ids(self, documents: list[Document]) -> Encoded:
        pairs = ((document.prompt_ids, document.ids) for document in documents)
        parts = [_NO_IDS if part is None else part for pair in pairs for part in pair]
        ids, halves = np.concatenate(parts).astype(np.int64), np.cumsum([0, *map(len, parts)])
        edges, size = halves[::2], self._windowing.vocab_size or self._tokenizer.size
        for at in np.flatnonzero((ids < 0) | (ids >= size))[:1]:
            document = documents[np.searchsorted(edges, at, side="right") - 1]
            raise TailwhError(
                f"{where(document)} has the id {ids[at]}, but the vocabulary of "
                f"{self._tokenizer.label} runs from 0 to {size - 1}."
            )
        if prefix := self._windowing.prefix:
            self._checks.doubled_prefix(documents, ids, edges, prefix[0])

        placed = spans.decode(self._tokenizer, ids, halves, edges[:-1][np.diff(edges) > 0])
        decoded, bytes_at = placed.texts.texts, placed.texts.edges
        documents = [
            document._replace(text=text, prompt=None if document.prompt_ids is None else prompt)
            for document, prompt, text in zip(documents, decoded[::2], decoded[1::2], strict=True)
        ]
        stretches = _after_prompts(halves[1::2], edges[1:], bytes_at[1::2], bytes_at[2::2])
        stretches = _around_context(stretches, documents, placed)
        return Encoded(documents, ids, edges, stretches, lambda: placed)

    def _chat(self, document: Document) -> Chat:
        if self._windowing.chat is None:
            raise TailwhError(f"{where(document)} is a conversation, unlike the first record.")
        for message in () if self._windowing.special_tokens else document.messages or ():
            self._checks.special_string(document, message.get("content") or "", _AS_TOKEN)
        return self._windowing.chat.given(document.template_variables)

    def _require_prefix(self, document: Document, ids: Ints) -> None:
        prefix = self._windowing.prefix
        if tuple(ids[: len(prefix)]) != prefix:
            raise TailwhError(
                f"{where(document)}: the chat template does not begin this conversation with "
                "the start token, as it does others. Pass --no-bos."
            )

    def prompt(self, document: Document) -> Ints:
        """Gives the ids that ask the assistant to answer this conversation."""
        chat = self._chat(document)
        text, _, left_out = chat.prompt(document.messages or [], document.tools, where(document))
        self._checks.left_out(document, left_out)
        ids, _, _ = self._encode([document], Texts([text]), special=True)
        self._require_prefix(document, ids)
        return ids

    def _render(self, document: Document) -> tuple[Document, list[tuple[int, int, int]]]:
        chat, checks, messages = self._chat(document), self._checks, document.messages or []
        text, turns, left_out = chat.render(messages, document.tools, where(document))
        checks.left_out(document, left_out)
        turns = [turn for turn in turns if turn.message >= (document.prompt_messages or 0)]
        if not turns:
            said = "has no message of the assistant. Such conversations get no rows."
            checks.once("unanswered", f"{where(document)} {said}")
        return document._replace(text=text, prompt=None), list(turns)

    def of_conversations(self, documents: list[Document]) -> Encoded:
        rendered = list(map(self._render, documents))
        documents = [document for document, _ in rendered]
        texts = Texts([document.text for document in documents])
        ids, edges, place = self._encode(documents, texts, special=True)
        prefix, placed = self._windowing.prefix, place()
        for document, start in zip(documents, edges, strict=False):
            if document.text:
                self._require_prefix(document, ids[start:])

        found = [(index, *turn) for index, (_, turns) in enumerate(rendered) for turn in turns]
        owner, message, start, end = np.array(found, np.int64).reshape(-1, 4).T
        low, high = (texts.byte_at[texts.character_edges[owner] + at] for at in (start, end))
        first = np.minimum(
            np.searchsorted(placed.ends, low, side="right"), np.searchsorted(placed.starts, low)
        )
        last = np.minimum(np.searchsorted(placed.starts, high), edges[owner + 1])
        # A header's control token may swallow the whitespace that a turn begins with.
        at = np.minimum(first, len(ids) - 1)
        first += (placed.starts[at] < low) & np.isin(ids[at], [*self._tokenizer.controls.values()])
        first = np.maximum.reduce([first, edges[owner] + len(prefix), np.append(0, last)[:-1]])
        owner, first, last, message = (a[first < last] for a in (owner, first, last, message))
        bounds = placed.starts[first], placed.ends[last - 1], texts.edges[owner]
        return Encoded(
            documents, ids, edges, Stretches(owner, first, last, *bounds), place, message
        )
