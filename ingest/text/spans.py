"""Where tokens lie in their texts. Many documents are placed at once, as one long text."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.text.encoder import Encoder
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.types import Ints

Mask = NDArray[np.bool_]

_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_LAST_SPACE + 2)])
SPACES = "".join(map(chr, np.flatnonzero(_IS_SPACE)))
_UNDECODED = re.compile("[\udc80-\udcff]+")


class Texts:
    """It holds texts end to end. Every place counts from the start of the first."""

    def __init__(self, texts: list[str]) -> None:
        self.texts, self.joined = texts, "".join(texts)
        self.data = np.frombuffer(self.joined.encode(), np.uint8)
        # The byte at which each character starts, and the last ends.
        self.byte_at = np.flatnonzero(np.append(self.data & 0xC0 != 0x80, True))
        self.character_edges = np.cumsum([0, *map(len, texts)])
        self.edges: Ints = self.byte_at[self.character_edges]

    @cached_property
    def codes(self) -> NDArray[np.uint32]:
        return np.frombuffer(self.joined.encode("utf-32-le"), np.uint32)

    @cached_property
    def is_space(self) -> Mask:
        """Says for each character whether it is whitespace."""
        return _IS_SPACE.take(self.codes, mode="clip")

    def per_byte(self, characters: Mask) -> Mask:
        return np.repeat(characters, np.diff(self.byte_at))


@dataclass
class Placed:
    """It holds tokens, with their spans of bytes."""

    texts: Texts
    ids: Ints
    edges: Ints  # where each text's tokens start, and the last's end
    starts: Ints  # per token, in bytes; they tile each text that has a token
    ends: Ints
    unseen: Mask | None = None  # per byte: whether it is hidden from the model

    def seen_spans(self) -> tuple[Ints, Ints]:
        """Each span starts at its first byte that the model saw, and is as long as what it saw."""
        if self.unseen is None:
            return self.starts, self.ends
        seen = np.append(np.flatnonzero(~self.unseen), len(self.unseen))
        first, last = np.searchsorted(seen, self.starts), np.searchsorted(seen, self.ends)
        starts = np.where(first < last, seen[first], self.starts)
        return starts, starts + last - first


def covered(size: int, starts: Ints, ends: Ints) -> Mask:
    """Says which of `size` places lie in any of these ranges."""
    steps = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return np.asarray(steps.cumsum()[:-1] > 0)


def _spell(tokenizer: Tokenizer, ids: Ints, firsts: Ints) -> tuple[NDArray[np.uint8], Ints]:
    """Gives the tokens' bytes and bounds, less the space that begins each token in `firsts`."""
    data, bounds = tokenizer.spell(ids)
    at = bounds[firsts][bounds[firsts] < bounds[firsts + 1]]
    spaces = at[data[at] == ord(" ")]
    return np.delete(data, spaces), bounds - np.searchsorted(spaces, bounds)


def place(tokenizer: Tokenizer, encoder: Encoder, texts: Texts, ids: Ints, edges: Ints) -> Placed:
    """Places tokens by their lengths where they spell the texts, since offsets are slow to read."""
    lengths = np.diff(tokenizer.spell(ids)[1][edges])
    data, bounds = _spell(tokenizer, ids, edges[:-1][lengths == np.diff(texts.edges) + 1])
    exact = np.array_equal(data, texts.data) and np.array_equal(bounds[edges], texts.edges)
    if exact and not (ids == tokenizer.unknown_id).any():
        return Placed(texts, ids, edges, bounds[:-1], bounds[1:])
    return place_by_offsets(tokenizer, encoder, texts, ids, edges)


def place_by_offsets(
    tokenizer: Tokenizer, encoder: Encoder, texts: Texts, ids: Ints, edges: Ints
) -> Placed:
    counts, byte_at = np.diff(edges), texts.byte_at
    offsets = encoder.offsets(texts.texts, ids)
    first, last = (offsets + np.repeat(texts.character_edges[:-1], counts)[:, None]).T
    previous = np.append(0, last)[:-1]
    # Of text that no token claims, a merged accent goes to the last, and from a space on, the next.
    spaces = np.append(np.flatnonzero(texts.is_space), len(texts.codes))
    starts = byte_at[np.minimum(spaces[np.searchsorted(spaces, previous)], first)]
    # Tokens that split a character all claim the whole of it.
    split = np.flatnonzero(first < previous)
    data, bounds = tokenizer.spell(ids)
    whole = np.flatnonzero(np.append(data & 0xC0 != 0x80, True))
    left = whole[np.searchsorted(whole, bounds[split])] - bounds[split]
    inside = np.maximum(byte_at[first[split] + 1] - left, byte_at[first[split]])
    starts[split] = np.where(left > 0, inside, byte_at[first[split]])

    starts[edges[:-1][counts > 0]] = texts.edges[:-1][counts > 0]
    starts = np.maximum.accumulate(starts)
    ends = np.append(starts, 0)[1:]
    ends[edges[1:][counts > 0] - 1] = texts.edges[1:][counts > 0]
    unseen = _unseen(encoder, texts, first, last, ids == tokenizer.unknown_id)
    return Placed(texts, ids, edges, starts, ends, texts.per_byte(unseen) if unseen.any() else None)


def _unseen(encoder: Encoder, texts: Texts, first: Ints, last: Ints, unknown: Mask) -> Mask:
    """Says of each character whether the tokenizer dropped it or gave its unknown token."""
    size, is_space = len(texts.codes), texts.is_space
    lost_spaces = is_space & ~covered(size, first, last)
    if encoder.implies_spaces:
        lost_spaces[first[first > 0] - 1] = False  # one space before a word is understood
    vanishing = encoder.vanishing(np.unique(texts.codes[~is_space]).tolist())
    unseen = lost_spaces | np.isin(texts.codes, vanishing)
    return np.asarray(unseen | covered(size, first[unknown], last[unknown]))


def _readable(data: bytes, bounds: Ints) -> tuple[str, Ints]:
    """Ids may spell bytes that are no UTF-8. Those become U+FFFD, and the bounds move along."""
    try:
        return data.decode(), bounds
    except UnicodeDecodeError:
        escaped = data.decode(errors="surrogateescape")
    before, after, done = [0], [0], 0
    for run in _UNDECODED.finditer(escaped):
        sound = len(escaped[done : run.start()].encode())
        replaced = run[0].encode(errors="surrogateescape").decode(errors="replace").encode()
        before += [before[-1] + sound, before[-1] + sound + len(run[0])]
        after += [after[-1] + sound, after[-1] + sound + len(replaced)]
        done = run.end()
    text = data.decode(errors="replace")
    moved = np.interp(bounds, [*before, len(data)], [*after, len(text.encode())])
    return text, moved.round().astype(np.int64)


def decode(tokenizer: Tokenizer, ids: Ints, edges: Ints, firsts: Ints) -> Placed:
    """Gives the texts that ids spell. `firsts` are the tokens that begin a sequence."""
    data, bounds = _spell(tokenizer, ids, firsts if tokenizer.adds_space else firsts[:0])
    texts, starts, size = [], np.zeros(len(ids) + 1, np.int64), 0
    for low, high in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        own = bounds[low : high + 1]
        text, own = _readable(data[own[0] : own[-1]].tobytes(), own - own[0])
        starts[low : high + 1] = own + size
        texts.append(text)
        size += own[-1]
    return Placed(Texts(texts), ids, edges, starts[:-1], starts[1:])
