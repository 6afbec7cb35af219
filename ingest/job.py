"""One ingest, from the request to committed outputs."""

from contextlib import ExitStack

from tailwh.ingest import identity, naming, numbering
from tailwh.ingest.audit import audit
from tailwh.ingest.backlog import Backlog
from tailwh.ingest.claims import Claims
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.filling import Filling, Outcome
from tailwh.ingest.keeping import claim_kept
from tailwh.ingest.members import Member, fitted, offer_bfloat16, open_members
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import quiet_libraries
from tailwh.ingest.replay.sources import Sources
from tailwh.ingest.request import Request
from tailwh.ingest.score import engines
from tailwh.ingest.score.scorer import Seat, Setup
from tailwh.ingest.stages import Measure, Observer
from tailwh.ingest.text.planner import Planner, no_tokens
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.store import Store

__all__ = ["Job", "Outcome"]


class Job:
    def __init__(self, store: Store, request: Request, corpus: Corpus, observer: Observer) -> None:
        self._store, self._request, self._corpus, self._observer = store, request, corpus, observer
        self._pool: engines.Pool | None = None
        self._outcome = Outcome()

    def run(self) -> Outcome:
        request = self._request
        with quiet_libraries(), ExitStack() as stack:
            self._device = self._choose_device(stack)
            gpus = self._pool.gpus() if self._pool else devices.gpus(self._device)
            members = open_members(request, self._device, self._observer, gpus)
            self._offer = self._device != "mps" and offer_bfloat16(request, members, gpus)
            self._members = fitted(members, self._corpus, request, self._observer.notice)
            claims = stack.enter_context(Claims(self._store, request.shard, self._observer.notice))
            outputs = self._claim(claims)
            claims.lock()
            if request.oracle is not None:
                self._fill(outputs)
            else:  # one model at a time needs the least memory
                for models in dict.fromkeys(measure.models for measure in outputs):
                    self._fill({m: output for m, output in outputs.items() if m.models == models})
        self._outcome.outputs = claims.outputs
        return self._outcome

    def _choose_device(self, stack: ExitStack) -> str:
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
        self._pool = engines.open_pool(request.ray, request.workers, device, stack)
        return self._pool.device

    def _claim(self, claims: Claims) -> dict[Measure, Output]:
        request, members, notify = self._request, self._members, self._observer.notice
        asked = {"text_options": identity.text_options(request)}
        described = [identity.describe_run(m, self._corpus, request.seed) | asked for m in members]
        local = None if self._pool else Sources(self._device, False, self._observer)
        for member, manifest in zip(members, described, strict=True):
            audit(self._store, manifest, member, self._planner([member]), local, self._observer)
        partitions = numbering.for_new_runs(self._store, described, request.name, self._corpus)
        described = [manifest | numbering.marks(partitions) for manifest in described]
        stem, outputs = self._corpus.source.stem, {}
        for measure, output in naming.claim_all(
            self._store, request, members, described, stem, notify
        ):
            outputs[measure] = claims.add(output)
            if measure.kind != "tokens":
                continue
            (index,) = measure.models
            is_oracle = index == len(request.models)
            parameters = members[index].checkpoint.parameters
            if "tokenizer_size" not in output.manifest:  # pairs from its states will need it
                output.reloaded().ledger.add_notes(tokenizer_size=members[index].tokenizer.size)
            for kept in claim_kept(output, request, parameters, labelled=not is_oracle):
                outputs[Measure(kept.kind, measure.models)] = claims.add(kept)
        return outputs

    def _unfinished(self, outputs: dict[Measure, Output]) -> dict[Measure, Output]:
        unfinished, limit = {}, self._request.max_tokens
        for measure, stale in outputs.items():
            output = stale.reloaded()
            output.ledger.ask_for(limit)
            if not output.ledger.holds(limit):
                unfinished[measure] = output
        return unfinished

    def _planner(self, members: list[Member]) -> Planner:
        _, tokenizer, windowing = members[0]
        parameters = sum(member.checkpoint.parameters for member in members)
        overlap = windowing.context / windowing.stride
        batch_tokens = self._request.batch_tokens
        block_rows = devices.choose_block_rows(self._device, parameters, overlap, batch_tokens)
        return Planner(self._corpus, tokenizer, windowing, block_rows, self._corpus.notices.tell)

    def _setup(self, measures: list[Measure]) -> Setup:
        request, seats = self._request, []
        for checkpoint, tokenizer, windowing in self._members:
            classes = tokenizer.word_classes(windowing.turn_ends)
            seats.append(Seat(checkpoint, windowing.prefix, tokenizer.size, classes))
        return Setup(
            seats=seats,
            measures=measures,
            device=self._device,
            context=self._members[0].windowing.context,
            seed=request.seed,
            support_floor=request.support_floor,
            batch_tokens=request.batch_tokens,
        )

    def _fill(self, outputs: dict[Measure, Output]) -> None:
        runs = [output for output in outputs.values() if output.kind == "tokens"]
        partitions = numbering.shared([run.reloaded() for run in runs], self._corpus)
        if not (unfinished := self._unfinished(outputs)):
            return
        if self._offer:
            self._observer.notice(self._offer)
            self._offer = None
        request, models = self._request, sorted({measure.models[0] for measure in outputs})
        planner = self._planner([self._members[index] for index in models])
        backlog = Backlog(
            unfinished, runs[0], self._corpus, partitions, planner, request.max_tokens
        )
        setup = self._setup(list(unfinished))
        filling = Filling(backlog, self._members, setup, self._observer, self._outcome)
        filling.run(request.shard, self._pool)
        if not self._outcome.rows_scored:
            ledger = runs[0].reloaded().ledger
            if ledger.complete and not ledger.rows:
                raise no_tokens(self._corpus)
