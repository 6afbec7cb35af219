"""Where a stored run's logits come from."""

import gc
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from tailwh.ingest.members import Member, open_members
from tailwh.ingest.model import devices
from tailwh.ingest.model.head import Head
from tailwh.ingest.replay import stored
from tailwh.ingest.replay.stored import Cursor, Piece, Stretch
from tailwh.ingest.request import Request
from tailwh.ingest.score.scorer import Scorer, Seat, Setup, open_scorer
from tailwh.ingest.stages import Ints, Measure, Observer, Task, TokenSequence
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.write import states as saved_states
from tailwh.warehouse.commands import refill_command
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.ranges import Range

_HIDDEN = Measure("hidden", (0,))
_RESTORED_ROWS = 4096
_UNSPLIT_BLOCK_ROWS = 256  # such a model's states are its logits
# The mean difference in the gold's log-probability that rounding can explain.
_NOISE = {"float32": 0.02, "bfloat16": 0.5, "float16": 0.5}


@dataclass
class Source:
    run: Output
    states: Cursor
    head: Callable[[Tensor], Tensor]
    device: torch.device
    tokenizer_size: int

    def logits(self, rows: Ints) -> Tensor:
        return self.head(devices.upload(self.states.take(rows), self.device))

    def reproduces(self, logits: Tensor, keys: Any) -> bool:
        gold = torch.from_numpy(keys["token_id"].copy()).to(logits.device)
        ours = logits.log_softmax(1).gather(1, gold[:, None])[:, 0].cpu().numpy()
        differing = ours != keys["gold_logprob"]  # both may be −inf
        error = np.abs(ours[differing] - keys["gold_logprob"][differing]).sum() / len(ours)
        return bool(error <= _NOISE[self.run.manifest["dtype"]] * (1 + 4 / len(ours)))

    def require(self, logits: Tensor, keys: Any) -> None:
        if not self.reproduces(logits, keys):
            raise TailwhError(
                f"The model of {self.run.run} no longer gives its stored log-probabilities, so "
                "nothing was made from it. Score it again under another name."
            )


def kept_states(run: Output, wanted: list[Range]) -> Output | None:
    """The run's states, if they have these rows and the head."""
    states = Inventory(run.store).companions(run.run).get("states")
    needed = [(0, 1), *wanted]
    if states and not any(ranges.gaps(states.ledger.covered, *span) for span in needed):
        return states
    return None


def _restored(states: Output, wanted: list[Range]) -> Iterator[Stretch]:
    for commit in stored.commits(states, wanted):
        table, scales = (read_part(states.ledger, commit, t) for t in ("states", "state_ranges"))
        rows = stored.row_numbers(commit, table)
        for start in range(0, len(rows), _RESTORED_ROWS):
            some = slice(start, start + _RESTORED_ROWS)
            if ranges.within(wanted, rows[some][0], rows[some][-1] + 1):
                yield rows[some], saved_states.restore(table[some], scales)


class _StoredPlanner(Planner):
    def sequences(self, doc: int = 0, row: int = 0) -> Iterator[TokenSequence]:
        assert isinstance(self.corpus, stored.StoredDocuments)
        return self.corpus.sequences()


def _scored(scorer: Scorer, planner: Planner, wanted: list[Range]) -> Iterator[Stretch]:
    for block in planner.blocks():
        if here := ranges.within(wanted, block.start, block.end):
            scores = scorer.score(Task(block.windows, {_HIDDEN: here}))
            yield scores.result(_HIDDEN, block.start, block.end)


class Sources:
    def __init__(self, device: str | None, trust_remote_code: bool, observer: Observer) -> None:
        self._device, self._observer = devices.choose_device(device), observer
        self._trust_remote_code = trust_remote_code
        self.device = torch.device(self._device)

    def member(self, run: Output) -> Member:
        """The run's model, if it can still be had."""
        manifest = run.manifest
        advice = f"To keep its states: {refill_command(run, 'states')}"
        if not (name := manifest["model_source"]):
            raise TailwhError(f"{run.run} has no states, and its model was in memory.\n{advice}")
        commit = manifest["model_revision"].partition("+")[0]
        request = Request(
            f"{name}@{commit}" if len(commit) == 40 else name,
            context=manifest["context"],
            stride=manifest["stride"],
            bos=manifest["start_token_id"] is not None,
            dtype=manifest["dtype"],
            trust_remote_code=self._trust_remote_code,
        )
        try:
            (member,) = open_members(request, self._device, self._observer)
        except TailwhError as error:
            raise TailwhError(f"{run.run} has no states, so it needs its model. {error}") from None
        if member.checkpoint.version != manifest["model_revision"]:
            raise TailwhError(
                f"{run.run} has no states, and {name} has changed since it was scored."
            )
        return member

    def from_states(self, run: Output, states: Output, wanted: list[Range]) -> Source:
        pieces = read_part(states.ledger, states.ledger.live[0], "head")["data"].to_pylist()
        # Split products are finer than the states' own 16 bits.
        head = Head.from_tensors(load(b"".join(pieces)), self.device).with_split_products()
        size = (run.manifest | run.ledger.notes)["tokenizer_size"]
        return Source(run, Cursor(_restored(states, wanted), run.run), head, self.device, size)

    def from_model(
        self, run: Output, member: Member, wanted: list[Range], stack: ExitStack
    ) -> Source:
        manifest, (checkpoint, tokenizer, windowing) = run.manifest, member
        kind = Planner
        if "prefix" in manifest:
            shape = manifest["context"], manifest["stride"], tuple(manifest["prefix"])
            windowing, kind = Windowing(*shape, manifest["start_every_window"]), _StoredPlanner
        self._observer.stage(f"Loading {manifest['model']}")
        seats = [Seat(checkpoint, windowing.prefix, tokenizer.size)]
        setup = Setup(seats, [_HIDDEN], self._device, windowing.context)
        scorer = stack.enter_context(open_scorer(setup, self._observer.notice))
        model = scorer.models[0]
        overlap = windowing.context / windowing.stride
        block_rows = devices.choose_block_rows(self._device, checkpoint.parameters, overlap)
        block_rows = block_rows if isinstance(model.head, Head) else _UNSPLIT_BLOCK_ROWS
        planner = kind(stored.StoredDocuments(run), tokenizer, windowing, block_rows)
        states = Cursor(_scored(scorer, planner, wanted), run.run)
        return Source(
            run, states, model.head, getattr(model.head, "device", self.device), tokenizer.size
        )

    def spilled(self, run: Output, member: Member, pieces: list[Piece], stack: ExitStack) -> Source:
        """As `from_model`, but only the head stays in memory: the states wait on disk."""
        with ExitStack() as loaded:
            source = self.from_model(run, member, spans(pieces), loaded)
            if not isinstance(source.head, Head):
                self._observer.notice(f"{run.run}'s head cannot be set apart, so its model stays.")
                stack.enter_context(loaded.pop_all())
                return source
            file, done = stack.enter_context(tempfile.TemporaryFile(prefix="tailwh-")), 0
            total = sum(len(piece.rows) for piece in pieces)
            for piece in pieces:
                self._observer.progress(run.run, done, total)
                np.save(file, source.states.take(piece.rows))
                done += len(piece.rows)
            file.seek(0)
            source.states = Cursor(((piece.rows, np.load(file)) for piece in pieces), run.run)
        gc.collect()
        torch.cuda.empty_cache()
        return source


def spans(pieces: list[Piece]) -> list[Range]:
    return ranges.merge((piece.start, piece.end) for piece in pieces)
