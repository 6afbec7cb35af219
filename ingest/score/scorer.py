"""Windows in, records out. The same code runs in one process and in every remote worker."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.kernels.layout import PAIR_LAYOUT, TOKEN_LAYOUT
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import Checkpoint, quiet_libraries
from tailwh.ingest.model.split import SplitModel
from tailwh.ingest.score.batches import Output, Task, Window, plan_batches, uniforms
from tailwh.warehouse.errors import Notify, TailwhError


@dataclass(frozen=True)
class Setup:
    checkpoints: list[Checkpoint]
    outputs: list[Output]
    device: str
    context: int
    seed: int
    support_floor: float
    batch_tokens: int | None


@dataclass
class Scores:
    """Records in batch order. From a GPU they may still be on their way: `records` waits."""

    rows: dict[Output, list[NDArray[np.int64]]]
    values: dict[Output, list[Any]]
    device: str
    batch_tokens: int
    copied: list[Any]

    def records(self, output: Output, start: int, end: int) -> NDArray[np.float32]:
        for event in self.copied:
            event.synchronize()
        rows, values = np.concatenate(self.rows[output]), np.concatenate(self.values[output])
        order = np.argsort(rows)
        first, last = np.searchsorted(rows[order], [start, end])
        return np.asarray(values[order[first:last]])


class Scorer:
    def __init__(self, setup: Setup, undo: ExitStack, notify: Notify) -> None:
        self._setup, self._notify = setup, notify
        self._models: dict[int, SplitModel] = {}
        for index in sorted({i for output in setup.outputs for i in output if i is not None}):
            checkpoint = setup.checkpoints[index]
            model = checkpoint.load(setup.device)
            with torch.inference_mode():
                self._models[index] = SplitModel(
                    model, checkpoint.label, setup.context, undo, notify
                )
        models = self._models.values()
        self._device = next(iter(models)).device
        width = max(model.width for model in models)
        pairs = any(output.oracle is not None for output in setup.outputs)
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
        scores = Scores({}, {}, devices.describe(self._device), self.batch_tokens, [])
        # Batches never depend on what is wanted, so a resumed or extended run repeats itself.
        for batch in plan_batches(task.windows, self.batch_tokens):
            outputs = [
                output
                for output, ranges in task.wanted.items()
                if any(
                    w.row < end and start < w.row + w.targets
                    for start, end in ranges
                    for w in batch
                )
            ]
            if outputs:
                self._score_batch(batch, outputs, scores)
        return scores

    def _upload(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        if self._device.type == "cuda":
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor

    def _score_batch(self, batch: list[Window], outputs: list[Output], scores: Scores) -> None:
        length = batch[0].length
        tokens = np.zeros((len(batch), length + 1), np.int64)
        for row, window in zip(tokens, batch, strict=True):
            row[: len(window.tokens)] = window.tokens
        fields = np.array([(w.targets, w.length, w.doc, w.pos, w.row, w.starts) for w in batch])
        owner = np.repeat(np.arange(len(batch)), fields[:, 0])
        targets, lengths, doc, pos, first_row, _ = fields[owner].T
        step = np.arange(len(owner)) - (np.cumsum(fields[:, 0]) - fields[:, 0])[owner]
        column = lengths - targets + step
        gold = self._upload(tokens[owner, column + 1])
        uniform = self._upload(uniforms(self._setup.seed, doc, pos + step))
        scored = self._upload(owner * length + column)

        states = {}
        for index in {i for output in outputs for i in output if i is not None}:
            model, checkpoint = self._models[index], self._setup.checkpoints[index]
            ids = tokens[:, :-1].copy()
            ids[fields[:, 5] == 1, 0] = checkpoint.tokenizer.start_id or 0
            if (highest := max(ids.max(), tokens[:, 1:].max())) >= model.width:
                raise TailwhError(
                    f"The tokenizer of {checkpoint.label} gives token {highest}, but the model has "
                    f"only {model.width}. Use the tokenizer that it was trained with."
                )
            hidden = model.body(self._upload(ids).to(model.device))
            states[index] = hidden.flatten(0, 1), scored.to(hidden.device)

        results = {
            output: gold.new_empty(
                (len(gold), (TOKEN_LAYOUT if output.oracle is None else PAIR_LAYOUT).width),
                dtype=torch.float32,
            )
            for output in outputs
        }
        chunks = -(-len(gold) // self._chunk_rows)
        for chunk in range(chunks):
            rows = slice(len(gold) * chunk // chunks, len(gold) * (chunk + 1) // chunks)
            logits = {
                index: self._models[index].head(hidden[places[rows]]).to(gold.device)
                for index, (hidden, places) in states.items()
            }
            for output, result in results.items():
                result[rows] = self._reduce(output, logits, gold[rows], uniform[rows])
            del logits  # so that the next chunk reuses this memory

        for output, result in results.items():
            scores.rows.setdefault(output, []).append(first_row + step)
            scores.values.setdefault(output, []).append(result.to("cpu", non_blocking=True).numpy())
        if gold.is_cuda:
            scores.copied.append(torch.cuda.current_stream(gold.device).record_event())

    def _reduce(
        self, output: Output, logits: dict[int, Tensor], gold: Tensor, uniform: Tensor
    ) -> Tensor:
        if output.oracle is None:
            return self._reducer.tokens(logits[output.model], gold, uniform)
        width = min(
            min(self._setup.checkpoints[index].tokenizer.size, logits[index].shape[1])
            for index in (output.model, output.oracle)
        )
        model, oracle = logits[output.model], logits[output.oracle]
        return self._reducer.pairs(model, oracle, gold, width, self._setup.support_floor)


@contextmanager
def open_scorer(setup: Setup, notify: Notify) -> Iterator[Scorer]:
    with quiet_libraries(), ExitStack() as undo:
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")  # a caller's TF32 would break the tolerance
        yield Scorer(setup, undo, notify)
