"""Mistakes that the user can fix."""

import difflib
from collections.abc import Callable, Iterable

Notify = Callable[[str], None]


class TailwhError(Exception):
    """The message names the cause and the fix."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> TailwhError:
    valid = sorted(choices)
    if not valid:
        return TailwhError(f"Unknown {kind} {name!r}: there are none.")
    if close := difflib.get_close_matches(name, valid, n=3, cutoff=0.6):
        return TailwhError(f"Unknown {kind} {name!r}. Did you mean {' or '.join(close)}?")
    return TailwhError(f"Unknown {kind} {name!r}. Choose from: {', '.join(valid)}.")


def missing_extra(feature: str, extra: str) -> TailwhError:
    return TailwhError(
        f"{feature} needs the {extra!r} extra. In tailwh's checkout run: pip install '.[{extra}]'"
    )


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
