"""Windows in, scores out. The same code runs in one process and in every remote worker."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import Checkpoint, quiet_libraries
from tailwh.ingest.model.split import SplitModel
from tailwh.ingest.score.batches import Batch, plan_batches, uniforms
from tailwh.ingest.stages import Measure, Scores, Task
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges


class Seat(NamedTuple):
    """What a scorer knows of one model."""

    checkpoint: Checkpoint
    prefix: tuple[int, ...]
    tokenizer_size: int


@dataclass(frozen=True)
class Setup:
    seats: list[Seat]
    measures: list[Measure]
    device: str
    context: int
    seed: int
    support_floor: float
    batch_tokens: int | None


class Scorer:
    def __init__(self, setup: Setup, undo: ExitStack, notify: Notify) -> None:
        self._setup, self._notify = setup, notify
        self._models: dict[int, SplitModel] = {}
        for index in sorted({i for measure in setup.measures for i in measure.models}):
            checkpoint = setup.seats[index].checkpoint
            model = checkpoint.load(setup.device)
            with torch.inference_mode():
                self._models[index] = SplitModel(
                    model, checkpoint.label, setup.context, undo, notify
                )
        models = self._models.values()
        self._device = next(iter(models)).device
        width = max(model.width for model in models)
        pairs = any(measure.kind == "pairs" for measure in setup.measures)
        self._reducer = choose_reducer(self._device, width, notify, pairs=pairs)
        self._chunk_rows = devices.choose_chunk_rows(self._device, width)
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
        for windows in plan_batches(task.windows, self.batch_tokens):
            measures = [
                measure
                for measure, wanted in task.wanted.items()
                if any(ranges.within(wanted, w.row, w.row + len(w.scored)) for w in windows)
            ]
            if measures:
                self._score_batch(Batch(windows), measures, scores)
        return scores

    def _upload(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        if self._device.type == "cuda":
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor

    def _states(self, index: int, batch: Batch) -> Tensor:
        """(windows × length, hidden size)"""
        model, seat = self._models[index], self._setup.seats[index]
        tokens = batch.tokens.copy()
        tokens[batch.prefixed, : len(seat.prefix)] = seat.prefix
        if tokens.max() >= model.width:
            raise TailwhError(
                f"The tokenizer of {seat.checkpoint.label} gives token {tokens.max()}, but the "
                f"model has only {model.width}. Use the tokenizer that it was trained with."
            )
        return model.body(self._upload(tokens[:, :-1].copy()).to(model.device)).flatten(0, 1)

    def _score_batch(self, batch: Batch, measures: list[Measure], scores: Scores) -> None:
        gold, places = self._upload(batch.gold), self._upload(batch.places)
        uniform = self._upload(uniforms(self._setup.seed, batch.doc, batch.pos))
        needed = {index for measure in measures for index in measure.models}
        states = {index: self._states(index, batch) for index in needed}

        results: dict[Measure, list[Tensor]] = {measure: [] for measure in measures}
        chunks = -(-len(gold) // self._chunk_rows)
        for chunk in range(chunks):
            rows = slice(len(gold) * chunk // chunks, len(gold) * (chunk + 1) // chunks)
            logits = {  # each (rows, vocabulary)
                index: self._models[index]
                .head(hidden[places[rows].to(hidden.device)])
                .to(gold.device)
                for index, hidden in states.items()
            }
            for measure, result in results.items():
                result.append(self._reduce(measure, logits, gold[rows], uniform[rows]))
            del logits  # so that the next chunk reuses this memory

        for measure, result in results.items():
            values = torch.cat(result).to("cpu", non_blocking=True).numpy()
            scores.batches.setdefault(measure, []).append((batch.rows, values))
        if gold.is_cuda:
            scores.copies.append(torch.cuda.current_stream(gold.device).record_event())

    def _reduce(
        self, measure: Measure, logits: dict[int, Tensor], gold: Tensor, uniform: Tensor
    ) -> Tensor:
        if measure.kind == "tokens":
            return self._reducer.tokens(logits[measure.models[0]], gold, uniform)
        model, oracle = (logits[index] for index in measure.models)
        sizes = (self._setup.seats[index].tokenizer_size for index in measure.models)
        shared = min(*sizes, model.shape[1], oracle.shape[1])
        return self._reducer.pairs(model, oracle, gold, shared, self._setup.support_floor)


@contextmanager
def open_scorer(setup: Setup, notify: Notify) -> Iterator[Scorer]:
    with quiet_libraries(), ExitStack() as undo:
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")  # a caller's TF32 would break the tolerance
        yield Scorer(setup, undo, notify)
