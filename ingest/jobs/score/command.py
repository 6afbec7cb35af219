"""One ingest: find or claim each run before any weights load, then fill them."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.fill import Computation
from tailwh.ingest.jobs import stored
from tailwh.ingest.jobs.outcome import Outcome
from tailwh.ingest.jobs.rechecking import recognise_behaviour
from tailwh.ingest.jobs.score.blocks import GivenJob, Outputs
from tailwh.ingest.jobs.score.corpus import CorpusJob
from tailwh.ingest.model import devices
from tailwh.ingest.model.sweeps import labels_of
from tailwh.ingest.opening import require_use_of_engine
from tailwh.ingest.readers import (
    Reader,
    block_rows_for,
    fit_to_corpus,
    fit_to_run,
    open_readers,
)
from tailwh.ingest.request import Request
from tailwh.ingest.runs import identity, naming
from tailwh.ingest.runs.claims import Claims
from tailwh.ingest.runs.keeping import add_labels, claim_kept, state_size
from tailwh.ingest.score.scorer import Scoring
from tailwh.ingest.shards import Shard
from tailwh.ingest.text.planner import no_tokens
from tailwh.ingest.types import Block, Measure, Observer
from tailwh.ingest.workers.filler import Filler, choose_hardware
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.ranges import Range
from tailwh.warehouse.storage.store import Store

_COUNTED_HERE = 2**20  # rows; workers would take longer to start
_BFLOAT16 = (
    "This keeps float32's precision. --dtype bfloat16 is much faster on this GPU, with at most "
    "half the multiplications, but moves each distribution by 1% or more and the mean entropy by "
    "0.01 to 0.1 nats."
)


class Ingest:
    """Scores a corpus, or the tokens of a stored run, with each of the request's models."""

    keeps_more = True  # than the tokens

    def __init__(
        self, store: Store, request: Request, corpus: Corpus | Output, observer: Observer
    ) -> None:
        self._store, self._request, self._corpus, self._observer = store, request, corpus, observer
        self._shard, self._outcome = Shard(*request.shard), Outcome()

    def run(self) -> Outcome:
        request, corpus, notify = self._request, self._corpus, self._observer.notice
        with ExitStack() as stack:
            models = [*request.models, request.oracle]
            self._hardware = choose_hardware(
                request.device, request.workers, request.ray, stack, models
            )
            readers = open_readers(request, self._hardware.gpus, self._observer)
            require_use_of_engine(request, [reader.model for reader in readers])
            corpus_id = corpus.manifest["corpus_id"] if isinstance(corpus, Output) else corpus.id
            recognise_behaviour(readers, self._store, corpus_id, self._hardware.device)
            if isinstance(corpus, Output):
                self._readers = fit_to_run(readers, corpus, request)
            else:
                self._readers = fit_to_corpus(readers, corpus, request, notify)
            self._check_states()
            claims = stack.enter_context(Claims(self._store, request.shard, notify))
            outputs = self._claim(claims)
            claims.lock()
            for group in self._groups(outputs):
                self._fill({m: output for m, output in outputs.items() if m.models[0] in group})
        self._outcome.outputs = claims.outputs
        self._outcome.runs = [output.run for output in claims.outputs if output.kind == "tokens"]
        return self._outcome

    def _check_states(self) -> None:
        kinds = self._request.kinds(set(), new=True)
        for model in (reader.model for reader in self._readers if "states" in kinds):
            if not model.has_states:
                raise TailwhError(
                    f"{model.label} runs as {model.engine}, which has no states to keep. Leave out "
                    "--keep states: --oracle needs none, and tailwh pair runs a file again."
                )

    def _groups(self, outputs: Outputs) -> list[list[int]]:
        """Groups the models that are loaded together. An oracle runs again for each group."""
        indices = list(dict.fromkeys(measure.models[0] for measure in outputs))
        if self._request.oracle is None:
            return [[index] for index in indices]
        sizes = {index: self._readers[index].model.weight_bytes for index in indices}
        oracle, room = indices.pop(), devices.room_for_weights(self._hardware.gpus)
        groups = [[oracle, indices[0]]]
        for index in indices[1:]:
            if sum(sizes[member] for member in (*groups[-1], index)) > room:
                groups.append([oracle])
            groups[-1].append(index)
        return groups

    def _computation(self, outputs: Outputs) -> Computation:
        return Scoring.of(self._request, self._readers, list(outputs), self._hardware.device)

    def _describe(self, reader: Reader) -> identity.Manifest:
        request, corpus = self._request, self._corpus
        text = (
            identity.text_of_run(corpus) if isinstance(corpus, Output) else identity.text_of(corpus)
        )
        asked = {"text_options": identity.text_options(request)}
        return identity.describe_run(reader, text, request.seed) | asked

    def _claim(self, claims: Claims) -> Outputs:
        request, corpus = self._request, self._corpus
        described = list(map(self._describe, self._readers))
        if isinstance(corpus, Output):
            stem, partitions = corpus.run, naming.partitions_of(corpus)
        else:
            stem = corpus.source.stem
            partitions = naming.partitions_for(self._store, described, request.name, corpus)
        described = [manifest | naming.numbering_marks(partitions) for manifest in described]
        stems, outputs = [reader.model.stem for reader in self._readers], {}
        for measure, output in naming.claim_all(
            self._store, request, stems, described, stem, self._observer.notice
        ):
            outputs[measure] = claims.add(output)
            if measure.kind == "tokens":
                index, model = measure.models[0], self._readers[measure.models[0]].model
                labels = labels_of(model.label, model.source, model.parameters, model.file_bytes)
                add_labels(output, labels, replacing=False)
                add_labels(output, request.labels if index < len(request.models) else {})
                eos_id = model.tokenizer.eos_token_id
                for kept in claim_kept(output, request, eos_id) if self.keeps_more else ():
                    outputs[Measure(kept.kind, measure.models)] = claims.add(kept)
        return outputs

    def _block_rows(self, outputs: Outputs) -> int:
        readers = [self._readers[index] for index in sorted({m.models[0] for m in outputs})]
        return block_rows_for(readers, self._hardware.device, self._request.batch_tokens)

    def _unfinished(self, outputs: Outputs) -> Outputs:
        unfinished, limit = {}, self._request.max_tokens
        for measure, output in outputs.items():
            ledger = output.reloaded().ledger
            ledger.ask_for(limit)
            if not ledger.holds(limit):
                unfinished[measure] = output
        return unfinished

    def _fill(self, outputs: Outputs) -> None:
        request, corpus, hardware = self._request, self._corpus, self._hardware
        runs = {m.models[0]: run.reloaded() for m, run in outputs.items() if m.kind == "tokens"}
        first, block_rows = next(iter(runs.values())), self._block_rows(outputs)
        if not isinstance(corpus, Output):
            partitions = naming.shared_partitions(list(runs.values()), corpus)
            if not (outputs := self._unfinished(outputs)):
                return
        with ExitStack() as stack:
            filler = Filler(self._computation(outputs), hardware, self._observer, stack)
            job: CorpusJob | GivenJob
            if isinstance(corpus, Output):
                job = self._run_job(outputs, corpus, block_rows)
            else:
                sizes = block_rows, request.max_tokens, self._shard
                job = CorpusJob(outputs, first, corpus, partitions, self._readers, *sizes)
                is_many = (request.max_tokens or 0) > _COUNTED_HERE
                workers = hardware.launcher.count if hardware.launcher and is_many else 0
                job.find_end(filler.map if workers else None, workers, self._observer.stage)
            if job.expected() != 0:
                self._tell_costs(
                    job, {i: run for i, run in runs.items() if Measure("states", (i,)) in outputs}
                )
            self._outcome.scored = self._outcome.scored.plus(filler.fill(job))
        ledger = first.reloaded().ledger
        if ledger.complete and not ledger.rows and not isinstance(corpus, Output):
            raise no_tokens(corpus)

    def _run_job(self, outputs: Outputs, run: Output, block_rows: int) -> GivenJob:
        limit = self._request.max_tokens
        end = max(stored.ask_for_rows(output, run, limit) for output in outputs.values())
        for measure, output in outputs.items():
            if measure.kind == "tokens":  # without a limit it is partial whenever that run grows
                output.reloaded().ledger.add_notes(is_limited=limit is not None)
        windowing = self._readers[next(iter(outputs)).models[0]].windowing

        def blocks(wanted: list[Range]) -> Iterator[Block]:
            everything = stored.StoredSequences(run).blocks(wanted, windowing, block_rows)
            return (block for block in everything if self._shard.has(block.unit))

        rows = min(run.ledger.rows, limit or run.ledger.rows) // self._shard.of
        marks = naming.numbering_marks(naming.partitions_of(run))
        return GivenJob(outputs, self._readers, [(0, end)], blocks, rows, marks)

    def _tell_costs(self, job: CorpusJob | GivenJob, with_states: dict[int, Output]) -> None:
        """Tells the user what the job will cost, before the wait begins."""
        model, hardware, notify = self._readers[0].model, self._hardware, self._observer.notice
        by_default = self._request.dtype is None and model.source and model.dtype == "float32"
        on_gpu = devices.kind_of(hardware.device) == "cuda"
        if by_default and on_gpu and hardware.gpus[0].half == "bfloat16":
            notify(_BFLOAT16)
        for index, run in with_states.items():
            notify(state_size(run, self._readers[index].model.hidden_size, job.total_rows()))
            if "spectra" not in Inventory(self._store).companions(run.run):
                notify(f"{run.run} keeps no spectra. For both, add --keep spectrum.")


def ingest_sides(
    store: Store, request: Request, corpora: list[Corpus], observer: Observer
) -> Outcome:
    """Scores minimal pairs' good sentences, then the bad ones, whose runs name their partners."""
    names = (request.name and f"{request.name}-{side}" for side in ("good", "bad"))
    good, bad = (
        Ingest(store, replace(request, name=name), corpus, observer).run()
        for name, corpus in zip(names, corpora, strict=True)
    )
    bad_runs = (output for output in bad.outputs if output.kind == "tokens")
    for good_run, bad_run in zip(good.runs, bad_runs, strict=True):
        add_labels(bad_run, {"good_run": good_run})
        ledger = bad_run.reloaded().ledger  # it may be compared with several good sides
        ledger.add_notes(good_runs=sorted({*ledger.notes.get("good_runs", []), good_run}))
    return Outcome(good.outputs + bad.outputs, good.runs + bad.runs, good.scored.plus(bad.scored))
