"""A model's tokenizer: its vocabulary, what it puts before a text, and two ways to encode."""

import copy
import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwh.ingest.text import specs
from tailwh.ingest.text.encoder import BackendEncoder, Encoder
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.identity import GGUF_MARK

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_BEGINS_WITH_SPACE, _ENDS_TEXT = 1, 2
_MARKUP_OR_SPACE = re.compile(rb"[<\[].*[>\]]|(\s|\xe2\x96\x81)*")


def same_ids(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Says whether an id means one token to both.

    Each is a run's manifest, or a tokenizer's `marks`.
    llama.cpp's rules cannot be compared with those of another, so there the vocabulary decides.
    """
    ids = {ours["tokenizer_id"], theirs["tokenizer_id"]}
    vocabularies = {ours.get("vocabulary_id"), theirs.get("vocabulary_id")}
    is_gguf = any(one.startswith(GGUF_MARK) for one in ids)
    return len(ids) == 1 or (is_gguf and len(vocabularies) == 1)


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves and the rest from U+0100 up."""
    unprintable = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return {256 + index: byte for index, byte in enumerate(unprintable)}


def _own_prefix(tokenizer: Any) -> tuple[int, ...]:
    encoded = tokenizer("a", return_special_tokens_mask=True)
    return tuple(encoded["input_ids"][: [*encoded["special_tokens_mask"], 0].index(0)])


class Tokenizer:
    """Encodes with private copies of a transformers tokenizer, which is `original`."""

    starts_conversations = False  # with the start token, even where the template has none

    def __init__(self, tokenizer: Any, label: str) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise TailwhError(
                f"The tokenizer of {label} ({type(tokenizer).__name__}) reports no offsets, so "
                "tokens cannot be placed in the text. Convert it to a tokenizer.json."
            )
        self.label, self.original = label, tokenizer
        self.chat_source = tokenizer  # whose chat template it takes
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        self._spec, self._vocab = specs.bare(spec), tokenizer.backend_tokenizer.get_vocab()
        self.size: int = max(self._vocab.values(), default=0) + 1
        self.id = specs.identity(spec, self._vocab)
        self.controls = specs.control_tokens(spec)
        self.added: dict[str, int] = {t["content"]: t["id"] for t in spec["added_tokens"]}
        self.unknown_id = specs.unknown_id(spec)
        self._byte_level = '"ByteLevel"' in json.dumps([spec["decoder"], spec["pre_tokenizer"]])

        plain = specs.without_controls(self._spec, self.controls)
        self.plain: Encoder = BackendEncoder(plain, special_tokens=False)  # special strings: text
        if not len(self.plain.ids(["a"])[0]):
            raise TailwhError(f"{label} has no usable tokenizer. Save its tokenizer beside it.")
        bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
        self.start_id: int | None = eos if bos is None else bos
        self.own_prefix = _own_prefix(tokenizer)
        self.adds_bos: bool = self.own_prefix == (bos,)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker makes it anew, since a pickled encoder forgets how it treats special strings."""
        return type(self), (self.original, self.label), {"id": self.id}

    def _ordinary_pieces(self) -> list[tuple[int, bytes]]:
        """Gives the pieces, less those that converters add, pad with or rewrite."""
        return [pair for pair in enumerate(self._pieces) if not _MARKUP_OR_SPACE.fullmatch(pair[1])]

    @cached_property
    def vocabulary_id(self) -> str:
        """The id is equal for a tokenizer and its conversion to GGUF, however each cuts a text."""
        return digest([(index, piece.hex()) for index, piece in self._ordinary_pieces()])

    @property
    def marks(self) -> dict[str, str]:
        """Gives what a run's manifest says of it."""
        return {"tokenizer_id": self.id, "vocabulary_id": self.vocabulary_id}

    def for_ids_of(self, tokenizer_id: str) -> "Tokenizer":
        """A run is known by the tokenizer that cut its text, though this one spells its ids."""
        if tokenizer_id == self.id:
            return self
        other = copy.copy(self)
        other.id = tokenizer_id
        return other

    @cached_property
    def special(self) -> Encoder:
        """Reads special strings as those tokens."""
        return BackendEncoder(self._spec, special_tokens=True)

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.controls)) or "(?!)")

    @cached_property
    def _pieces(self) -> list[bytes]:
        alphabet = _byte_level_alphabet()
        pieces = [b""] * self.size
        for piece, index in self._vocab.items():
            if self._byte_level and piece not in self.added:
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
        """Gives the tokens' texts, with NULL for a padding row of the head, which has no token."""
        return self._texts.take(pa.array(ids, mask=ids >= self.size))

    @cached_property
    def spellings(self) -> list[bytes]:
        """Gives what each token adds to a text.

        Some vocabularies mark the edges of words instead.
        """
        model, pieces = self._spec["model"], list(self._pieces)
        if ending := (model.get("end_of_word_suffix") or "").encode():
            pieces = [piece.replace(ending, b" ") for piece in pieces]
        elif not self._byte_level and "▁" not in self._vocab and self.plain.implies_spaces:
            continuing = (model.get("continuing_subword_prefix") or " ").encode()
            pieces = [
                piece.removeprefix(continuing) if piece.startswith(continuing) else b" " + piece
                for piece in pieces
            ]
        for text, index in self.controls.items():
            if index != self.unknown_id:
                pieces[index] = text.encode()
        return pieces

    @cached_property
    def _spelling_array(self) -> pa.Array:
        return pa.array([*self.spellings, b""], pa.large_binary())

    def spell(self, ids: Ints) -> tuple[NDArray[np.uint8], Ints]:
        """Gives the tokens' bytes, and where each starts and the last ends.

        A padding row has none.
        """
        _, edges, data = self._spelling_array.take(np.minimum(ids, self.size)).buffers()
        bounds = np.frombuffer(edges, np.int64, len(ids) + 1)
        return np.frombuffer(data, np.uint8, bounds[-1]), bounds

    @cached_property
    def adds_space(self) -> bool:
        """Says whether a text's first token begins with a space that the text does not have."""
        return self.spell(self.plain.ids(["a"])[0])[0].tobytes().startswith(b" ")

    @cached_property
    def joins_spaces(self) -> bool:
        """Says whether a space is usually part of the next word's token."""
        return any(piece[:1] == b" " and piece[1:2].isalpha() for piece in self.spellings)

    @property
    def _marks_word_ends(self) -> bool:
        return bool(self._spec["model"].get("end_of_word_suffix"))

    @property
    def _end_ids(self) -> list[int | None]:
        return [self.original.eos_token_id]

    def word_classes(self, turn_ends: Iterable[int] = ()) -> NDArray[np.int8]:
        """Gives each id 1 if it begins with a space, 2 if it ends the text or a turn, else 0."""
        classes = np.array([piece.startswith(b" ") for piece in self.spellings], np.int8)
        if self._marks_word_ends:
            classes[:] = _BEGINS_WITH_SPACE  # a word's last token says that it ends
        ends = [*self._end_ids, *turn_ends]
        classes[[index for index in ends if index is not None]] = _ENDS_TEXT
        return classes
