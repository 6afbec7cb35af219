"""Where a document's tokens lie in its text, and which words they make."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwh.ingest.stages import Columns, Ints

_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_LAST_SPACE + 2)])
_TRIM = pc.TrimOptions("".join(map(chr, np.flatnonzero(_IS_SPACE))))


class Text:
    def __init__(self, text: str) -> None:
        self.data = text.encode()
        starts = np.frombuffer(self.data + b"\0", np.uint8) & 0xC0 != 0x80
        self._byte_at = np.flatnonzero(starts)  # of each character, and of the end
        codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        self._is_space = np.append(_IS_SPACE.take(codes, mode="clip"), True)

    def bounds(self, offsets: Ints, bytes_left: Callable[[int], int]) -> Ints:
        """From character offsets. `bytes_left` counts a token's bytes that finish a character."""
        byte_at, ends, starts = self._byte_at, offsets[:-1, 1], offsets[1:, 0]
        # Of text that no token claims, a space goes to the next one, a merged accent to the last.
        cuts = np.where(self._is_space[ends], ends, starts)
        bounds = np.concatenate([[0], byte_at[cuts], byte_at[-1:]])
        # Tokens that split a character all claim the whole of it.
        for token in np.flatnonzero(starts < ends) + 1:
            character, left = offsets[token, 0], bytes_left(int(token))
            bounds[token] = byte_at[character + 1] - left if left else byte_at[character]
        return np.maximum.accumulate(bounds)

    def spans(self, bounds: Ints, first_scored: int) -> Columns:
        """Token i covers the bytes from bounds[i] to bounds[i + 1]. A word is on its last token."""
        byte_at, is_space = self._byte_at, self._is_space
        word_ends = byte_at[np.flatnonzero(~is_space[:-1] & is_space[1:]) + 1]
        word_pos = np.searchsorted(word_ends[:-1], bounds[:-1], side="right")
        is_last = np.append(word_pos[1:] != word_pos[:-1], True)
        # Words alternate with the characters that their edges split, which belong to neither.
        edges = bounds[1:-1][is_last[:-1]]
        after = np.searchsorted(byte_at, edges)
        offsets = np.zeros(2 * len(edges) + 2, np.int64)
        offsets[1:-1:2] = byte_at[after - (byte_at[after] != edges)]
        offsets[2::2], offsets[-1] = byte_at[after], len(self.data)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        pieces = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
        word = np.cumsum(is_last) - 1
        words = pieces.take(pa.array(2 * word, mask=~is_last | (word < first_scored)))
        return {
            "byte_start": bounds[:-1],
            "byte_end": bounds[1:],
            "word_pos": word_pos,
            "word": pc.utf8_trim(words, options=_TRIM),
        }
