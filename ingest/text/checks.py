"""What a user should know about how the documents were read. Each thing is said once."""

import unicodedata

import numpy as np

from tailwh.ingest.text.encoder import Encoder
from tailwh.ingest.text.spans import Placed, Texts, place
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.types import Document, Ints
from tailwh.warehouse.errors import Notices, Notify

_NORMALISED_SAMPLE = 2**14


def where(document: Document) -> str:
    return document.where or "A document"


def _is_glued(last: str, first: str) -> bool:
    spaced_script = unicodedata.east_asian_width(first) not in "WFH"
    return spaced_script and first.isalnum() and (last.isalnum() or last in ".,:;?!")


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).replace("▁", " ").split()


class TextChecks:
    """Looks out for text that one tokenizer reads otherwise than a user may expect."""

    def __init__(self, tokenizer: Tokenizer, notify: Notify) -> None:
        self._tokenizer, self.once = tokenizer, Notices(notify).once

    def special_string(self, document: Document, text: str, consequence: str) -> None:
        if found := self._tokenizer.control_pattern.search(text):
            self.once("special", f"{where(document)} has {found[0]} in it. {consequence}")

    def left_out(self, document: Document, things: list[str]) -> None:
        for thing in things:
            said = f"the chat template leaves out {thing}, which the model therefore does not see."
            self.once(f"left out {thing}", f"{where(document)}: {said}")

    def glued(self, document: Document) -> None:
        prompt, text = document.prompt, document.text
        if prompt and text and _is_glued(prompt[-1], text[0]):
            seam = prompt[-20:].split()[-1] + text[:20].split()[0]
            self.once(
                "glued",
                f"{where(document)}: the text is glued onto its prompt, which makes {seam!r}. "
                "If a space belongs between them, pass --prompt-separator ' '.",
            )

    def doubled_prefix(self, documents: list[Document], ids: Ints, edges: Ints, start: int) -> None:
        filled = np.flatnonzero(np.diff(edges))
        for index in filled[ids[edges[filled]] == start][:1]:
            self.once(
                "doubled",
                f"{where(documents[index])} begins with the start token, so the model sees it "
                "twice. --no-bos leaves out the one that tailwh adds.",
            )

    def unseen(self, documents: list[Document], placed: Placed) -> None:
        if placed.unseen is None:
            return
        texts, byte = placed.texts, placed.unseen.argmax()
        document = documents[np.searchsorted(texts.edges, byte, side="right") - 1]
        character = texts.joined[np.searchsorted(texts.byte_at, byte)]
        self.once(
            f"unseen by {self._tokenizer.label}",
            f"{where(document)}: the tokenizer of {self._tokenizer.label} drops characters such as "
            f"{character!r}, or has only its unknown token for them. The model does not see "
            "them, so they do not count as scored bytes.",
        )

    def as_read(self, document: Document) -> None:
        """Checks only what the tokenizer loses of a text."""
        encoder, texts = self._tokenizer.plain, Texts([document.text])
        self.normalised(encoder, document.text)
        self.unseen([document], place(self._tokenizer, encoder, texts, *encoder.ids(texts.texts)))

    def normalised(self, encoder: Encoder, text: str) -> None:
        sample = text[:_NORMALISED_SAMPLE]
        if (normalised := encoder.normalised(sample)) == sample:
            return
        for ours, theirs in zip(_words(sample), _words(normalised), strict=False):
            if ours != theirs:
                self.once(
                    f"normalised by {self._tokenizer.label}",
                    f"The tokenizer of {self._tokenizer.label} changes the text: {ours[:40]!r} "
                    f"becomes {theirs[:40]!r}. The scores are those of the changed text.",
                )
                return
