"""How an option is declared: a dataclass field annotated with `Option`.

The command line, its help and the Python keywords all follow from that.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from tailwh.warehouse.errors import TailwhError, unknown


class Option(NamedTuple):
    """An option's help, its check, and how it is typed on a command line."""

    group: str | None
    metavar: str | None
    help: str
    check: Callable[[str, Any], None] | None = None  # gets the flag, and any value but None
    typed_as: Any = None  # its type on the command line, if that differs
    parse: Callable[[Any], Any] | None = None  # from what was typed
    typed_default: str | None = None


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def declared(options: Any) -> Iterator[tuple[Any, Option]]:
    """Gives the fields that the command line has too."""
    for field in fields(options):
        for option in getattr(field.type, "__metadata__", ()):
            yield field, option


@dataclass(frozen=True, kw_only=True)
class Options:
    """A dataclass of options, which checks them when it is made."""

    def __post_init__(self) -> None:
        for field, option in declared(self):
            value = getattr(self, field.name)
            if option.check and value is not None:
                option.check(flag_of(field.name), value)


def count(flag: str, value: Any) -> None:
    if not isinstance(value, int) or not 1 <= value < 2**62:
        raise TailwhError(f"{flag} must be a whole number from 1 up, not {value}.")


def must(be: str, holds: Callable[[Any], Any]) -> Callable[[str, Any], None]:
    def check(flag: str, value: Any) -> None:
        if not holds(value):
            raise TailwhError(f"{flag} must be {be}, not {value!r}.")

    return check


def one_of(what: str, *choices: str) -> Callable[[str, Any], None]:
    def check(_: str, value: Any) -> None:
        if value not in choices:
            raise unknown(what, str(value), choices)

    return check


def key_values(settings: Iterable[str], flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (equals and key.strip()):
            raise TailwhError(f"{flag} takes KEY=VALUE, not {setting!r}.")
        if key in found:
            raise TailwhError(f"{flag} sets {key} twice. Give it once.")
        found[key] = value
    return found
