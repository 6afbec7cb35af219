"""The outputs of one text, and the two ways in which they get rows: by drawing, and by scoring."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tailwh.ingest.generation import slots
from tailwh.ingest.generation.recording import Recording
from tailwh.ingest.generation.runs import STEPS, TOKENS, Outputs
from tailwh.ingest.generation.slots import Slots
from tailwh.ingest.members import Member
from tailwh.ingest.sampling.batch import SampleBatch
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.score.scorer import Scorer
from tailwh.ingest.stages import Block, Ints, Measure, Observer, Scores, Task, TokenSequence
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ranges import Range


@dataclass
class Progress:
    """It counts the tokens that are asked for, so a sample that ends early counts in full."""

    observer: Observer
    label: str
    total: int
    done: int = 0

    def add(self, tokens: int) -> None:
        self.done += tokens
        self.observer.progress(self.label, min(self.done, self.total), self.total)


class Filling:
    def __init__(
        self,
        outputs: Outputs,
        members: list[Member],
        capacity: int,
        documents: int,
        share: list[Range],
    ) -> None:
        """`share` holds the documents that this process is to do."""
        self._members, self._capacity, self.share = members, capacity, share
        self.slots = {m: Slots(output, capacity, documents) for m, output in outputs.items()}
        self.rows = 0  # that it has made

    def wanted(self, first: int, end: int) -> dict[Measure, list[Range]]:
        own = ranges.within(self.share, first, end)
        gaps = {m: [g for part in own for g in s.missing(*part)] for m, s in self.slots.items()}
        return {measure: missing for measure, missing in gaps.items() if missing}

    @property
    def measures(self) -> list[Measure]:
        """Those with work to do."""
        return list(self.wanted(0, self.share[-1][1])) if self.share else []

    def batches(self, size: int) -> list[Range]:
        return [batch for batch in slots.batches(self.share, size) if self.wanted(*batch)]

    def open(self, stack: ExitStack) -> None:
        for measure in self.measures:
            self.slots[measure].open(measure, self._members[measure.models[0]], stack)

    def _write(self, block: Block, wanted: dict[Measure, list[Range]], scores: Scores) -> None:
        first = block.sequences[0].doc

        def rows(documents: Range) -> int:
            return sum(s.rows for s in block.sequences[documents[0] - first : documents[1] - first])

        for measure in sorted(wanted, key=lambda measure: measure != TOKENS):
            for documents in wanted[measure]:
                self.slots[measure].write(block, documents, scores)
            # All else follows the stored samples. So it must never be stored without them.
            if measure == TOKENS and STEPS in self.slots:
                self.slots[measure].commit()
        self.rows += sum(map(rows, ranges.merge(chain(*wanted.values()))))

    def score(self, scorer: Scorer, sequences: list[TokenSequence], first: int) -> None:
        """Fills the documents from `first` on, whose tokens are known."""
        block = slots.block_of(sequences, first, self._capacity, self._members[0])
        wanted = self.wanted(first, first + len(sequences))
        rows = {m: [(a * self._capacity, b * self._capacity) for a, b in wanted[m]] for m in wanted}
        self._write(block, wanted, scorer.score(Task(block.windows, rows)))

    def draw(
        self,
        scorer: Scorer,
        batch: SampleBatch,
        sampler: Sampler | None,
        as_sequences: Callable[[list[Ints]], list[TokenSequence]],
        progress: Progress,
    ) -> None:
        """Samples that are stored already are drawn again with their stored tokens."""
        samples = batch.samples
        first, end = int(samples[0]), int(samples[-1]) + 1
        wanted, goal = self.wanted(first, end), progress.done + len(samples) * self._capacity
        stored = {
            record["doc"]: np.array(record["ids"][record["intervals"][0] :])
            for record in self.slots[TOKENS].stored(first, end)
        }
        recording = Recording(scorer, wanted, samples, self._capacity, batch.settings.seed)
        tokens = batch.tokens(stored)
        for position in batch.run(sampler if {TOKENS, STEPS} & set(wanted) else None, tokens):
            recording.add(position)
            progress.add(0 if position.drawn is None else len(position.rows))
        sequences = as_sequences([row[row >= 0] for row in tokens])
        block = slots.block_of(sequences, first, self._capacity, self._members[0])
        self._write(block, wanted, recording.scores())
        progress.add(goal - progress.done)
