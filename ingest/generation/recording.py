"""What each output gets from a batch of samples, measured while the batch is drawn."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.kernels.layout import LAYOUTS
from tailwh.ingest.sampling.batch import Position
from tailwh.ingest.score.batches import uniforms
from tailwh.ingest.score.scorer import Scorer
from tailwh.ingest.stages import Ints, Measure, Scores


class Recording:
    def __init__(
        self, scorer: Scorer, measures: Iterable[Measure], samples: Ints, capacity: int, seed: int
    ) -> None:
        self._scorer, self._measures, self._seed = scorer, list(measures), seed
        self._samples, self._capacity = samples, capacity
        self._tokens = np.full((len(samples), capacity), -1)
        self._values: dict[Measure, list[Tensor]] = defaultdict(list)
        self._closings: dict[Measure, list[tuple[Ints, Tensor]]] = defaultdict(list)
        self._rows: list[Ints] = []

    def _measure(self, measure: Measure, at: Position, gold: Tensor, uniform: Tensor) -> Tensor:
        if measure.kind == "steps" and at.steps is not None:
            return at.steps
        if measure.kind == "states":
            return at.states[measure.models[0]].float()
        return self._scorer.reduce(measure, dict(enumerate(at.logits)), gold, uniform)

    def add(self, at: Position) -> None:
        docs, device = self._samples[at.rows], at.logits[0].device
        rows = docs * self._capacity + at.pos
        if at.drawn is None:
            no_gold = torch.zeros(len(docs), dtype=torch.int64, device=device)
            for measure in self._measures:
                if measure.kind == "boundaries":
                    values = self._measure(measure, at, no_gold, no_gold)
                    opening = values[:, LAYOUTS["boundaries"].index["opening"]]
                    self._closings[measure].append((rows - 1, opening.clamp(max=0)))
            return
        control = uniforms(self._seed, docs, np.full(len(docs), at.pos))
        uniform = torch.from_numpy(control).to(device)
        self._tokens[at.rows, at.pos] = at.drawn.cpu().numpy()
        self._rows.append(rows)
        for measure in self._measures:
            self._values[measure].append(self._measure(measure, at, at.drawn, uniform))

    def continuations(self) -> list[Ints]:
        return [row[row >= 0] for row in self._tokens]

    def fill(self, scores: Scores) -> Scores:
        rows = np.concatenate(self._rows)
        for measure, values in self._values.items():
            scores.batches[measure] = [(rows, torch.cat(values).cpu().numpy())]
            closings = [(rows, part.cpu().numpy()) for rows, part in self._closings[measure]]
            scores.extras[measure] = {"closings": closings}
            if measure.kind == "states" and self._samples[0] == 0:
                scores.extras[measure]["head"] = self._scorer.saved_head(measure.models[0])
        return scores
