"""Where a stored run's logits come from: its kept states, or else its model."""

import gc
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from tailwh.ingest.jobs import stored
from tailwh.ingest.model import devices
from tailwh.ingest.model.head import Head
from tailwh.ingest.readers import Reader, block_rows_for, open_readers
from tailwh.ingest.request import Request
from tailwh.ingest.score.scorer import Scorer, Scoring
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.types import Advance, Block, Document, Ints, Measure, Observer, Result, Task
from tailwh.ingest.write import states as saved_states
from tailwh.warehouse.commands import refill_command
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.identity import model_of
from tailwh.warehouse.relations import role
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.ranges import Range

_HIDDEN = Measure("hidden", (0,))
_RESTORED_ROWS = 4096
# The mean difference in the gold's log-probability that rounding can explain.
_NOISE = {"float32": 0.02}


@dataclass
class Logits:
    """A run's logits, for rows that are asked for in rising order."""

    run: Output
    states: stored.Cursor
    project: Callable[[Tensor], Tensor]
    head: Head | None
    device: torch.device
    arithmetic: str

    def at(self, rows: Ints) -> Tensor:
        return self.project(devices.upload(self.states.take(rows), self.device))

    def require(self, logits: Tensor, keys: Any) -> None:
        """Requires these logits to give the stored log-probabilities."""
        gold = devices.upload(keys["token_id"].copy(), logits.device)
        ours = logits.log_softmax(1).gather(1, gold[:, None])[:, 0].cpu().numpy()
        differing = ours != keys["gold_logprob"]  # both may be −inf
        error = np.abs(ours[differing] - keys["gold_logprob"][differing]).sum() / len(ours)
        if not error <= _NOISE.get(self.run.manifest["dtype"], 0.5) * (1 + 4 / len(ours)):
            raise TailwhError(
                f"The model of {self.run.run} no longer gives its stored log-probabilities, so "
                "nothing was made from it. Score it again under another name."
            )


class _StoredTexts:
    """The documents of a run in format 1, which has no token ids."""

    def __init__(self, run: Output) -> None:
        self._run, self.label = run, run.run

    def __iter__(self) -> Iterator[Document]:
        records = stored.records(self._run, "text", "prompt")
        return (Document(record["text"], record["prompt"], "{}") for record in records)

    def fraction_read(self) -> None:
        return None


def _restored(states: Output, wanted: list[Range]) -> Iterator[Result]:
    for commit in stored.commits(states, wanted):
        table, scales = (read_part(states.ledger, commit, t) for t in ("states", "state_ranges"))
        rows = stored.row_numbers(commit, table)
        for start in range(0, len(rows), _RESTORED_ROWS):
            some = slice(start, start + _RESTORED_ROWS)
            if ranges.within(wanted, rows[some][0], rows[some][-1] + 1):
                yield Result(rows[some], saved_states.restore(table[some], scales))


def _scored(scorer: Scorer, blocks: Iterator[Block], wanted: list[Range]) -> Iterator[Result]:
    for block in blocks:
        if (here := ranges.within(wanted, block.start, block.end)) and not scorer.engines[0].head:
            yield from scorer.logits_in_order(0, block.windows, here)
        elif here:
            scores = scorer.score(Task(block.windows, {_HIDDEN: here}, 0))
            if len((result := scores.result(_HIDDEN, block.start, block.end)).rows):
                yield result


@dataclass(frozen=True)
class Replay:
    """A replay says how a run's distributions can be had again.

    It has either `states` or a `reader`.
    """

    run: Output
    states: Output | None
    reader: Reader | None

    @property
    def tokenizer_size(self) -> int:
        if self.reader:
            return self.reader.tokenizer.size
        return int((self.run.manifest | self.run.ledger.notes)["tokenizer_size"])

    def open(self, wanted: list[Range], device: str, stack: ExitStack, notify: Notify) -> Logits:
        if self.reader:
            return self._from_model(self.reader, wanted, device, stack, notify)
        assert self.states
        ledger = self.states.ledger
        saved = b"".join(read_part(ledger, ledger.live[0], "head")["data"].to_pylist())
        # Split products are finer than the states' own 16 bits.
        head = Head.from_tensors(load(saved), device).with_split_products()
        states = stored.Cursor(_restored(self.states, wanted), self.run.run)
        return Logits(self.run, states, head, head, head.device, "states")

    def _from_model(
        self, reader: Reader, wanted: list[Range], device: str, stack: ExitStack, notify: Notify
    ) -> Logits:
        scorer = Scorer(Scoring([reader], [_HIDDEN], device), stack, notify, lambda _: None)
        engine, (_, tokenizer, windowing) = scorer.engines[0], reader
        block_rows = block_rows_for([reader], device)
        if "prefix" in self.run.manifest:
            blocks = stored.StoredSequences(self.run).blocks(wanted, windowing, block_rows)
        else:
            blocks = Planner(tokenizer, windowing, block_rows).blocks(_StoredTexts(self.run))
        states, head = stored.Cursor(_scored(scorer, blocks, wanted), self.run.run), engine.head
        where = head.device if head else engine.device
        return Logits(self.run, states, head or engine.logits, head, where, engine.arithmetic)

    def spill(
        self, rows: list[Ints], device: str, stack: ExitStack, notify: Notify, advance: Advance
    ) -> Logits:
        """Works as `open` does, but only the head stays in memory: the states wait on disk."""
        wanted = ranges.merge((int(some[0]), int(some[-1]) + 1) for some in rows)
        with ExitStack() as loaded:
            logits = self.open(wanted, device, loaded, notify)
            if not logits.head:
                notify(f"{self.run.run} has no separate head, so both models are in memory.")
                stack.enter_context(loaded.pop_all())
                return logits
            file = stack.enter_context(tempfile.TemporaryFile(prefix="tailwh-"))
            for some in rows:
                np.save(file, logits.states.take(some))
                advance(len(some))
            file.seek(0)
            spilt = (Result(some, np.load(file)) for some in rows)
            logits.states = stored.Cursor(spilt, self.run.run)
        gc.collect()
        torch.cuda.empty_cache()
        return logits


def _reader_of(
    run: Output, gpus: list[devices.Gpu], trust_remote_code: bool, observer: Observer
) -> Reader:
    """Gives the run's model, if it can still be had."""
    manifest = run.manifest
    if role(manifest) == "imported":
        raise TailwhError(
            f"{run.run} was imported, so it has no distributions. Ask: tailwh query mismatch"
        )
    if not (name := manifest["model_source"]):
        raise TailwhError(
            f"{run.run} has no states, and its model was in memory.\n"
            f"To keep its states: {refill_command(run, 'states')}"
        )
    commit, engine = re.split("[+/]", manifest["model_revision"])[0], manifest.get("engine")
    request = Request(
        f"{name}@{commit}" if len(commit) == 40 else name,
        context=manifest["context"],
        stride=manifest["stride"],
        bos=manifest["start_token_id"] is not None,
        dtype=None if engine == "llama.cpp" else manifest["dtype"],
        engine=engine or "transformers",
        engine_option=(manifest.get("variations") or {}).get("engine_options"),
        tokenizer=manifest.get("tokenizer_source"),
        trust_remote_code=trust_remote_code,
    )
    try:
        (reader,) = open_readers(request, gpus, observer)
    except TailwhError as error:
        raise TailwhError(f"{run.run} has no states, so it needs its model. {error}") from None
    if reader.model.version != manifest["model_revision"]:
        raise TailwhError(f"{run.run} has no states, and {name} has changed since it was scored.")
    if engine == "llama.cpp" and reader.model.id != model_of(manifest):
        raise TailwhError(f"{run.run} comes from another build of llama.cpp. Score it again here.")
    if "prefix" not in manifest:
        return reader
    prefix = {
        "prefix": tuple(manifest["prefix"]),
        "prefix_every_window": manifest["start_every_window"],
    }
    return reader._replace(windowing=replace(reader.windowing, stride=manifest["stride"], **prefix))


def replay_of(
    run: Output,
    wanted: list[Range],
    gpus: list[devices.Gpu],
    trust_remote_code: bool,
    observer: Observer,
) -> Replay:
    """Uses the run's states if they have these rows and the head, stored with the first row."""
    states = Inventory(run.store).companions(run.run).get("states")
    if states and not any(ranges.gaps(states.ledger.covered, *span) for span in [(0, 1), *wanted]):
        return Replay(run, states, None)
    return Replay(run, None, _reader_of(run, gpus, trust_remote_code, observer))
