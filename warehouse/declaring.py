"""What a column's declaration says, and the keys that most tables share."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Column:
    """A column's name, type and meaning, and how it is stored."""

    name: str
    type: str
    meaning: str
    derived: str | None = None  # SQL over stored columns; None if the column itself is stored
    hidden: bool = False
    optional: bool = False  # NULL where a writer gives none
    from_text: bool = False  # rather than from a kernel
    counter: bool = False  # rises in small steps, so it is stored as differences
    bounds: tuple[float, float] = (-inf, inf)  # that rounding must not carry a value across


def place(name: str, type: str, meaning: str) -> Column:
    return Column(name, type, meaning, from_text=True, counter=True)


def mass(name: str, meaning: str, type: str = "FLOAT") -> Column:
    return Column(name, type, meaning, bounds=(0, 1))


def logprob(name: str, meaning: str) -> Column:
    return Column(name, "FLOAT", meaning, bounds=(-inf, 0))


RUN = Column("run", "VARCHAR", "The run's name")
DOC = place("doc", "BIGINT", "The document's position in the corpus, from 0")
POS = place("pos", "INTEGER", "The token's position in the document, from 0")
