"""Windows in, scores out. The same code runs in one process and in every remote worker."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.kernels.layout import LAYOUTS
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import Checkpoint, quiet_libraries
from tailwh.ingest.model.head import Head
from tailwh.ingest.model.opening import open_models
from tailwh.ingest.model.sharing import Sharing
from tailwh.ingest.score.batches import Batch, plan_batches, uniforms
from tailwh.ingest.score.results import Results
from tailwh.ingest.stages import Ints, Measure, Scores, Task, Window
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges

_OF_STATES = ("states", "hidden")  # kept, or only passed on
_OF_ONE_MODEL = ("tokens", "spectra", "boundaries")


class Seat(NamedTuple):
    """What a scorer knows of one model."""

    checkpoint: Checkpoint
    prefix: tuple[int, ...]
    tokenizer_size: int
    word_classes: Any = None


@dataclass(frozen=True)
class Setup:
    seats: list[Seat]
    measures: list[Measure]
    device: str
    context: int
    seed: int = 0
    support_floor: float = 1e-7
    batch_tokens: int | None = None
    brief: Any = None  # for a worker that does more than score


class Scorer:
    def __init__(self, setup: Setup, undo: ExitStack, notify: Notify) -> None:
        self._setup, self._notify = setup, notify
        needed = sorted({index for measure in setup.measures for index in measure.models})
        checkpoints = [setup.seats[index].checkpoint for index in needed]
        opened = open_models(checkpoints, setup.device, setup.context, undo, notify)
        self.models = dict(zip(needed, opened, strict=True))
        self._sharing = Sharing.strictest(model.sharing for model in opened)
        models = self.models.values()
        self._device = next(iter(models)).device
        self.reducing_device = devices.reducing_device(self._device)
        width = max(model.width for model in models)
        pairs = any(measure.kind == "pairs" for measure in setup.measures)
        self._reducer = choose_reducer(self._device, width, notify, pairs=pairs)
        self._chunk_rows = devices.choose_chunk_rows(self._device, width)
        for kind, (index, *_) in setup.measures:
            if kind == "states":
                self._separable_head(index)
        self._classes = {
            index: self._word_classes(index)
            for kind, (index, *_) in setup.measures
            if kind == "boundaries"
        }
        # A model that is not split holds a whole batch of logits.
        size = max(m.hidden_size if m.is_split else m.width // 8 for m in models)
        self.spare_bytes = devices.spare_bytes([model.model for model in models])
        self.batch_tokens = setup.batch_tokens or devices.choose_batch_tokens(
            self.spare_bytes, size
        )

    def score(self, task: Task) -> Scores:
        while True:
            try:
                with torch.inference_mode():
                    return self._score(task)
            except torch.OutOfMemoryError:
                if self.batch_tokens <= self._setup.context and self._chunk_rows <= 16:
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
        for windows in self._plan([window for window in everything if len(window.scored)]):
            if measures := [m for m, rows in task.wanted.items() if _any_wanted(windows, rows)]:
                self._score_batch(Batch(windows), measures, results)
        boundaries = {m: rows for m, rows in task.wanted.items() if m.kind == "boundaries"}
        for windows in self._plan([window for window in everything if not len(window.scored)]):
            if measures := [m for m, rows in boundaries.items() if _any_wanted(windows, rows)]:
                self._score_batch(Batch(windows), measures, results)
        begun = [measure for measure, wanted in task.wanted.items() if wanted[0][0] == 0]
        return self.finish(results, begun, self.batch_tokens)

    def finish(self, results: Results, begun: Collection[Measure], batch_tokens: int) -> Scores:
        """`begun` are the outputs whose first row is among the results."""
        from safetensors.torch import save

        with_states = (measure.models[0] for measure in begun if measure.kind == "states")
        heads = {index: save(self._separable_head(index).tensors()) for index in with_states}
        arithmetic = {index: model.arithmetic for index, model in self.models.items()}
        device = devices.describe(self._device)
        return Scores(device, batch_tokens, arithmetic, results.finish(), heads)

    def _plan(self, windows: list[Window]) -> list[list[Window]]:
        groups = self._sharing.groups(windows)
        return [batch for group in groups for batch in plan_batches(group, self.batch_tokens)]

    def _separable_head(self, index: int) -> Head:
        if not isinstance(head := self.models[index].head, Head):
            raise TailwhError(
                f"The head of {self._setup.seats[index].checkpoint.label} cannot be set apart from "
                "its body, so its states cannot be replayed. Leave out --keep states."
            )
        return head

    def _states(self, index: int, batch: Batch) -> Tensor:
        """(windows × length, hidden size)"""
        model, seat = self.models[index], self._setup.seats[index]
        tokens = batch.tokens.copy()
        tokens[batch.prefixed, : len(seat.prefix)] = seat.prefix
        if tokens.max() >= model.width:
            raise TailwhError(
                f"The tokenizer of {seat.checkpoint.label} gives token {tokens.max()}, but the "
                f"model has only {model.width}. Use the tokenizer that it was trained with."
            )
        return model.body(devices.upload(tokens[:, :-1], model.device)).flatten(0, 1)

    def _chunks(
        self, states: dict[int, Tensor], places: Ints, *, project: bool = True
    ) -> Iterator[tuple[slice, dict[int, Tensor], dict[int, Tensor]]]:
        """Some of the places at a time, with each model's states and logits there."""
        on_device = devices.upload(places, self.reducing_device)
        chunks = -(-len(places) // self._chunk_rows)
        for chunk in range(chunks):
            rows = slice(len(places) * chunk // chunks, len(places) * (chunk + 1) // chunks)
            hidden = {i: state[on_device[rows].to(state.device)] for i, state in states.items()}
            logits = {
                i: self.models[i].head(h).to(on_device.device) for i, h in hidden.items() if project
            }
            yield rows, hidden, logits
            logits.clear()  # so that the next chunk reuses this memory

    def _score_batch(self, batch: Batch, measures: list[Measure], results: Results) -> None:
        gold = devices.upload(batch.gold, self.reducing_device)
        control = uniforms(self._setup.seed, batch.doc, batch.pos)
        uniform = devices.upload(control, self.reducing_device)
        needed = {index for measure in measures for index in measure.models}
        states = {index: self._states(index, batch) for index in needed}

        project = any(measure.kind not in _OF_STATES for measure in measures)
        for some, hidden, logits in self._chunks(states, batch.places, project=project):
            found = self.reduce(measures, hidden, logits, gold[some], uniform[some])
            for measure, values in found.items():
                results.add(measure, batch.rows[some], values)
        for measure in (measure for measure in measures if measure.kind == "boundaries"):
            (index,) = measure.models
            for some, _, logits in self._chunks({index: states[index]}, batch.closing_places):
                values = self.closing(index, logits[index])
                results.add(measure.closings, batch.closed_rows[some], values)

    def closing(self, index: int, logits: Tensor) -> Tensor:
        """The log of the mass that opens a word, from the logits after a document's last token."""
        no_gold = logits.new_zeros(len(logits), dtype=torch.int64)
        values = self._reducer.boundaries(logits, no_gold, self._classes[index])
        return values[:, LAYOUTS["boundaries"].index["opening"]].clamp(max=0)

    def reduce(
        self,
        measures: Collection[Measure],
        hidden: dict[int, Tensor],
        logits: dict[int, Tensor],
        gold: Tensor,
        uniform: Tensor,
    ) -> dict[Measure, Tensor]:
        """From each model's states and logits at some rows."""
        found = {m: hidden[m.models[0]].float() for m in measures if m.kind in _OF_STATES}
        found |= {m: self._pair(m, logits, gold) for m in measures if m.kind == "pairs"}
        for index, own in logits.items():
            if kinds := [kind for kind in _OF_ONE_MODEL if Measure(kind, (index,)) in measures]:
                classes = self._classes.get(index)
                values = self._reducer.of_one_model(kinds, own, gold, uniform, classes)
                found |= {Measure(kind, (index,)): values[kind] for kind in kinds}
        return found

    def _pair(self, measure: Measure, logits: dict[int, Tensor], gold: Tensor) -> Tensor:
        model, oracle = (logits[index] for index in measure.models)
        sizes = (self._setup.seats[index].tokenizer_size for index in measure.models)
        shared = min(*sizes, model.shape[1], oracle.shape[1])
        return self._reducer.pairs(model, oracle, gold, shared, self._setup.support_floor)

    def _word_classes(self, index: int) -> Tensor:
        """For every row of the head, which may be wider than the tokenizer."""
        classes = np.zeros(self.models[index].width, np.int8)
        known = self._setup.seats[index].word_classes[: len(classes)]
        classes[: len(known)] = known
        return devices.upload(classes, self.reducing_device)


def _any_wanted(windows: list[Window], wanted: list[ranges.Range]) -> bool:
    """A window without rows serves the row before it."""
    spans = ((w.row - (not len(w.scored)), w.row + len(w.scored)) for w in windows)
    return any(ranges.within(wanted, *span) for span in spans)


@contextmanager
def open_scorer(setup: Setup, notify: Notify) -> Iterator[Scorer]:
    with quiet_libraries(), ExitStack() as undo:
        if devices.kind_of(setup.device) != "cuda":
            from tailwh.ingest.kernels.cpu.compiling import announced

            undo.enter_context(announced(notify))
        yield Scorer(setup, undo, notify)
