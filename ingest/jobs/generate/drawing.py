"""The computation behind generate: it draws samples, and measures them as they are drawn."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from tailwh.ingest.model import devices
from tailwh.ingest.sampling.batch import Position, SampleBatch, Settings
from tailwh.ingest.sampling.endings import Endings
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.score.batches import uniforms
from tailwh.ingest.score.results import Results
from tailwh.ingest.score.scorer import Scorer, Scoring
from tailwh.ingest.types import Advance, Ints, Measure, Scores, Task
from tailwh.warehouse.errors import Notify, TailwhError

DRAWN = Measure("ids", (0,))  # the samples' tokens, which are no output of their own


class DrawTask(NamedTuple):
    """A task names consecutive samples of one sampler, and what to measure on them."""

    first: int
    prompts: list[Ints]  # of each sample
    sampler: Sampler | None  # None if all are stored
    stored: dict[int, Ints]  # samples that keep their tokens
    measures: list[Measure]


@dataclass(frozen=True)
class Drawing:
    """Answers a `DrawTask`, and with the same models a `Task` of given tokens."""

    scoring: Scoring
    new_tokens: int
    endings: Endings
    batch_size: int
    may_shrink: bool  # whether the batch size is only a default

    def load(
        self, stack: ExitStack, notify: Notify, advance: Advance
    ) -> Callable[[Task | DrawTask], Scores]:
        return _Drawer(
            self, Scorer(self.scoring, stack, notify, advance), stack, notify, advance
        ).answer


class _Drawer:
    """A loaded `Drawing`."""

    def __init__(
        self, asked: Drawing, scorer: Scorer, stack: ExitStack, notify: Notify, advance: Advance
    ) -> None:
        self._asked, self._scorer, self._stack = asked, scorer, stack
        self._notify, self._advance = notify, advance
        self._most = asked.batch_size
        self._batch: SampleBatch | None = None  # kept, so that samplers share its prompts' cache

    @cached_property
    def _settings(self) -> Settings:
        asked, engines = self._asked, self._scorer.engines.values()
        decoders = [engine.decoder(self._stack, self._notify) for engine in engines]
        sizes = [reader.tokenizer.size for reader in asked.scoring.readers]
        shared = min(*sizes, *(engine.width for engine in engines))
        return Settings(decoders, shared, asked.new_tokens, asked.endings, asked.scoring.seed)

    def answer(self, task: Task | DrawTask) -> Scores:
        if isinstance(task, Task):
            return self._scorer.score(task)
        results, done = Results(self._scorer.reducing_device), 0
        while done < len(task.prompts):
            prompts = task.prompts[done : done + self._fitting(task.prompts)]
            try:
                with torch.inference_mode():
                    results.extend(self._draw(task, task.first + done, prompts))
            except (RuntimeError, MemoryError) as error:
                if not devices.is_out_of_memory(error):
                    raise
                self._most, self._batch = len(prompts) // 2, None
            else:
                done += len(prompts)
                continue
            # Outside the handler, whose traceback would keep the failed batch alive.
            if not self._most:
                raise TailwhError(
                    "Out of memory on a single sample. Lower --new-tokens or --dtype."
                )
            torch.cuda.empty_cache()
            self._notify(f"Out of memory. Going on with --batch-size {self._most}.")
        begun = task.measures if task.first == 0 else []
        return self._scorer.finish(results, begun, min(done, self._fitting(task.prompts)))

    def _fitting(self, prompts: list[Ints]) -> int:
        """Says how many samples to draw at a time."""
        asked, spare = self._asked, self._scorer.spare_bytes
        if spare is None or not asked.may_shrink:
            return self._most
        models = [reader.model for reader in asked.scoring.readers]
        per_token = sum(devices.weight_bytes(m.cached_numbers, m.dtype) for m in models)
        tokens = 2 * max(map(len, prompts)) + asked.new_tokens  # the prompts' own cache is kept
        return devices.choose_samples(spare, per_token * tokens, self._most)

    def _started(self, first: int, prompts: list[Ints]) -> SampleBatch:
        samples = np.arange(first, first + len(prompts))
        if self._batch is None or not np.array_equal(self._batch.samples, samples):
            self._batch = None  # to free its cache first
            # The oracle may have another start token.
            prefixes = (np.array(r.windowing.prefix, np.int64) for r in self._asked.scoring.readers)
            own = [[np.r_[prefix, ids[len(prefix) :]] for ids in prompts] for prefix in prefixes]
            self._batch = SampleBatch(self._settings, samples, own)
        return self._batch

    def _draw(self, task: DrawTask, first: int, prompts: list[Ints]) -> Results:
        batch, results = self._started(first, prompts), Results(self._scorer.reducing_device)
        tokens = batch.tokens(task.stored)
        for position in batch.run(task.sampler, tokens):
            self._measure(position, batch.samples[position.rows], task.measures, results)
            self._advance(0 if position.drawn is None else len(position.rows))
        self._advance(int((tokens < 0).sum()))  # a sample that ends early counts in full
        return results

    def _measure(self, at: Position, docs: Ints, measures: list[Measure], results: Results) -> None:
        scorer, rows = self._scorer, docs * self._asked.new_tokens + at.pos
        if at.drawn is None:
            for measure in (measure for measure in measures if measure.kind == "boundaries"):
                (index,) = measure.models
                results.add(
                    measure.column("closing"), rows - 1, scorer.closing(index, at.logits[index])
                )
            return
        control = uniforms(self._asked.scoring.seed, docs, np.full(len(docs), at.pos))
        uniform = devices.upload(control, at.drawn.device)
        states, logits = dict(enumerate(at.states)), dict(enumerate(at.logits))
        found = scorer.reduce(measures, states, logits, at.drawn, uniform) | {DRAWN: at.drawn}
        if at.steps is not None:
            found |= {measure: at.steps for measure in measures if measure.kind == "steps"}
        for measure, values in found.items():
            results.add(measure, rows, values)
