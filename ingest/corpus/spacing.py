"""Whether readers saw a space between two words of a table."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tailwh.ingest.corpus.fields import is_null
from tailwh.warehouse.errors import Notices, TailwhError

# Thai, Lao, Tibetan, Myanmar, Khmer, Han, kana, and their punctuation. Korean has spaces.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3001-\u312f\u3190-\u31ff\u3400-\u9fff\uf900-\ufaff"
    "\uff01-\uff9f\U00020000-\U000323af]"
)
_CLITIC = re.compile(r"n['’]t|['’](s|re|ve|ll|d|m)", re.IGNORECASE)
_CLINGING = re.compile(_CLITIC.pattern + r"|[.,;:?!)\]]", re.IGNORECASE)
_SPELT = {
    **dict.fromkeys(["true", "yes", "y", "1", "1.0", "_"], True),
    **dict.fromkeys(["false", "no", "n", "0", "0.0"], False),
}


def read_space(value: Any, where: str, field: str) -> bool | None:
    """Reads whether a space follows, also as spaCy's whitespace_ and CoNLL-U's MISC say it.

    None leaves it to the script.
    """
    if is_null(value):
        return None
    text = str(value).casefold()
    if not text.strip():
        return bool(text)
    if "=" in text:
        return "spaceafter=no" not in text.split("|")
    if text.strip() not in _SPELT:
        raise TailwhError(
            f"{where}: {field!r} holds {value!r:.40}, which does not say whether a space follows. "
            "Use true and false."
        )
    return _SPELT[text.strip()]


def _by_script(before: str, after: str, *, mostly_unspaced: bool) -> bool:
    """A foreign word takes on the habits of the text around it."""
    unspaced = [bool(_UNSPACED.match(character)) for character in (before[-1], after[0])]
    if mostly_unspaced:
        return not any(unspaced) and before[-1].isalnum() and after[0].isalnum()
    return not all(unspaced)


def join_words(
    words: Sequence[tuple[str, bool | None]], where: str, notices: Notices, *, is_treebank: bool
) -> str:
    """Each word comes with whether a space follows it."""
    words = [pair for pair in words if pair[0]]
    lettered = [word for word, _ in words if any(map(str.isalpha, word))]
    mostly_unspaced = 2 * sum(bool(_UNSPACED.search(word)) for word in lettered) > len(lettered)
    parts = []
    for (word, space), (following, _) in pairwise(words):
        if space is None:
            space = _by_script(word, following, mostly_unspaced=mostly_unspaced)
            if space and _CLINGING.fullmatch(following):
                notices.once(
                    "treebank",
                    f"{where}: the model reads {word + ' ' + following!r}, with a space. If "
                    "readers saw none, say where spaces go with --space-field.",
                )
        elif space and is_treebank and _CLITIC.fullmatch(following):
            notices.once(
                "no range",
                f"Warning: {where}: the model reads {word + ' ' + following!r}, with a space. If "
                "you removed the rows of multiword tokens, with an ID such as 1-2, put them back.",
            )
        parts.append(word + " " * space)
    return "".join([*parts, *(word for word, _ in words[-1:])])
