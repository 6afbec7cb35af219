"""Works off a backlog: in this process, by dealing blocks to workers, or by giving them shares."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache

from tailwh.ingest import numbering
from tailwh.ingest.backlog import Backlog
from tailwh.ingest.crew import Crew, Probe, are_enough
from tailwh.ingest.keeping import state_size
from tailwh.ingest.lots import Lot
from tailwh.ingest.members import Member
from tailwh.ingest.pipeline import Pipeline
from tailwh.ingest.score import engines
from tailwh.ingest.score.scorer import Setup
from tailwh.ingest.shift import Brief, OutOfReach
from tailwh.ingest.stages import Engine, Observer
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.storage.outputs import Output

_COUNTED_HERE = 2**20  # rows; workers would take longer to start
_SERVING = "This process tokenises and writes for the workers"


@dataclass
class Outcome:
    outputs: list[Output] = field(default_factory=list)
    rows_scored: int = 0
    scoring_seconds: float = 0.0  # loading excluded, where it can be told apart


class Filling:
    def __init__(
        self,
        backlog: Backlog,
        members: list[Member],
        setup: Setup,
        observer: Observer,
        outcome: Outcome,
    ) -> None:
        self._backlog, self._members, self._setup = backlog, members, setup
        self._observer, self._outcome = observer, outcome
        self._marks = numbering.marks(backlog.partitions)
        self._stack = ExitStack()
        self._crew: Crew | None = None

    def run(self, shard: tuple[int, int], pool: engines.Pool | None) -> None:
        backlog, reason = self._backlog, "the rows that are left lie in too few partitions"
        with self._stack:
            if pool and backlog.partitioned:
                try:
                    if self._on_crew(shard, pool):
                        return
                except OutOfReach as error:
                    reason = f"one cannot do so itself. {str(error).rstrip('.')}"
                    backlog.reload()
            backlog.find_end(backlog.count_here, 1, self._observer)
            if lots := backlog.lots(shard):
                if pool:
                    self._observer.notice(f"{_SERVING}, because {reason}.")
                self._here(lots, pool)

    def _progress(self, lots: list[Lot]) -> Callable[[int], None]:
        backlog = self._backlog
        backlog.sample()
        label = " + ".join(dict.fromkeys(output.run for output in backlog.outputs.values()))
        estimate = backlog.estimated_work(lots)
        # Once a second is enough: it visits every partition, and many workers report.
        total_at = lru_cache(1)(lambda _: estimate())

        def report(done: int) -> None:
            total = total_at(int(time.monotonic()))
            self._observer.progress(label, done, None if total is None else max(total, done))

        return report

    def _announce_states(self) -> None:
        for measure, output in self._backlog.outputs.items():
            if measure.kind == "states":
                model = self._members[measure.models[0]].checkpoint
                self._observer.notice(state_size(output, model, self._backlog.estimated_rows))

    def _here(self, lots: list[Lot], pool: engines.Pool | None) -> None:
        backlog, writers = self._backlog, {}
        for measure, output in backlog.outputs.items():
            model, tokenizer, _ = self._members[measure.models[0]]
            writers[measure] = Writer(output, measure, model.label, model.dtype, tokenizer.texts)
        pipeline = Pipeline(
            writers, backlog.planner, self._marks, self._progress(lots), backlog.set_corpus_end
        )
        pipeline.counts = backlog.counts

        def start_engine(stack: ExitStack) -> Engine:
            self._announce_states()
            if self._crew:  # its models are loaded already
                return self._crew.score
            return engines.start_engine(self._setup, pool, self._observer, stack)

        pipeline.run(map(backlog.share, lots), start_engine)
        self._outcome.rows_scored += pipeline.rows_scored
        self._outcome.scoring_seconds += pipeline.seconds

    def _hired(self, pool: engines.Pool) -> Crew:
        if self._crew:
            return self._crew
        backlog, planner = self._backlog, self._backlog.planner
        first = next(iter(backlog.outputs.values()))
        probe = Probe(first, self._stack)
        brief = Brief(
            warehouse=first.store.root,
            probe=probe.key,
            manifests={measure: output.manifest for measure, output in backlog.outputs.items()},
            marks=self._marks,
            first_partition=backlog.corpus.part(0),
            reader=[member.tokenizer for member in self._members].index(planner.tokenizer),
            windowing=planner.windowing,
            block_rows=planner.block_rows,
        )
        workers = pool.workers(replace(self._setup, brief=brief), self._stack)
        self._crew = Crew(workers, probe, self._observer.notice)
        return self._crew

    def _on_crew(self, shard: tuple[int, int], pool: engines.Pool) -> bool:
        """False if there is too little for that."""
        backlog = self._backlog
        if backlog.needs_counting and (backlog.limit or 0) > _COUNTED_HERE:
            backlog.find_end(self._hired(pool).count, pool.count, self._observer)
        else:
            backlog.find_end(backlog.count_here, 1, self._observer)
        if not are_enough(lots := backlog.lots(shard), pool.count):
            return False
        progress = self._progress(lots)
        self._announce_states()
        self._observer.stage("Loading weights")
        crew, began = self._hired(pool), time.monotonic()
        try:
            crew.fill(backlog, lots, progress)
        finally:
            self._outcome.rows_scored += crew.rows_scored
            self._outcome.scoring_seconds += time.monotonic() - began
        return True
