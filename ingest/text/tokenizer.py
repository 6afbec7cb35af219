"""Text to token ids, and tokens back to their bytes in the text."""

import json
import re
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer as Backend

from tailwh.ingest.stages import Ints
from tailwh.ingest.text.spans import Text
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.store import digest

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves and the rest from U+0100 up."""
    unprintable = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return {256 + index: byte for index, byte in enumerate(unprintable)}


class Encoded(NamedTuple):
    ids: Ints
    offsets: Ints | None  # each token's first and last character, exclusive


def _offsets(encoding: Any) -> Ints:
    flat = chain.from_iterable(encoding.offsets)
    return np.fromiter(flat, np.int64, 2 * len(encoding)).reshape(-1, 2)


class Tokenizer:
    """A private copy of a transformers tokenizer that treats special strings as plain text."""

    def __init__(self, tokenizer: Any, label: str) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise TailwhError(
                f"The tokenizer of {label} ({type(tokenizer).__name__}) reports no offsets, so "
                "tokens cannot be placed in the text. Convert it to a tokenizer.json."
            )
        self.label = label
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

    def encode(self, texts: list[str], *, offsets: bool) -> list[Encoded]:
        """Offsets are slow to read, and byte-level tokens can be placed by their lengths."""
        offsets = offsets or not self._byte_level
        encode = self._backend.encode_batch if offsets else self._backend.encode_batch_fast
        return [
            Encoded(np.array(encoding.ids, np.int64), _offsets(encoding) if offsets else None)
            for encoding in encode(texts, add_special_tokens=False)
        ]

    @cached_property
    def _bytes(self) -> pa.Array:
        return pa.array(self._pieces, pa.large_binary())

    def _bytes_left_of_character(self, ids: Ints) -> int:
        """How many UTF-8 continuation bytes these tokens begin with."""
        start = b"".join(self._pieces[token] for token in ids)
        return next((n for n, byte in enumerate(start) if byte & 0xC0 != 0x80), len(start))

    def bounds(self, text: Text, ids: Ints, offsets: Ints | None) -> Ints:
        """The bytes at which the tokens start, and the last ends. Offsets count characters."""
        if offsets is None:
            _, ends, spelled = self._bytes.take(ids).buffers()
            if spelled.equals(pa.py_buffer(text.data)):
                return np.frombuffer(ends, np.int64, len(ids) + 1)
            # A normaliser has changed this text.
            offsets = _offsets(self._backend.encode(text.data.decode(), add_special_tokens=False))
        return text.bounds(offsets, lambda at: self._bytes_left_of_character(ids[at : at + 3]))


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
