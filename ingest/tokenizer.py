"""Text to token ids, and tokens back to their bytes and words in the text."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import Tokenizer as Backend

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.store import digest

Ints = NDArray[np.int64]

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_LAST_SPACE + 2)])


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves and the rest from U+0100 up."""
    unprintable = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return {256 + index: byte for index, byte in enumerate(unprintable)}


@dataclass(frozen=True)
class Spans:
    bounds: Ints  # token i covers the bytes from bounds[i] to bounds[i + 1]
    word_pos: Ints
    words: NDArray[np.object_]  # a word's text on its last token, None elsewhere


class Tokenizer:
    """A private copy of a transformers tokenizer that treats special strings as plain text."""

    def __init__(self, tokenizer: Any, label: str) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise TailwhError(
                f"The tokenizer of {label} ({type(tokenizer).__name__}) reports no offsets, so "
                "tokens cannot be placed in the text. Convert it to a tokenizer.json."
            )
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        # The post-processor adds special tokens and trims spaces from offsets.
        plain = {**spec, "post_processor": None, "truncation": None, "padding": None}
        self._backend = Backend.from_str(json.dumps(plain))
        self._backend.encode_special_tokens = True
        vocab = self._backend.get_vocab()
        self.size: int = max(vocab.values(), default=0) + 1
        self.id = _identity(spec, vocab)
        self._byte_level = '"ByteLevel"' in json.dumps([spec["decoder"], spec["pre_tokenizer"]])
        self._added = {token["id"] for token in spec["added_tokens"]}
        bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
        self.start_id: int | None = eos if bos is None else bos
        bare = self._backend.encode("a").ids
        if not bare:
            raise TailwhError(f"{label} has no usable tokenizer. Save its tokenizer beside it.")
        own = tokenizer("a")["input_ids"]
        self.adds_bos: bool = own[: len(bare) + 1] == [bos, *bare]

    @cached_property
    def _pieces(self) -> list[bytes]:
        alphabet = _byte_level_alphabet()
        pieces = [b""] * self.size
        for piece, index in self._backend.get_vocab().items():
            if self._byte_level and index not in self._added:
                pieces[index] = piece.translate(alphabet).encode("latin-1", errors="replace")
            elif byte := _BYTE_PIECE.fullmatch(piece):
                pieces[index] = bytes.fromhex(byte[1])
            else:
                pieces[index] = piece.replace("▁", " ").encode()
        return pieces

    @cached_property
    def _texts(self) -> pa.Array:
        return pa.array([p.decode(errors="replace") for p in self._pieces], pa.large_string())

    def texts(self, ids: Ints) -> pa.Array:
        """NULL for a padding row of the head, which has no token."""
        return self._texts.take(pa.array(ids, mask=ids >= self.size))

    def encode(self, texts: list[str]) -> list[Any]:
        return list(self._backend.encode_batch(texts, add_special_tokens=False))

    def _bytes_left_of_character(self, ids: Ints) -> int:
        """How many UTF-8 continuation bytes these tokens begin with."""
        start = b"".join(self._pieces[token] for token in ids)
        return next((n for n, byte in enumerate(start) if byte & 0xC0 != 0x80), len(start))

    def spans(self, text: str, ids: Ints, offsets: Ints, first_scored: int) -> Spans:
        """Place tokens in `text`, given their character offsets in it."""
        codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        byte_at = np.zeros(len(codes) + 1, np.int64)
        np.cumsum(1 + (codes >= 0x80) + (codes >= 0x800) + (codes >= 0x10000), out=byte_at[1:])
        is_space = np.append(_IS_SPACE[np.minimum(codes, _LAST_SPACE + 1)], True)
        # Of text that no token claims, a space goes to the next one, a merged accent to the last.
        cuts = np.where(is_space[offsets[:-1, 1]], offsets[:-1, 1], offsets[1:, 0])
        bounds = np.concatenate([[0], byte_at[cuts], byte_at[-1:]])
        # Tokens that split a character all claim the whole of it.
        for token in np.flatnonzero(offsets[1:, 0] < offsets[:-1, 1]) + 1:
            character = offsets[token, 0]
            left = self._bytes_left_of_character(ids[token : token + 3])
            bounds[token] = byte_at[character + 1] - left if left else byte_at[character]
        bounds = np.maximum.accumulate(bounds)

        word_ends = byte_at[np.flatnonzero(~is_space[:-1] & is_space[1:]) + 1]
        word_pos = np.searchsorted(word_ends[:-1], bounds[:-1], side="right")
        ends = np.append(np.flatnonzero(word_pos[1:] != word_pos[:-1]) + 1, len(ids))
        data, edges = text.encode(), [0, *bounds[ends].tolist()]
        words = np.full(len(ids), None, object)
        words[ends - 1] = [
            data[start:end].decode(errors="ignore").strip() for start, end in pairwise(edges)
        ]
        if first_scored:
            words[ends[0] - 1] = None
        return Spans(bounds, word_pos, words)


def character_offsets(encoding: Any) -> Ints:
    flat = np.fromiter(chain.from_iterable(encoding.offsets), np.int64, 2 * len(encoding))
    return flat.reshape(-1, 2)


def _identity(spec: dict[str, Any], vocab: dict[str, int]) -> str:
    """Equal for tokenizers that turn every text into the same ids."""
    model = spec["model"]
    added = [token for token in spec["added_tokens"] if not token["special"]]
    special = {token["content"] for token in spec["added_tokens"] if token["special"]}
    vocabulary = [(index, piece) for piece, index in vocab.items() if piece not in special]
    return digest(
        [
            sorted(vocabulary),
            model["vocab"] if model["type"] == "Unigram" else model.get("merges"),
            [model.get(key) or None for key in ("byte_fallback", "ignore_merges")],
            [token["content"] for token in added],
            *(_behaviour(spec[stage]) for stage in ("normalizer", "pre_tokenizer")),
        ]
    )


def _behaviour(stage: Any) -> Any:
    """A tokenizer stage less the settings that change only offsets."""
    if isinstance(stage, dict):
        if stage.get("type") == "Sequence" and not any(v for k, v in stage.items() if k != "type"):
            return None
        return {key: _behaviour(value) for key, value in stage.items() if key != "trim_offsets"}
    return [_behaviour(item) for item in stage] if isinstance(stage, list) else stage
