"""The columns that rows get from their text: spans and words, for many documents at once."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwh.ingest.text.spans import SPACES, Mask, Placed, Texts, covered
from tailwh.ingest.types import Columns, Ints

_TRIM = pc.TrimOptions(SPACES)


class Stretches(NamedTuple):
    """Runs of tokens that get rows: one for a text, and one per turn for a conversation."""

    document: Ints
    first: Ints  # among all the tokens
    last: Ints  # exclusive
    low: Ints  # among all the bytes
    high: Ints
    origin: Ints  # the byte at which its document's text starts


class WordEnds(NamedTuple):
    """It says where each word ends, but for the last of a stretch, which takes all that is left."""

    at: Ints
    before: Ints  # per stretch, how many of them earlier stretches have


def word_ends(placed: Placed, stretches: Stretches, controls: Mask) -> WordEnds:
    """Words lie between whitespace, and a control token is a word of its own."""
    texts = placed.texts
    ink = ~texts.per_byte(texts.is_space) & covered(len(texts.data), stretches.low, stretches.high)
    stops = np.append(~ink, True)
    for forced in (stretches.high, placed.starts[controls], placed.ends[controls]):
        stops[forced] = True
    ends = np.flatnonzero(ink & stops[1:]) + 1
    stretch = np.searchsorted(stretches.high, ends)
    inner = ends[:-1][stretch[:-1] == stretch[1:]]
    return WordEnds(inner, np.searchsorted(inner, stretches.low, side="right"))


def _cut_out(texts: Texts, starts: Ints, ends: Ints) -> pa.Array:
    """Gives these ranges of bytes as trimmed text. A character that an edge splits is left out."""
    byte_at, offsets = texts.byte_at, np.zeros(2 * len(starts) + 1, np.int64)
    offsets[1::2] = byte_at[np.searchsorted(byte_at, starts)]
    offsets[2::2] = byte_at[np.searchsorted(byte_at, ends, side="right") - 1]
    buffers = [None, pa.py_buffer(np.maximum.accumulate(offsets)), pa.py_buffer(texts.data)]
    gaps_and_words = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
    return pc.utf8_trim(gaps_and_words.take(np.arange(1, len(offsets) - 1, 2)), options=_TRIM)


def spread(values: pa.Array, where: Mask) -> pa.Array:
    """Puts the strings in turn at these places, and NULL at the others.

    Arrow's `take` would reserve the mean length for every place, which a long word makes quadratic.
    """
    offsets = np.zeros(len(where) + 1, np.int64)
    offsets[1:][where] = pc.binary_length(values).to_numpy()
    valid = np.packbits(where, bitorder="little")
    buffers = [pa.py_buffer(valid), pa.py_buffer(offsets.cumsum()), values.buffers()[2]]
    return pa.Array.from_buffers(pa.large_string(), len(where), buffers)


def row_columns(placed: Placed, stretches: Stretches, words: WordEnds, skipped: Mask) -> Columns:
    """Gives a value for each token of the stretches.

    `skipped` says whose first token has no row.
    """
    counts = stretches.last - stretches.first
    opens, stretch = counts.cumsum() - counts, np.repeat(np.arange(len(counts)), counts)
    tokens = np.arange(counts.sum()) + (stretches.first - opens)[stretch]
    starts, ends = (np.maximum(at[tokens], stretches.low[stretch]) for at in placed.seen_spans())

    word = np.searchsorted(words.at, starts, side="right") + stretch
    first_word = words.before + np.arange(len(counts))
    documents_first = first_word[np.searchsorted(stretches.document, stretches.document)]
    is_last = word != np.append(word[1:], -1)
    whole = is_last & ~np.isin(word, word[opens[skipped]])
    if placed.unseen is not None:
        ink = placed.unseen & ~placed.texts.per_byte(placed.texts.is_space)
        hidden = np.flatnonzero(ink & covered(len(ink), stretches.low, stretches.high))
        own = np.searchsorted(stretches.high, hidden, side="right")
        whole &= ~np.isin(word, np.searchsorted(words.at, hidden, side="right") + own)
    text = _cut_out(placed.texts, starts[np.searchsorted(word, word[whole])], ends[whole])
    return {
        "token_id": placed.ids[tokens],
        "byte_start": starts - stretches.origin[stretch],
        "byte_end": ends - stretches.origin[stretch],
        "word_pos": word - documents_first[stretch],
        "word": spread(text, whole),
    }
