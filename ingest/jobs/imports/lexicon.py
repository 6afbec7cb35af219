"""The tokenizer of an import, for records that spell what they should number."""

import codecs
import os
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError

if TYPE_CHECKING:
    from tailwh.ingest.text.tokenizer import Tokenizer


class Lexicon:
    """It is loaded on first use, so that most broken files are refused without torch."""

    def __init__(self, given: Any, trust_remote_code: bool) -> None:
        self._given, self._trust_remote_code = given, trust_remote_code

    @cached_property
    def original(self) -> Any:
        if not isinstance(self._given, str | os.PathLike):
            return self._given
        from tailwh.ingest.model.hf.checkpoint import tokenizer_of

        return tokenizer_of(os.fspath(self._given), self._trust_remote_code)

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tailwh.ingest.text.tokenizer import Tokenizer

        return Tokenizer(self.original, "--tokenizer")

    @cached_property
    def _ids(self) -> dict[bytes, list[int]]:
        """A byte's fallback token counts only where no ordinary token is spelt so."""
        fallbacks = {i for piece, i in self.original.get_vocab().items() if piece[:3] == "<0x"}
        found = defaultdict(list)
        for index, spelling in enumerate(self._tokenizer.spellings):
            found[spelling].append(index)
        return {key: [i for i in ids if i not in fallbacks] or ids for key, ids in found.items()}

    def id_of(self, spelling: bytes, where: str) -> int:
        # Servers write U+FFFD for any part of a character.
        ids = [] if not spelling or "\ufffd".encode() in spelling else self._ids.get(spelling, [])
        if len(ids) != 1:
            raise TailwhError(
                f"{where} has no id, and {spelling!r:.60} names {len(ids) or 'no'} tokens of the "
                "tokenizer. Check --tokenizer, or ask the server for ids (return_token_ids)."
            )
        return ids[0]

    def _spellings(self, ids: Ints) -> list[bytes]:
        spellings = self._tokenizer.spellings
        return [spellings[index] if index < len(spellings) else b"" for index in ids.tolist()]

    def text_of(self, ids: Ints) -> str:
        return b"".join(self._spellings(ids)).decode(errors="replace")

    def ends_characters(self, ids: Ints) -> list[bool]:
        """Says for each token whether the text up to it ends in a whole character."""
        decoder, found = codecs.getincrementaldecoder("utf-8")("replace"), []
        for spelling in self._spellings(ids):
            decoder.decode(spelling)
            found.append(not decoder.getstate()[0])
        return found

    def encodings(self, prompt: Any, tools: Any) -> list[list[int]]:
        """Gives the ids that a server may have made of a text or of messages."""
        tokenizer = self.original
        if isinstance(prompt, str):
            return [tokenizer.encode(prompt, add_special_tokens=add) for add in (True, False)]
        try:
            options = {"tools": tools, "add_generation_prompt": True, "tokenize": False}
            text = tokenizer.apply_chat_template(prompt, **options)
        except Exception:  # there is no template, or it raises what it likes
            return []
        return [tokenizer.encode(text, add_special_tokens=False)]
