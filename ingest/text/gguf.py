"""The tokenizer of a GGUF file that llama.cpp runs. Its ids are llama.cpp's own."""

from functools import cached_property
from typing import Any

import numpy as np

from tailwh.ingest.text.alignment import align
from tailwh.ingest.text.encoder import Encoder
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.types import Ints
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.identity import GGUF_MARK

_UNTIDY = "It's  1234567 Café\te\u0301   ﬁn's\n\n\n x_y(0.5);\r\n  DON'T 日本語のtext 🦙 "
_PROBED_PIECES = 8192
_NO_TEXT = b"\xff"  # it is in no UTF-8


class _GgufEncoder(Encoder):
    """llama.cpp gives only ids, so their offsets come from what they spell."""

    def __init__(self, vocabulary: Any, *, special_tokens: bool) -> None:
        super().__init__()
        self._vocabulary, self._special_tokens = vocabulary, special_tokens
        self._added = set(vocabulary.added.values())

    def _encode(self, text: str) -> Any:
        return self._vocabulary.encode(text, special_tokens=self._special_tokens)

    def _spelt(self, text: str) -> bytes:
        return b"".join(self._vocabulary.pieces[index] for index in self._encode(text))

    def ids(self, texts: list[str]) -> tuple[Ints, Ints]:
        each = list(map(self._encode, texts))
        return np.concatenate([np.zeros(0, np.int64), *each]), np.cumsum([0, *map(len, each)])

    @cached_property
    def _normalises(self) -> bool:
        probe = "A e\u0301 ﬁ"
        return self._spelt(probe).split() != probe.encode().split()

    def normalised(self, text: str) -> str:
        if not self._normalises:
            return text
        kept = self._vocabulary.encode(text, special_tokens=False)
        return b"".join(self._vocabulary.pieces[index] for index in kept).decode(errors="replace")

    @cached_property
    def _lacking(self) -> bytes:
        """Only a vocabulary of bytes drops single bytes."""
        single = {piece[0] for piece in self._vocabulary.pieces if len(piece) == 1}
        return bytes(set(range(256)) - single) if max(single, default=0) >= 0x80 else b""

    @cached_property
    def _adds_spaces(self) -> tuple[bool, bool]:
        """Says whether a space is put before a text, and whether after each added token."""
        added = next(iter(self._vocabulary.added), "")
        ids = self._vocabulary.encode(f"{added}a", special_tokens=True)[1:]
        after = b"".join(self._vocabulary.pieces[index] for index in ids)
        return self._spelt("a").startswith(b" "), after.startswith(b" ")

    def _pieces(self, text: str) -> list[bytes]:
        """Gives what each token stands for in the text."""
        pieces, (is_spaced, after_added) = [], self._adds_spaces
        is_spaced &= after_added or not text.startswith((" ", "▁"))  # some take the text's own
        for index in self._encode(text).tolist():
            piece = self._vocabulary.pieces[index]
            if index == self._vocabulary.unk_token_id and not self._is_written(piece, text):
                piece = _NO_TEXT
            is_added = index in self._added and piece != _NO_TEXT
            pieces.append(piece.removeprefix(b" ") if is_spaced and not is_added else piece)
            is_spaced = is_added and after_added
        return pieces

    def _is_written(self, piece: bytes, text: str) -> bool:
        return self._special_tokens and piece.decode(errors="replace") in text

    def _offsets(self, text: str) -> Ints:
        data, pieces = text.encode(), self._pieces(text)
        starts, ends = align(data, b"".join(pieces), self._lacking)
        bounds = np.cumsum([0, *map(len, pieces)])
        first = np.append(starts, len(data))[bounds[:-1]]
        last = np.where(np.diff(bounds) > 0, np.append(0, ends)[bounds[1:]], first)
        characters = np.flatnonzero(np.append(np.frombuffer(data, np.uint8) & 0xC0 != 0x80, True))
        first = np.searchsorted(characters, first, side="right") - 1
        return np.stack([first, np.searchsorted(characters, last)], axis=1)

    def offsets(self, texts: list[str], ids: Ints) -> Ints:
        return np.concatenate([np.zeros((0, 2), np.int64), *map(self._offsets, texts)])


class GgufTokenizer(Tokenizer):
    """Its `original` is llama.cpp's vocabulary."""

    def __init__(self, vocabulary: Any, label: str) -> None:
        self.label, self.original, self.chat_source = label, vocabulary, vocabulary
        self.size, self.unknown_id = len(vocabulary), vocabulary.unk_token_id
        self.controls, self.added = vocabulary.controls, vocabulary.added
        self.plain = _GgufEncoder(vocabulary, special_tokens=False)
        bos, eos = vocabulary.bos_token_id, vocabulary.eos_token_id
        self.start_id = eos if bos is None else bos
        self.adds_bos = vocabulary.adds_bos
        self.own_prefix = (bos,) if self.adds_bos else ()
        self.starts_conversations = self.adds_bos and bos in self.added.values()
        self.id = GGUF_MARK + digest(self._behaviour())

    def _behaviour(self) -> list[Any]:
        """llama.cpp does not show its merges and rules, so the ids of a probe stand for them."""
        sampled = self._ordinary_pieces()
        sampled = sampled[:: 1 + len(sampled) // _PROBED_PIECES]
        probe = _UNTIDY + b"".join(piece for _, piece in sampled).decode(errors="ignore")
        matched = sorted(self.added.items() - self.controls.items())
        return [
            self.vocabulary_id,
            self.original.rules,
            matched,
            self.plain.ids([probe])[0].tolist(),
        ]

    @cached_property
    def special(self) -> Encoder:
        return _GgufEncoder(self.original, special_tokens=True)

    @cached_property
    def _pieces(self) -> list[bytes]:
        return list(self.original.pieces)

    @cached_property
    def spellings(self) -> list[bytes]:
        return self._pieces

    @property
    def _marks_word_ends(self) -> bool:
        return False

    @property
    def _end_ids(self) -> list[int | None]:
        return [self.original.eos_token_id, *self.original.end_ids]
