"""Where the bytes that tokens spell lie in their text, for a tokenizer that gives no offsets."""

import numpy as np

from tailwh.ingest.types import Ints

_SPACES = b" \t\n\r\v\f"
_SPACE_MARK = "▁".encode()
_ANCHOR, _REACH, _STRETCH = 3, 256, 1024


def _agreeing(text: bytes, spelt: bytes, at: int, done: int) -> int:
    """Says how many bytes are the same from these places on, up to a limit."""
    most = min(len(text) - at, len(spelt) - done, _STRETCH)
    same = np.frombuffer(text, np.uint8, most, at) == np.frombuffer(spelt, np.uint8, most, done)
    return most if same.all() else int(same.argmin())


def _changed(text: bytes, spelt: bytes, at: int, done: int) -> tuple[int, int]:
    """Finds the fewest bytes of each after which both go on alike, or have both ended."""
    rest = len(text) - at, len(spelt) - done
    found = [rest] if max(rest) <= _REACH else []
    for skipped in range(min(_REACH, rest[1])):
        if found and skipped >= min(map(sum, found)):
            break
        anchor = spelt[done + skipped : done + skipped + _ANCHOR]
        place = text.find(anchor, at + (skipped == 0), at + _REACH)
        if place >= 0 and anchor[0] & 0xC0 != 0x80:
            found.append((place - at, skipped))
    return min(found, key=sum, default=(1, 1))


def _difference(text: bytes, spelt: bytes, at: int, done: int, lacking: bytes) -> tuple[int, int]:
    """Says how many bytes of the text, where the two part, became how many of the spelling."""
    if text[at] in lacking:
        return 1, 0
    if text[at] in _SPACES:
        return 1, int(spelt[done] in _SPACES)
    if spelt[done] == ord(" ") and text.startswith(_SPACE_MARK, at):
        return len(_SPACE_MARK), 1
    return _changed(text, spelt, at, done)


def align(text: bytes, spelt: bytes, lacking: bytes) -> tuple[Ints, Ints]:
    """Gives each byte of the spelling the start and end of the text's bytes that it stands for.

    `lacking` are the bytes that the tokenizer drops, since it has no token for them.
    """
    starts, ends = np.full((2, len(spelt)), len(text))
    at = done = 0
    while at < len(text) and done < len(spelt):
        if text[at] == spelt[done]:
            theirs = ours = _agreeing(text, spelt, at, done)
        else:
            theirs, ours = _difference(text, spelt, at, done, lacking)
        steps = np.arange(ours + 1) * theirs
        starts[done : done + ours] = at + steps[:-1] // max(ours, 1)
        ends[done : done + ours] = at - (-steps[1:] // max(ours, 1))
        at, done = at + theirs, done + ours
    return starts, ends
