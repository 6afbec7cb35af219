"""One ingest, from the request to committed runs."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import filelock

from tailwh.ingest import identity as manifests
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.model import checkpoint as checkpoints
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import Checkpoint
from tailwh.ingest.pipeline import Engine, Pipeline
from tailwh.ingest.request import Observer, Request
from tailwh.ingest.score.batches import Output
from tailwh.ingest.score.scorer import Setup, open_scorer
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.text.windows import Windowing
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Entry, Inventory, initialise
from tailwh.warehouse.storage.store import Store

_DEFAULT_CONTEXT = 2048


@dataclass
class Outcome:
    entries: list[Entry] = field(default_factory=list)
    rows_scored: int = 0
    scoring_seconds: float = 0.0  # loading excluded


def _require_one_tokenizer(models: list[Checkpoint]) -> None:
    *compared, oracle = models
    for model in compared:
        ours, theirs = model.tokenizer, oracle.tokenizer
        if len({(t.id, t.adds_bos, t.start_id is None) for t in (ours, theirs)}) > 1:
            raise TailwhError(
                f"{model.label} and the oracle {oracle.label} have different tokenizers, so their "
                "distributions cannot be compared.\n"
                "Ingest both without --oracle, then run: tailwh query compare_models"
            )


class Job:
    def __init__(self, store: Store, request: Request, corpus: Corpus, observer: Observer) -> None:
        self._store, self._request, self._corpus, self._observer = store, request, corpus, observer
        self._stack = ExitStack()
        self._pool: Any = None
        self._outcome = Outcome()

    def run(self) -> Outcome:
        with checkpoints.quiet_libraries(), self._stack:
            request = self._request
            self._device = self._choose_device()
            models = [self._open(model, request.dtype) for model in request.models]
            if request.oracle is not None:
                models.append(self._open(request.oracle, request.oracle_dtype))
                _require_one_tokenizer(models)
            self._context = self._choose_context(models)
            windowings = [self._windowing(model) for model in models]
            described = [
                manifests.describe_run(model, self._corpus, windowing, request.seed)
                for model, windowing in zip(models, windowings, strict=True)
            ]
            initialise(self._store)
            known = {entry.key for entry in Inventory(self._store).entries}
            claims = manifests.claim_all(
                self._store, request, models, described, self._corpus, self._observer.notice
            )
            try:
                entries = {}
                for output, entry in claims:
                    entries[output] = entry
                    self._outcome.entries.append(entry)
                self._lock(entries)
                if request.oracle is not None:
                    self._fill(entries, models, windowings[-1])
                else:  # one model at a time needs the least memory
                    for output, entry in entries.items():
                        self._fill({output: entry}, models, windowings[output.model])
            except TailwhError:
                self._drop_empty(known)
                raise
        return self._outcome

    def _choose_device(self) -> str:
        request = self._request
        if not (request.workers or request.ray):
            in_memory = [model for model in request.models if hasattr(model, "device")]
            if in_memory and request.device is None:
                return str(in_memory[0].device)
            return devices.choose_device(request.device)
        if any(hasattr(model, "device") for model in (*request.models, request.oracle)):
            raise TailwhError("Workers load models by name. Save the model and pass its folder.")
        from tailwh.ingest.score.ray_pool import RayPool

        self._observer.stage("Starting Ray")
        self._pool = self._stack.enter_context(RayPool(request, self._observer.notice))
        return str(self._pool.device)

    def _open(self, model: Any, dtype: str | None) -> Checkpoint:
        if not isinstance(model, str | os.PathLike):
            return checkpoints.from_memory(model, self._request.tokenizer, dtype)
        self._observer.stage(f"Reading {model}")
        opened = checkpoints.from_name(
            os.fspath(model), dtype, self._device, self._request.trust_remote_code
        )
        if dtype is None and opened.dtype != "float32":
            self._observer.notice(f"{model} does not fit in float32, so it runs in {opened.dtype}.")
        return opened

    def _choose_context(self, models: list[Checkpoint]) -> int:
        asked = self._request.context
        limits = [model.context_limit or asked or _DEFAULT_CONTEXT for model in models]
        shortest = models[limits.index(min(limits))]
        if asked and asked > min(limits):
            raise TailwhError(f"{shortest.label} takes a --context of at most {min(limits)}.")
        if not asked and min(limits) < min(max(limits), _DEFAULT_CONTEXT):
            self._observer.notice(f"All models use {shortest.label}'s context, {min(limits)}.")
        return asked or min(*limits, _DEFAULT_CONTEXT)

    def _windowing(self, model: Checkpoint) -> Windowing:
        request, context = self._request, self._context
        if request.stride and request.stride > context:
            raise TailwhError(f"--stride cannot exceed the context, {context}.")
        start_token = request.bos and model.tokenizer.start_id is not None
        if request.bos and not start_token:
            self._observer.notice(
                f"{model.label} has no BOS or EOS token, so a document's first token gets no row."
            )
        every_window = start_token and model.tokenizer.adds_bos
        if every_window and context == 1:
            raise TailwhError(
                f"{model.label} starts every window with BOS: --context must be 2 or more."
            )
        stride = min(request.stride or context, context - every_window)
        return Windowing(context, stride, start_token, every_window)

    def _lock(self, entries: dict[Output, Entry]) -> None:
        """Only to save work: overlapping commits are harmless. Sorted, so that none deadlock."""
        for entry in sorted(entries.values(), key=lambda entry: entry.folder):
            lock = self._store.lock(f"{entry.folder} {self._request.shard}")
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self._observer.notice(f"Another process is filling {entry.label}. Waiting for it.")
                lock.acquire()
            self._stack.callback(lock.release)

    def _fill(
        self, entries: dict[Output, Entry], models: list[Checkpoint], windowing: Windowing
    ) -> None:
        request = self._request
        members = {index for output in entries for index in output if index is not None}
        block_rows = devices.choose_block_rows(
            self._device,
            sum(models[index].parameters for index in members),
            windowing.context / windowing.stride,
        )
        unfinished = {}
        for output, stale in entries.items():
            stale.claim()  # again: the process that held the lock may have dropped it as empty
            entry = stale.reloaded()
            ledger = entry.ledger
            if not (ledger.complete and ledger.holds(request.max_tokens)):
                ledger.set_limit(ledger.raised_limit(request.max_tokens))
            if not ledger.complete:
                unfinished[output] = entry
        setup = Setup(
            models,
            list(unfinished),
            self._device,
            windowing.context,
            request.seed,
            request.support_floor,
            request.batch_tokens,
        )
        planner = Planner(self._corpus, models[min(members)].tokenizer, windowing, block_rows)
        pipeline = Pipeline(unfinished, models, planner, request, self._observer)
        pipeline.run(partial(self._start_engine, setup))
        self._outcome.rows_scored += pipeline.rows_scored
        self._outcome.scoring_seconds += pipeline.seconds

    def _start_engine(self, setup: Setup, stack: ExitStack) -> Engine:
        self._observer.stage("Loading weights")
        if self._pool:
            engine: Engine = stack.enter_context(self._pool.engine(setup))
            return engine
        scorer = stack.enter_context(open_scorer(setup, self._observer.notice))
        return lambda jobs: ((job, scorer.score(job[1])) for job in jobs)

    def _drop_empty(self, known: set[str]) -> None:
        """A refused ingest leaves no empty run behind, unless other shards may be filling it."""
        for entry in reversed(self._outcome.entries):
            if entry.key not in known and self._request.shard[1] == 1:
                ledger = entry.reloaded().ledger
                if not ledger.commits:
                    self._store.delete([entry.key, *ledger.listing])
