"""Texts to token ids, and the characters that each token claims."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from tailwh.ingest.text import specs
from tailwh.ingest.types import Ints


def joined(lists: list[Any]) -> tuple[Ints, Ints]:
    """Gives lists of integers end to end, and where each starts and the last ends."""
    edges = np.cumsum([0, *map(len, lists)])
    return np.fromiter(chain.from_iterable(lists), np.int64, edges[-1]), edges


def _offsets(encodings: list[Any]) -> Ints:
    pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
    count = sum(map(len, encodings))
    return np.fromiter(chain.from_iterable(pairs), np.int64, 2 * count).reshape(-1, 2)


class Encoder(ABC):
    """One way in which a tokenizer reads: with or without its special tokens."""

    def __init__(self) -> None:
        self._vanishes: dict[int, bool] = {}

    @abstractmethod
    def ids(self, texts: list[str]) -> tuple[Ints, Ints]:
        """Gives all the texts' tokens, and where each text's tokens start and the last's end."""

    @abstractmethod
    def normalised(self, text: str) -> str:
        """Gives the text as the tokenizer changes it before it cuts it."""

    @abstractmethod
    def offsets(self, texts: list[str], ids: Ints) -> Ints:
        """Gives (tokens, 2): each token's first and last character in its own text, exclusive."""

    def vanishing(self, codes: list[int]) -> list[int]:
        """Gives the characters among these that no token claims, even where they stand alone."""
        if new := [code for code in codes if code not in self._vanishes]:
            texts = [f"a {chr(code)} a" for code in new]
            ids, edges = self.ids(texts)
            starts, ends = self.offsets(texts, ids).T
            claims = np.cumsum([0, *((starts <= 2) & (ends > 2))])
            self._vanishes.update(zip(new, (np.diff(claims[edges]) == 0).tolist(), strict=True))
        return [code for code in codes if self._vanishes[code]]

    @cached_property
    def implies_spaces(self) -> bool:
        """Says whether a space only separates tokens, and is part of none."""
        starts, ends = self.offsets(["a a"], self.ids(["a a"])[0]).T
        return not ((starts <= 1) & (ends > 1)).any()


class BackendEncoder(Encoder):
    """A transformers tokenizer's backend, with or without its special tokens."""

    def __init__(self, spec: specs.Spec, *, special_tokens: bool) -> None:
        super().__init__()
        self._backend = specs.load(spec, special_tokens=special_tokens)
        self._may_drop = spec["model"]["type"] == "BPE" and specs.unknown_id(spec) is None
        self._spec = spec if self._may_drop else {}
        self._special_tokens = special_tokens

    def ids(self, texts: list[str]) -> tuple[Ints, Ints]:
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return joined([encoding.ids for encoding in encodings])

    def normalised(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return str(normalizer.normalize_str(text)) if normalizer else text

    def offsets(self, texts: list[str], ids: Ints) -> Ints:
        if self._may_drop and (offsets := self._offsets_around_drops(texts, ids)) is not None:
            return offsets
        return _offsets(self._backend.encode_batch(texts, add_special_tokens=False))

    def _lengths(self, backend: Any) -> Ints:
        """Gives each id a length that merging adds up."""
        continuing = self._spec["model"]["continuing_subword_prefix"] or ""
        vocab = backend.get_vocab()
        lengths = np.zeros(max(vocab.values()) + 1, np.int64)
        for piece, index in vocab.items():
            lengths[index] = 0 if piece == specs.DROPPED else len(piece.removeprefix(continuing))
        return lengths

    @cached_property
    def _unmerged(self) -> tuple[Any, Ints, Ints]:
        backend = specs.load(specs.unmerged(self._spec), special_tokens=self._special_tokens)
        return backend, self._lengths(backend), self._lengths(self._backend)

    def _offsets_around_drops(self, texts: list[str], ids: Ints) -> Ints | None:
        """BPE's own offsets are shifted after a character that it drops. Unmerged ones are not."""
        backend, letter_lengths, token_lengths = self._unmerged
        encodings = backend.encode_batch(texts, add_special_tokens=False)
        letters = letter_lengths[joined([encoding.ids for encoding in encodings])[0]]
        tokens = token_lengths[ids]
        if letters.all() or letters.sum() != tokens.sum():
            return None
        offsets, letter_ends, token_ends = _offsets(encodings), letters.cumsum(), tokens.cumsum()
        first = np.searchsorted(letter_ends, token_ends - tokens, side="right")
        last = np.searchsorted(letter_ends, token_ends)
        return np.stack([offsets[first, 0], offsets[last, 1]], axis=1)
