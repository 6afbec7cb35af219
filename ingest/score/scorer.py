"""Windows in, scores out. The same code runs in one process and in every remote worker."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.kernels.layout import LAYOUTS
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import Checkpoint, quiet_libraries
from tailwh.ingest.model.head import Head
from tailwh.ingest.model.opening import open_models
from tailwh.ingest.model.sharing import Sharing
from tailwh.ingest.score.batches import Batch, plan_batches, uniforms
from tailwh.ingest.stages import Ints, Measure, Scores, Task, Window
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges

_OF_STATES = ("states", "hidden")  # kept, or only passed on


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
        self.batch_tokens = setup.batch_tokens or devices.choose_batch_tokens(
            self._device, max(m.hidden_size if m.is_split else m.width // 8 for m in models)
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
        scores = Scores(devices.describe(self._device), self.batch_tokens)
        # Batches never depend on what is wanted, so a resumed or extended run repeats itself.
        everything = self._sharing.separate_closings(task.windows)
        for windows in self._plan([window for window in everything if len(window.scored)]):
            if measures := [m for m, rows in task.wanted.items() if _any_wanted(windows, rows)]:
                self._score_batch(Batch(windows), measures, scores)
        boundaries = {m: rows for m, rows in task.wanted.items() if m.kind == "boundaries"}
        for windows in self._plan([window for window in everything if not len(window.scored)]):
            if measures := [m for m, rows in boundaries.items() if _any_wanted(windows, rows)]:
                self._score_batch(Batch(windows), measures, scores)
        for measure, wanted in task.wanted.items():
            if measure.kind == "states" and wanted[0][0] == 0:
                scores.extras[measure] = {"head": self.saved_head(measure.models[0])}
        return scores

    def _plan(self, windows: list[Window]) -> list[list[Window]]:
        groups = self._sharing.groups(windows)
        return [batch for group in groups for batch in plan_batches(group, self.batch_tokens)]

    def saved_head(self, index: int) -> bytes:
        from safetensors.torch import save

        return save(self._separable_head(index).tensors())

    def _separable_head(self, index: int) -> Head:
        if not isinstance(head := self.models[index].head, Head):
            raise TailwhError(
                f"The head of {self._setup.seats[index].checkpoint.label} cannot be set apart from "
                "its body, so its states cannot be replayed. Leave out --keep states."
            )
        return head

    def _upload(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        if self._device.type == "cuda":
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor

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
        return model.body(self._upload(tokens[:, :-1].copy()).to(model.device)).flatten(0, 1)

    def _chunks(
        self, states: dict[int, Tensor], places: Ints, *, project: bool = True
    ) -> Iterator[tuple[slice, dict[int, Tensor], dict[int, Tensor]]]:
        """Some of the places at a time, with each model's states and logits there."""
        on_device, chunks = self._upload(places), -(-len(places) // self._chunk_rows)
        for chunk in range(chunks):
            rows = slice(len(places) * chunk // chunks, len(places) * (chunk + 1) // chunks)
            hidden = {i: state[on_device[rows].to(state.device)] for i, state in states.items()}
            logits = {
                i: self.models[i].head(h).to(on_device.device) for i, h in hidden.items() if project
            }
            yield rows, hidden, logits
            logits.clear()  # so that the next chunk reuses this memory

    def _score_batch(self, batch: Batch, measures: list[Measure], scores: Scores) -> None:
        gold = self._upload(batch.gold)
        uniform = self._upload(uniforms(self._setup.seed, batch.doc, batch.pos))
        needed = {index for measure in measures for index in measure.models}
        states = {index: self._states(index, batch) for index in needed}

        results: dict[Measure, list[Tensor]] = defaultdict(list)
        project = any(measure.kind not in _OF_STATES for measure in measures)
        for rows, hidden, logits in self._chunks(states, batch.places, project=project):
            for measure in measures:
                if measure.kind in _OF_STATES:
                    results[measure].append(hidden[measure.models[0]].float())
                else:
                    results[measure].append(self.reduce(measure, logits, gold[rows], uniform[rows]))
        for measure, result in results.items():
            scores.batches.setdefault(measure, []).append((batch.rows, _download(result)))

        for measure in measures:
            if measure.kind == "boundaries" and len(batch.closed_rows):
                closings = scores.extras.setdefault(measure, {}).setdefault("closings", [])
                closings.append((batch.closed_rows, self._closings(measure, states, batch)))
        if gold.is_cuda:
            scores.copies.append(torch.cuda.current_stream(gold.device).record_event())

    def _closings(self, measure: Measure, states: dict[int, Tensor], batch: Batch) -> NDArray[Any]:
        (index,), result = measure.models, []
        for _, _, logits in self._chunks({index: states[index]}, batch.closing_places):
            no_gold = logits[index].new_zeros(len(logits[index]), dtype=torch.int64)
            values = self.reduce(measure, logits, no_gold, no_gold)
            result.append(values[:, LAYOUTS["boundaries"].index["opening"]].clamp(max=0))
        return _download(result)

    def reduce(
        self, measure: Measure, logits: dict[int, Tensor], gold: Tensor, uniform: Tensor
    ) -> Tensor:
        index = measure.models[0]
        match measure.kind:
            case "tokens":
                return self._reducer.tokens(logits[index], gold, uniform)
            case "spectra":
                return self._reducer.spectra(logits[index])
            case "boundaries":
                return self._reducer.boundaries(logits[index], gold, self._classes[index])
        model, oracle = (logits[index] for index in measure.models)
        sizes = (self._setup.seats[index].tokenizer_size for index in measure.models)
        shared = min(*sizes, model.shape[1], oracle.shape[1])
        return self._reducer.pairs(model, oracle, gold, shared, self._setup.support_floor)

    def _word_classes(self, index: int) -> Tensor:
        """For every row of the head, which may be wider than the tokenizer."""
        classes = np.zeros(self.models[index].width, np.int8)
        known = self._setup.seats[index].word_classes[: len(classes)]
        classes[: len(known)] = known
        return self._upload(classes)


def _any_wanted(windows: list[Window], wanted: list[ranges.Range]) -> bool:
    """A window without rows serves the row before it."""
    spans = ((w.row - (not len(w.scored)), w.row + len(w.scored)) for w in windows)
    return any(ranges.within(wanted, *span) for span in spans)


def _download(chunks: list[Tensor]) -> NDArray[Any]:
    return torch.cat(chunks).to("cpu", non_blocking=True).numpy()


@contextmanager
def open_scorer(setup: Setup, notify: Notify) -> Iterator[Scorer]:
    with quiet_libraries(), ExitStack() as undo:
        if devices.kind_of(setup.device) != "cuda":
            from tailwh.ingest.kernels.cpu.compiling import announced

            undo.enter_context(announced(notify))
        yield Scorer(setup, undo, notify)
