"""Text on a terminal stays text: nothing from a corpus or a name can act as a control code."""

import errno
import math
import os
import re
import sys

WIDTH = 100

# C0 and C1 controls, line separators, and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible(text: str) -> str:
    """Makes text inert, and shows the spaces at either end, which tell ' the' from 'the'."""
    return re.sub(r"^\s+|\s+$", lambda match: "␣" * len(match[0]), inert(text))


def notice(message: str) -> None:
    print("\n".join(map(inert, message.split("\n"))), file=sys.stderr, flush=True)


def cause_of(error: OSError) -> str:
    """Gives an error's cause in words, without its number."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full ({os.strerror(error.errno)})"
    return error.strerror or str(error)


def timed(verb: str, tokens: int, seconds: float) -> str:
    """The time has three digits, so that it agrees with the rate however short it is."""
    decimals = max(0, 2 - math.floor(math.log10(seconds)))
    return (
        f"{verb} {tokens:,} tokens in {seconds:,.{decimals}f} s ({tokens / seconds:,.0f} tokens/s)."
    )
