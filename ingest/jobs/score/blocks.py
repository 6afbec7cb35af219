"""What every scoring job does with a block: ask for its missing rows, and write them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tailwh.ingest.fill import Job, Work
from tailwh.ingest.readers import Reader
from tailwh.ingest.types import Block, Measure, Scores, Task
from tailwh.ingest.write.committer import Rows
from tailwh.ingest.write.tables import span_of
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.errors import Notify
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.ranges import Range

Outputs = dict[Measure, Output]
Wanted = dict[Measure, list[Range]]


def label_of(outputs: Outputs) -> str:
    return " + ".join(dict.fromkeys(output.run for output in outputs.values()))


def missing(outputs: Outputs, asked: list[Range]) -> Wanted:
    """Gives the rows that the outputs lack, by the ledgers as they are now."""
    covered = {measure: output.reloaded().ledger.covered for measure, output in outputs.items()}
    gaps = {m: [gap for span in asked for gap in ranges.gaps(covered[m], *span)] for m in outputs}
    return {measure: own for measure, own in gaps.items() if own}


def within(wanted: Wanted, start: int, end: int) -> Wanted:
    here = {measure: ranges.within(gaps, start, end) for measure, gaps in wanted.items()}
    return {measure: gaps for measure, gaps in here.items() if gaps}


def by_any(wanted: Wanted) -> list[Range]:
    return ranges.merge(chain(*wanted.values()))


class BlockWriter:
    """Makes each output's rows from a block and its scores."""

    def __init__(self, outputs: Outputs, readers: list[Reader], marks: Mapping[str, Any]) -> None:
        """`marks` go into every commit."""
        self._writers = {}
        for measure, output in outputs.items():
            model, tokenizer, _ = readers[measure.models[0]]
            label = output.label if output.oracle_run else model.label
            self._writers[measure] = Writer(
                output, measure, label, model.dtype, tokenizer.texts, marks, tokenizer.spellings
            )

    def rows(self, block: Block, wanted: Wanted, scores: Scores) -> Iterator[Rows]:
        spans = {gap: span_of(block, *gap) for gap in set(chain(*wanted.values()))}
        for measure, gaps in wanted.items():
            for gap in gaps:
                yield self._writers[measure].rows(spans[gap], scores)

    def work(self, block: Block, wanted: Wanted) -> Work:
        """`wanted` lies within the block."""
        starts = np.array([window.row for window in block.windows], np.int64)
        ends = starts + np.array([len(window.scored) for window in block.windows], np.int64)
        rows = sum(int((ends.clip(*gap) - starts.clip(*gap)).sum()) for gap in by_any(wanted))
        return Work(Task(block.windows, wanted, rows), partial(self.rows, block, wanted))


class GivenJob(Job):
    """Scores tokens that are given: a stored run's, or the prompts' real continuations."""

    def __init__(
        self,
        outputs: Outputs,
        readers: list[Reader],
        asked: list[Range],
        blocks: Callable[[list[Range]], Iterator[Block]],
        rows: int,
        marks: Mapping[str, Any],
    ) -> None:
        """`blocks` gives those with some of these row numbers. `rows` are about those `asked`."""
        self.label, self.outputs = label_of(outputs), list(outputs.values())
        self._outputs, self._readers, self._marks = outputs, readers, marks
        self._asked, self._blocks = asked, blocks
        lacking = ranges.size(by_any(missing(outputs, asked)))
        self._rows, self._expected = rows, rows * lacking // max(1, ranges.size(asked))

    def total_rows(self) -> int:
        return self._rows

    def expected(self) -> int:
        return self._expected

    def plan(self, notify: Notify) -> Iterator[Work]:
        if wanted := missing(self._outputs, self._asked):
            writer = BlockWriter(self._outputs, self._readers, self._marks)
            for block in self._blocks(by_any(wanted)):
                yield writer.work(block, within(wanted, block.start, block.end))
