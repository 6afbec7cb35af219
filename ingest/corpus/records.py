"""What every source gives: records, each with its place, within fixed limits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tailwh.ingest.corpus.options import FIELD_OPTIONS
from tailwh.warehouse.errors import TailwhError

MAX_CHARACTERS = 50_000_000
MAX_DEPTH = 500
PARTITION_BYTES = 2**23  # stored rows are numbered by the cuts, so this must not change

Record = tuple[str, Any]  # where it stands, for messages; a mapping, or the scored value alone


class Section(ABC):
    """A section is consecutive records that can be read and counted alone."""

    size: int  # roughly, in bytes of text

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def records(self) -> Iterator[Record]: ...


@dataclass
class Source:
    """A source gives records, and has a name and a hash of its content."""

    label: str
    stem: str  # for a run's default name
    content_id: Any
    records: Callable[[], Iterator[Record]]
    accepts: frozenset[str] = FIELD_OPTIONS
    size: int | None = None  # in whatever unit `position` counts
    position: Callable[[], int] | None = None  # None counts records
    revision: str | None = None
    sections: Callable[[], list[Section]] = list  # none, if it can only be read as a whole


def valid_text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8. They are spelt out, as in caf\\xe9."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def too_long(where: str) -> TailwhError:
    return TailwhError(
        f"{where} is longer than the limit of {MAX_CHARACTERS:,} characters per document. "
        "Split it; for a text file, --lines makes each line a document."
    )


def too_deep(where: str, limit: int = MAX_DEPTH) -> TailwhError:
    return TailwhError(f"{where} is nested more than {limit} levels deep. Flatten that record.")


def too_many_digits(where: str) -> TailwhError:
    return TailwhError(f"{where} holds a number of thousands of digits. Store it as text.")
