"""The plain types through which the stages meet: document, sequence, window, block and scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tailwh.warehouse.errors import Notify
from tailwh.warehouse.storage.ranges import Range

Ints = NDArray[np.int64]
Columns = dict[str, Any]  # numpy or Arrow arrays of one length
Advance = Callable[[int], None]  # moves the progress bar on by so many tokens


class Observer(Protocol):
    """An observer watches a command. It gives each notice once."""

    @property
    def notice(self) -> Notify: ...

    def stage(self, description: str) -> None: ...

    def progress(self, label: str, done: int, total: int | None) -> None: ...


class Word(NamedTuple):
    """A row of a word table: the word, and its other fields as JSON."""

    text: str
    meta: str


class Choice(NamedTuple):
    """A document's place among the continuations of one prompt, as `documents` stores it."""

    choice: int
    choices: int
    choice_text: str
    is_right: bool | None
    question_id: str


class Document(NamedTuple):
    """What the model reads as one text: plain text, a conversation, ids or words."""

    text: str
    prompt: str | None
    meta: str
    where: str = ""  # its record, for messages
    messages: list[dict[str, Any]] | None = None
    tools: list[Any] | None = None
    ids: Ints | None = None
    prompt_ids: Ints | None = None
    words: list[Word] | None = None
    prompt_messages: int | None = None  # how many of the first messages get no rows
    template_variables: dict[str, Any] | None = None
    logprobs: NDArray[np.float32] | None = None  # of `ids`, where they are imported
    choice: Choice | None = None


class Documents(Protocol):
    """It gives documents in order, and can be read more than once."""

    label: str

    def __iter__(self) -> Iterator[Document]: ...

    def fraction_read(self) -> float | None: ...


@dataclass
class TokenSequence:
    """A document as the model reads it. Each model writes its own prefix over the first ids."""

    document: Document
    ids: Ints
    intervals: list[Range]  # the indices of the ids that get rows
    first_pos: int
    text_columns: Callable[[], Columns]  # a value per row; made only where the rows are written
    doc: int = 0
    first_row: int = 0

    def __post_init__(self) -> None:
        self.rows = sum(end - start for start, end in self.intervals)


class Window(NamedTuple):
    """One input to the model. A long document needs several."""

    tokens: Ints  # the input, then the last target
    scored: Ints  # the places in the input whose next token gets a row
    prefixed: bool  # whether the model's prefix replaces the first tokens
    doc: int
    pos: int  # of its first row
    row: int
    closes: bool = False  # whether its last place predicts what follows the document's last row

    @property
    def length(self) -> int:
        return len(self.tokens) - 1


class Tree(NamedTuple):
    """A tree holds windows that begin alike, with each shared token once.

    Its nodes are in depth-first order, so node j is above node i if j < i < ends[j].
    """

    tokens: Ints
    depths: Ints  # a node's position in each window that has it
    ends: Ints  # the index after its last descendant


@dataclass
class Block:
    """A block is adjacent rows whose windows are batched together. Their numbers may have holes."""

    unit: int
    start: int
    end: int
    windows: list[Window] = field(default_factory=list)
    sequences: list[TokenSequence] = field(default_factory=list)
    origin: int = 0  # the first number of its partition

    @property
    def rows_end(self) -> int:
        """Gives the number after its last row."""
        return self.windows[-1].row + len(self.windows[-1].scored) if self.windows else self.start


class Measure(NamedTuple):
    """What is computed for one output: its kind, and the indices of the models that it needs."""

    kind: str
    models: tuple[int, ...]

    def column(self, name: str) -> "Measure":
        """Gives a column of this output that is computed apart from the others."""
        return self._replace(kind=f"{self.kind}.{name}")


class Task(NamedTuple):
    """The part of a block that travels to a scorer."""

    windows: list[Window]
    wanted: dict[Measure, list[Range]]
    rows: int  # that some output wants


class Result(NamedTuple):
    """A result has rising row numbers and their values, as an Arrow table or an array of lines."""

    rows: Ints
    values: Any

    def within(self, start: int, end: int) -> "Result":
        first, last = np.searchsorted(self.rows, [start, end])
        return Result(self.rows[first:last], self.values[first:last])


@dataclass
class Scores:
    """A task's results. From a GPU they may still be on their way."""

    device: str
    batch_tokens: int
    arithmetic: dict[int, str]  # of each model
    download: Callable[[], dict[Measure, Result]] | None
    heads: dict[int, bytes] = field(default_factory=dict)  # saved, where states need them
    _results: dict[Measure, Result] = field(default_factory=dict)

    def wait(self) -> "Scores":
        """Afterwards it holds nothing on a device, and can be sent to another process."""
        if self.download:
            self._results, self.download = self.download(), None
        return self

    def result(self, measure: Measure, start: int, end: int) -> Result:
        """Gives the result of the rows from `start` to `end`, which may be none."""
        nothing = Result(np.empty(0, np.int64), np.empty(0))
        return self.wait()._results.get(measure, nothing).within(start, end)

    def facts(self, measure: Measure) -> dict[str, Any]:
        """Says how a measure's rows were computed, for their commits."""
        arithmetic = sorted({self.arithmetic[index] for index in measure.models})
        return {
            "devices": [self.device],
            "batch_tokens": self.batch_tokens,
            "arithmetic": arithmetic,
        }
