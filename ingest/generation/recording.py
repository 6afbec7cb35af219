"""What each output gets from a batch of samples, measured while the batch is drawn."""

from collections.abc import Iterable

import numpy as np

from tailwh.ingest.model import devices
from tailwh.ingest.sampling.batch import Position
from tailwh.ingest.score.batches import uniforms
from tailwh.ingest.score.results import Results
from tailwh.ingest.score.scorer import Scorer
from tailwh.ingest.stages import Ints, Measure, Scores


class Recording:
    def __init__(
        self, scorer: Scorer, measures: Iterable[Measure], samples: Ints, capacity: int, seed: int
    ) -> None:
        self._scorer, self._measures, self._seed = scorer, list(measures), seed
        self._samples, self._capacity = samples, capacity
        self._results = Results(scorer.reducing_device)

    def add(self, at: Position) -> None:
        docs = self._samples[at.rows]
        rows = docs * self._capacity + at.pos
        if at.drawn is None:
            for measure in self._measures:
                if measure.kind == "boundaries":
                    (index,) = measure.models
                    values = self._scorer.closing(index, at.logits[index])
                    self._results.add(measure.closings, rows - 1, values)
            return
        control = uniforms(self._seed, docs, np.full(len(docs), at.pos))
        uniform = devices.upload(control, at.drawn.device)
        states, logits = dict(enumerate(at.states)), dict(enumerate(at.logits))
        found = self._scorer.reduce(self._measures, states, logits, at.drawn, uniform)
        if at.steps is not None:
            found |= {measure: at.steps for measure in self._measures if measure.kind == "steps"}
        for measure, values in found.items():
            self._results.add(measure, rows, values)

    def scores(self) -> Scores:
        begun = self._measures if self._samples[0] == 0 else []
        return self._scorer.finish(self._results, begun, len(self._samples)).wait()
