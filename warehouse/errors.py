"""What the user is told: mistakes that they can fix, and notices."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any

Notify = Callable[[str], None]


class TailwhError(Exception):
    """The message names the cause and the fix."""


def ignore(message: str) -> None:
    """This is the `Notify` that tells nobody."""


class _Notice(str):
    """A message that stands for all of its kind, also when it is passed on."""

    kind: str


class Notices:
    """A `Notify` that passes on each kind of notice once. By default its kind is its text."""

    def __init__(self, notify: Notify) -> None:
        self.notify = notify
        self._given: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process it is silent, until that gives it a `notify` of its own."""
        return Notices, (ignore,), {"_given": self._given}

    def __call__(self, message: str) -> None:
        self.once(getattr(message, "kind", message), message)

    def once(self, kind: str, message: str) -> None:
        if kind not in self._given:
            self._given.add(kind)
            notice = _Notice(message)
            notice.kind = kind
            self.notify(notice)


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
