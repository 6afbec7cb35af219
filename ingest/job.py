"""One ingest, from the request to committed outputs."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import filelock

from tailwh.ingest import identity
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.members import Member, open_members
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import quiet_libraries
from tailwh.ingest.pipeline import Pipeline
from tailwh.ingest.request import Request
from tailwh.ingest.score import engines
from tailwh.ingest.score.scorer import Seat, Setup
from tailwh.ingest.stages import Measure, Observer
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Inventory, Output, initialise
from tailwh.warehouse.storage.store import Store


@dataclass
class Outcome:
    outputs: list[Output] = field(default_factory=list)
    rows_scored: int = 0
    scoring_seconds: float = 0.0  # loading excluded


class Job:
    def __init__(self, store: Store, request: Request, corpus: Corpus, observer: Observer) -> None:
        self._store, self._request, self._corpus, self._observer = store, request, corpus, observer
        self._stack = ExitStack()
        self._pool: engines.Pool | None = None
        self._outcome = Outcome()

    def run(self) -> Outcome:
        request, notify = self._request, self._observer.notice
        with quiet_libraries(), self._stack:
            self._device = self._choose_device()
            members = open_members(request, self._device, self._observer)
            initialise(self._store)
            known = {output.key for output in Inventory(self._store).outputs}
            try:
                outputs = {}
                claims = identity.claim_all(self._store, request, members, self._corpus, notify)
                for measure, output in claims:
                    outputs[measure] = output
                    self._outcome.outputs.append(output)
                self._lock(self._outcome.outputs)
                if request.oracle is not None:
                    self._fill(outputs, members)
                else:  # one model at a time needs the least memory
                    for models in dict.fromkeys(measure.models for measure in outputs):
                        self._fill(
                            {m: o for m, o in outputs.items() if m.models == models}, members
                        )
            except TailwhError:
                self._drop_empty(known)
                raise
        return self._outcome

    def _choose_device(self) -> str:
        request = self._request
        in_memory = [model for model in request.models if hasattr(model, "device")]
        if not (request.workers or request.ray):
            if in_memory and request.device is None:
                return str(in_memory[0].device)
            return devices.choose_device(request.device)
        if in_memory or hasattr(request.oracle, "device"):
            raise TailwhError("Workers load models by name. Save the model and pass its folder.")
        self._observer.stage("Starting workers")
        device = request.device and str(request.device)
        self._pool = engines.open_pool(request.ray, request.workers, device, self._stack)
        return self._pool.device

    def _lock(self, outputs: list[Output]) -> None:
        """Only to save work: overlapping commits are harmless. Sorted, so that none deadlock."""
        for output in sorted(outputs, key=lambda output: output.folder):
            lock = self._store.lock(f"{output.folder} {self._request.shard}")
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self._observer.notice(f"Another process is filling {output.label}. Waiting for it.")
                lock.acquire()
            self._stack.callback(lock.release)

    def _unfinished(self, outputs: dict[Measure, Output]) -> dict[Measure, Output]:
        unfinished, limit = {}, self._request.max_tokens
        for measure, stale in outputs.items():
            stale.claim()  # again: the process that held the lock may have dropped it as empty
            output = stale.reloaded()
            ledger = output.ledger
            if not (ledger.complete and ledger.holds(limit)):
                ledger.set_limit(ledger.raised_limit(limit))
            if not ledger.complete:
                unfinished[measure] = output
        return unfinished

    def _fill(self, outputs: dict[Measure, Output], members: list[Member]) -> None:
        request = self._request
        present = [members[index] for index in sorted({i for m in outputs for i in m.models})]
        _, tokenizer, windowing = present[0]
        parameters = sum(member.checkpoint.parameters for member in present)
        overlap = windowing.context / windowing.stride
        block_rows = devices.choose_block_rows(self._device, parameters, overlap)
        planner = Planner(self._corpus, tokenizer, windowing, block_rows)

        unfinished, writers = self._unfinished(outputs), {}
        for measure, output in unfinished.items():
            model, tokenizer, _ = members[measure.models[0]]
            label = output.label if output.oracle_run else model.label
            writers[measure] = Writer(output, label, model.dtype, tokenizer.texts)
        setup = Setup(
            seats=[Seat(m.checkpoint, m.windowing.prefix, m.tokenizer.size) for m in members],
            measures=list(unfinished),
            device=self._device,
            context=windowing.context,
            seed=request.seed,
            support_floor=request.support_floor,
            batch_tokens=request.batch_tokens,
        )
        pipeline = Pipeline(unfinished, writers, planner, request.shard, self._observer)
        pipeline.run(partial(engines.start_engine, setup, self._pool, self._observer))
        self._outcome.rows_scored += pipeline.rows_scored
        self._outcome.scoring_seconds += pipeline.seconds

    def _drop_empty(self, known: set[str]) -> None:
        """A refused ingest leaves no empty run behind, unless other shards may be filling it."""
        for output in reversed(self._outcome.outputs):
            if output.key not in known and self._request.shard[1] == 1:
                ledger = output.reloaded().ledger
                if not ledger.commits:
                    self._store.delete([output.key, *ledger.listing])
