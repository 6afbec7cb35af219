"""Windows in, scores out. The same code runs in one process and in every remote worker."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.kernels.layout import LAYOUTS
from tailwh.ingest.model import devices
from tailwh.ingest.model.engine import load_models
from tailwh.ingest.model.head import Head
from tailwh.ingest.model.sharing import Sharing
from tailwh.ingest.readers import Reader
from tailwh.ingest.request import Request
from tailwh.ingest.score.batches import Batch, PaddedBatch, TreeBatch, plan_batches, uniforms
from tailwh.ingest.score.prefixes import find_branches, plan_trees
from tailwh.ingest.score.results import Results
from tailwh.ingest.types import Advance, Ints, Measure, Result, Scores, Task, Window
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges

_OF_STATES = ("states", "hidden")  # kept, or only passed on
_OF_ONE_MODEL = ("tokens", "spectra", "boundaries")


@dataclass(frozen=True)
class Scoring:
    """The computation that answers a `Task`. It loads the models that its measures need."""

    readers: list[Reader]
    measures: list[Measure]
    device: str
    seed: int = 0
    support_floor: float = 1e-7
    batch_tokens: int | None = None

    @classmethod
    def of(
        cls, request: Request, readers: list[Reader], measures: list[Measure], device: str
    ) -> "Scoring":
        return cls(
            readers, measures, device, request.seed, request.support_floor, request.batch_tokens
        )

    def load(self, stack: ExitStack, notify: Notify, advance: Advance) -> Callable[[Task], Scores]:
        return Scorer(self, stack, notify, advance).score


class Scorer:
    """A loaded `Scoring`. It batches windows, and reduces their logits a chunk at a time."""

    def __init__(self, asked: Scoring, stack: ExitStack, notify: Notify, advance: Advance) -> None:
        self._asked, self._notify, self._advance = asked, notify, advance
        if devices.kind_of(asked.device) != "cuda":
            from tailwh.ingest.kernels.cpu.compiling import announced

            stack.enter_context(announced(notify))
        needed = sorted({index for measure in asked.measures for index in measure.models})
        models = [asked.readers[index].model for index in needed]
        self._context = asked.readers[0].windowing.context
        engines = load_models(models, asked.device, self._context, stack, notify)
        self.engines = dict(zip(needed, engines, strict=True))
        self._sharing = Sharing.strictest(engine.sharing for engine in engines)
        self._device = engines[0].device
        self.reducing_device = devices.reducing_device(self._device)
        width = max(engine.width for engine in engines)
        pairs = any(measure.kind == "pairs" for measure in asked.measures)
        self._reducer = choose_reducer(self._device, width, notify, pairs=pairs)
        self._chunk_rows = devices.choose_chunk_rows(self._device, width)
        self._classes = {}
        for kind, (index, *_) in asked.measures:
            if kind == "states":
                self._separate_head(index)
            elif kind == "boundaries":
                self._classes[index] = self._word_classes(index)
        self.spare_bytes = devices.spare_bytes(w for engine in engines for w in engine.weights())
        size = max(engine.activations for engine in engines)
        self.batch_tokens = asked.batch_tokens or devices.choose_batch_tokens(
            self.spare_bytes, size
        )

    def score(self, task: Task) -> Scores:
        while True:
            try:
                with torch.inference_mode():
                    scores = self._score(task)
                self._advance(task.rows)
                return scores
            except (RuntimeError, MemoryError) as error:
                if not devices.is_out_of_memory(error):
                    raise
                if self.batch_tokens <= self._context and self._chunk_rows <= 16:
                    raise TailwhError(
                        "Out of memory on a single window. Lower --context or --dtype."
                    ) from None
            # Outside the handler, whose traceback would keep the failed batch alive.
            self.batch_tokens = max(1, self.batch_tokens // 2)
            self._chunk_rows = max(16, self._chunk_rows // 2)
            torch.cuda.empty_cache()
            self._notify(f"Out of memory. Going on with --batch-tokens {self.batch_tokens}.")

    def _score(self, task: Task) -> Scores:
        results = Results(self.reducing_device)
        # Batches never depend on what is wanted, so a resumed or extended run repeats itself.
        everything = self._sharing.separate_closings(task.windows)
        with_rows = [window for window in everything if len(window.scored)]
        closing = [window for window in everything if not len(window.scored)]
        boundaries = {m: rows for m, rows in task.wanted.items() if m.kind == "boundaries"}
        for some, wanted in ((with_rows, task.wanted), (closing, boundaries)):
            for windows, batch in self._plan(some):
                if measures := [m for m, rows in wanted.items() if _any_wanted(windows, rows)]:
                    self._score_batch(batch(), measures, results)
        begun = [measure for measure, wanted in task.wanted.items() if wanted[0][0] == 0]
        return self.finish(results, begun, self.batch_tokens)

    def logits_in_order(
        self, index: int, windows: list[Window], wanted: list[ranges.Range]
    ) -> Iterator[Result]:
        """This is for an engine with no separate head, where a block's logits would not fit."""
        for window in self._sharing.separate_closings(windows):
            if len(window.scored) and _any_wanted([window], wanted):
                batch = PaddedBatch([window])
                chunks = self._chunks(len(batch.places))
                places = [batch.places[some] for some in chunks]
                with torch.inference_mode():
                    reading = self._read(index, batch, [*places, batch.closing_places])
                for some in chunks:
                    yield Result(batch.rows[some], next(reading).float().cpu().numpy())

    def finish(self, results: Results, begun: Collection[Measure], batch_tokens: int) -> Scores:
        """`begun` are the outputs whose first row is among the results."""
        from safetensors.torch import save

        with_states = (measure.models[0] for measure in begun if measure.kind == "states")
        heads = {index: save(self._separate_head(index).tensors()) for index in with_states}
        arithmetic = {index: engine.arithmetic for index, engine in self.engines.items()}
        device = devices.describe(self._device)
        return Scores(device, batch_tokens, arithmetic, results.finish(), heads)

    def _plan(self, windows: list[Window]) -> Iterator[tuple[list[Window], Callable[[], Batch]]]:
        """Gives the windows of each batch, and a function that makes it if it is wanted."""
        for group in self._sharing.groups(windows):
            branches, others = find_branches(group)
            if not (branches and all(engine.reads_trees() for engine in self.engines.values())):
                branches, others = [], group
            for tree in plan_trees(branches, self.batch_tokens):
                yield [branch.window for branch in tree], partial(TreeBatch, tree)
            for batch in plan_batches(others, self.batch_tokens):
                yield batch, partial(PaddedBatch, batch)

    def _separate_head(self, index: int) -> Head:
        engine = self.engines[index]
        if engine.head is None:
            raise TailwhError(
                f"The head of {engine.label} cannot be set apart from its body, so its states "
                "cannot be replayed. Leave out --keep states."
            )
        return engine.head

    def _chunks(self, count: int) -> list[slice]:
        chunks = -(-count // self._chunk_rows)
        return [slice(count * n // chunks, count * (n + 1) // chunks) for n in range(chunks)]

    def _read(self, index: int, batch: Batch, chunks: list[Ints]) -> Iterator[Tensor]:
        prefix = self._asked.readers[index].windowing.prefix
        return batch.read(self.engines[index], prefix, chunks)

    def _logits(self, index: int, states: Tensor) -> Tensor:
        return self.engines[index].logits(states).to(self.reducing_device)

    def _score_batch(self, batch: Batch, measures: list[Measure], results: Results) -> None:
        gold = devices.upload(batch.gold, self.reducing_device)
        control = uniforms(self._asked.seed, batch.doc, batch.pos)
        uniform = devices.upload(control, self.reducing_device)
        chunks, closings = self._chunks(len(batch.places)), self._chunks(len(batch.closing_places))
        places = [batch.places[some] for some in chunks]
        places += [batch.closing_places[some] for some in closings]
        needed = {index for measure in measures for index in measure.models}
        readings = {index: self._read(index, batch, places) for index in needed}

        project = any(measure.kind not in _OF_STATES for measure in measures)
        for some in chunks:
            states = {index: next(reading) for index, reading in readings.items()}
            logits = {index: self._logits(index, own) for index, own in states.items() if project}
            for measure, values in self.reduce(
                measures, states, logits, gold[some], uniform[some]
            ).items():
                results.add(measure, batch.rows[some], values)
            del logits  # so that the next chunk reuses this memory
        for measure in (measure for measure in measures if measure.kind == "boundaries"):
            (index,) = measure.models
            for some, own in zip(closings, readings[index], strict=True):
                values = self.closing(index, self._logits(index, own))
                results.add(measure.column("closing"), batch.closed_rows[some], values)

    def closing(self, index: int, logits: Tensor) -> Tensor:
        """Gives the log of the mass that opens a word after a document's last token."""
        no_gold = logits.new_zeros(len(logits), dtype=torch.int64)
        values = self._reducer.boundaries(logits, no_gold, self._classes[index])
        return values[:, LAYOUTS["boundaries"].index["opening"]].clamp(max=0)

    def reduce(
        self,
        measures: Collection[Measure],
        states: dict[int, Tensor],
        logits: dict[int, Tensor],
        gold: Tensor,
        uniform: Tensor,
    ) -> dict[Measure, Tensor]:
        """Computes the measures from each model's states and logits at some rows."""
        found = {m: states[m.models[0]].float() for m in measures if m.kind in _OF_STATES}
        found |= {m: self._pair(m, logits, gold) for m in measures if m.kind == "pairs"}
        for index, own in logits.items():
            if kinds := [kind for kind in _OF_ONE_MODEL if Measure(kind, (index,)) in measures]:
                classes = self._classes.get(index)
                values = self._reducer.of_one_model(kinds, own, gold, uniform, classes)
                found |= {Measure(kind, (index,)): values[kind] for kind in kinds}
        return found

    def _pair(self, measure: Measure, logits: dict[int, Tensor], gold: Tensor) -> Tensor:
        model, oracle = (logits[index] for index in measure.models)
        sizes = (self._asked.readers[index].tokenizer.size for index in measure.models)
        shared = min(*sizes, model.shape[1], oracle.shape[1])
        return self._reducer.pairs(model, oracle, gold, shared, self._asked.support_floor)

    def _word_classes(self, index: int) -> Tensor:
        """Gives a class for every row of the head, which may be wider than the tokenizer."""
        classes = np.zeros(self.engines[index].width, np.int8)
        _, tokenizer, windowing = self._asked.readers[index]
        known = tokenizer.word_classes(windowing.turn_ends)[: len(classes)]
        classes[: len(known)] = known
        return devices.upload(classes, self.reducing_device)


def _any_wanted(windows: list[Window], wanted: list[ranges.Range]) -> bool:
    """A window without rows serves the row before it."""
    spans = ((w.row - (not len(w.scored)), w.row + len(w.scored)) for w in windows)
    return any(ranges.within(wanted, *span) for span in spans)
