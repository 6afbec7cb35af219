"""The job that draws samples, and the row numbers of generated text.

Each sample owns a fixed range of row numbers, whatever its length. So its rows have their numbers
before any other sample is drawn, and shards need not meet.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tailwh.ingest.fill import Job, Work
from tailwh.ingest.jobs.generate.drawing import DRAWN, DrawTask
from tailwh.ingest.jobs.generate.prompts import Prompt, Prompts
from tailwh.ingest.jobs.generate.runs import STEPS, TOKENS, Text, rows_per_sample
from tailwh.ingest.jobs.score.blocks import (
    BlockWriter,
    GivenJob,
    Outputs,
    Wanted,
    by_any,
    missing,
    within,
)
from tailwh.ingest.jobs.stored import StoredSequences
from tailwh.ingest.readers import Reader
from tailwh.ingest.shards import Shard
from tailwh.ingest.text.planner import windows_of
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Block, Scores, TokenSequence
from tailwh.ingest.write.committer import Rows
from tailwh.warehouse.errors import Notify
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ranges import Range


def _asked(outputs: Outputs, samples: int, shard: Shard) -> list[Range]:
    """Makes the outputs complete with so many samples. Gives this shard's row numbers."""
    room = rows_per_sample(outputs[TOKENS])
    for output in outputs.values():
        ledger = output.reloaded().ledger
        if not ledger.complete or ranges.gaps(ledger.covered, 0, samples * room):
            ledger.set_end(ledger.raised_limit(samples * room) or 0)
    return [(first * room, end * room) for first, end in shard.samples(samples)]


def _batches(samples: int, shard: Shard, size: int) -> Iterator[Range]:
    """The batches never depend on what is stored, so a resumed run repeats itself."""
    for start, end in shard.samples(samples):
        yield from ((first, min(first + size, end)) for first in range(start, end, size))


def _block(sequences: list[TokenSequence], first: int, room: int, windowing: Windowing) -> Block:
    """Numbers these sequences as the samples from `first` on."""
    block = Block(0, first * room, (first + len(sequences)) * room, sequences=sequences)
    for doc, sequence in enumerate(sequences, first):
        # A document without rows is stored with the row number before its own.
        sequence.doc, sequence.first_row = doc, doc * room + (not sequence.rows)
        block.windows += windows_of(sequence, windowing)
    return block


def given_samples(
    outputs: Outputs,
    readers: list[Reader],
    read: Callable[[int, int], list[TokenSequence]],
    text: Text,
    size: int,
    shard: Shard,
) -> Job:
    """Scores the samples that `read` gives for a range of them, so many at a time."""
    room, asked = rows_per_sample(outputs[TOKENS]), _asked(outputs, text.samples, shard)

    def blocks(wanted: list[Range]) -> Iterator[Block]:
        for first, end in _batches(text.samples, shard, size):
            if ranges.within(wanted, first * room, end * room):
                yield _block(read(first, end), first, room, readers[0].windowing)

    rows = text.run.reloaded().ledger.rows or text.samples * rows_per_sample(text.run)
    return GivenJob(outputs, readers, asked, blocks, rows // shard.of, {})


class DrawJob(Job):
    """A batch at a time for all samplers, so that they share its prompts and advance alike."""

    label = "Generating"

    def __init__(
        self,
        texts: list[Text],
        readers: list[Reader],
        cutter: Prompts,
        prompts: list[Prompt],
        size: int,
        shard: Shard,
    ) -> None:
        """`prompts` has one for each sample."""
        self.outputs = [output for text in texts for output in text.outputs.values()]
        self._texts, self._readers, self._cutter, self._prompts = texts, readers, cutter, prompts
        self._batches = list(_batches(len(prompts), shard, size))
        self._room = rows_per_sample(texts[0].run)
        self._asked = [_asked(text.outputs, len(prompts), shard) for text in texts]
        self._expected = sum(ranges.size(by_any(wanted)) for wanted in self._missing())

    def _missing(self) -> list[Wanted]:
        return [missing(t.outputs, rows) for t, rows in zip(self._texts, self._asked, strict=True)]

    def expected(self) -> int:
        return self._expected

    def plan(self, notify: Notify) -> Iterator[Work]:
        """Samples that are stored already are drawn again with their stored tokens."""
        writers = [BlockWriter(text.outputs, self._readers, {}) for text in self._texts]
        runs = [StoredSequences(text.run.reloaded()) for text in self._texts]
        arms = list(zip(self._texts, self._missing(), writers, runs, strict=True))
        for first, end in self._batches:
            numbers = first * self._room, end * self._room
            prompts = [prompt.ids for prompt in self._prompts[first:end]]
            for text, wanted, writer, run in arms:
                if here := within(wanted, *numbers):
                    stored = {s.doc: s.ids[s.intervals[0][0] :] for s in run.within(*numbers)}
                    sampler = text.sampler if TOKENS in here or STEPS in here else None
                    task = DrawTask(first, prompts, sampler, stored, list(here))
                    yield Work(task, partial(self._rows, writer, (first, end), here))

    def _rows(
        self, writer: BlockWriter, samples: Range, wanted: Wanted, scores: Scores
    ) -> Iterator[Rows]:
        first, end = samples
        rows, ids = scores.result(DRAWN, first * self._room, end * self._room)
        drawn = np.split(ids, np.searchsorted(rows, np.arange(first + 1, end) * self._room))
        sequences = self._cutter.continued(self._prompts[first:end], drawn)
        block = _block(sequences, first, self._room, self._readers[0].windowing)
        # All else follows the stored samples. So it must never be stored without them.
        for made in writer.rows(block, {m: g for m, g in wanted.items() if m == TOKENS}, scores):
            yield made._replace(at_once=True)
        yield from writer.rows(block, {m: g for m, g in wanted.items() if m != TOKENS}, scores)
