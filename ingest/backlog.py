"""The rows that some outputs lack, as shares that a process can plan, score and write alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.lots import Lot, deal
from tailwh.ingest.stages import Block, Measure, Observer
from tailwh.ingest.text.planner import Planner
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ledger import Commit, Ledger
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.ranges import PARTITION_ROWS, Range

Wanted = dict[Measure, list[Range]]
Count = tuple[int, TailwhError | None]  # rows, and the refusal that ended the count
Counter = Callable[[list[Corpus], int], list[Count]]

_UNLIMITED = 2**62
_SAMPLED_ROWS = 2**17


@dataclass
class Share:
    lot: Lot
    wanted: Wanted
    partition: Corpus | None  # None in a run that is numbered straight through
    first_doc: int  # of the partition
    resume: tuple[int, int]  # the document to plan from, and its first row

    def blocks(self, planner: Planner) -> Iterator[Block]:
        doc, row = self.resume
        if self.partition is None:
            return planner.blocks(doc, row)
        return planner.partition_blocks(self.partition, doc - self.first_doc, doc, row)


def _by_partition(ledgers: list[Ledger], *, partitioned: bool) -> dict[int, list[Commit]]:
    found = defaultdict(list)
    for commit in chain(*(ledger.live for ledger in ledgers)):
        found[commit.start // PARTITION_ROWS if partitioned else 0].append(commit)
    return found


class Backlog:
    def __init__(
        self,
        outputs: dict[Measure, Output],
        run: Output,
        corpus: Corpus,
        partitions: int,
        planner: Planner,
        limit: int | None,
    ) -> None:
        """`run` has the tokens of these outputs, and need not be among them."""
        self.outputs, self._run, self.corpus, self.planner = outputs, run, corpus, planner
        self.limit, self.partitions, self.partitioned = limit, partitions, partitions > 1
        self._sizes = [max(1, p.size) for p in corpus.partitions] if self.partitioned else [1]
        self._end = limit or _UNLIMITED  # a row number, once `find_end` has run
        self.counts: dict[int, int] = {}  # the rows of each partition, where known
        self.reload()
        if self.partitioned:
            self.set_corpus_end(partitions * PARTITION_ROWS)

    def reload(self) -> None:
        """Sees what other processes have committed."""
        self._ledgers = {m: output.reloaded().ledger for m, output in self.outputs.items()}
        self._commits = _by_partition([*self._ledgers.values()], partitioned=self.partitioned)
        self._stored_rows = min(ledger.rows for ledger in self._ledgers.values())
        if self.partitioned:
            self._run = self._run.reloaded()
            for index, commits in _by_partition([self._run.ledger], partitioned=True).items():
                if not ranges.gaps(self._run.ledger.covered, *ranges.of_partition(index)):
                    self.counts[index] = sum(commit.rows for commit in commits)

    def set_corpus_end(self, number: int) -> None:
        for ledger in self._ledgers.values():
            ledger.set_corpus_rows(number)

    def count_here(self, partitions: list[Corpus], most: int) -> list[Count]:
        return [self.planner.count(partition, most) for partition in partitions]

    @property
    def needs_counting(self) -> bool:
        known = self.limit is None or str(self.limit) in self._run.ledger.stops
        return self.partitioned and not known

    def find_end(self, count: Counter, at_once: int, observer: Observer) -> None:
        """A limit counts rows, so its number depends on the partitions that it takes in."""
        if self.partitioned and self.limit:
            if self.needs_counting:
                stop = self._stop(self.limit, count, at_once, observer)
                self._run.ledger.add_stop(self.limit, stop)
            self._end = self._run.ledger.stops[str(self.limit)]

    def _stop(self, limit: int, count: Counter, at_once: int, observer: Observer) -> int:
        left, partitions = limit, range(len(self._sizes))
        found: dict[int, Count] = {index: (rows, None) for index, rows in self.counts.items()}
        for index in partitions:
            if index not in found:
                observer.stage(f"Counting tokens: {limit - left:,} of {limit:,}")
                wave = [i for i in partitions[index : index + at_once] if i not in found]
                counted = count([self.corpus.part(i) for i in wave], left)
                found |= zip(wave, counted, strict=True)
            rows, refusal = found[index]
            if rows >= left:
                return index * PARTITION_ROWS + left
            if refusal:
                raise refusal
            self.counts[index], left = rows, left - rows
        return len(partitions) * PARTITION_ROWS

    def _wanted(self, partition: int) -> Wanted:
        start, end = ranges.of_partition(partition) if self.partitioned else (0, _UNLIMITED)
        wanted = {}
        for measure, ledger in self._ledgers.items():
            stop = min(end, self._end, ledger.corpus_rows or _UNLIMITED)
            if gaps := ranges.gaps(ledger.covered, start, stop):
                wanted[measure] = gaps
        return wanted

    def _weights(self) -> list[float]:
        """Of the partitions within the limit. Every shard must come to the same figures."""
        last, rows = divmod(self._end - 1, PARTITION_ROWS)
        weights: list[float] = list(self._sizes[: last + 1])
        if self.limit and 0 < last < len(weights):
            bytes_per_row = sum(self._sizes[:last]) / max(1, self.limit - rows - 1)
            weights[last] = min(weights[last], (rows + 1) * bytes_per_row)
        return weights

    def lots(self, shard: tuple[int, int]) -> list[Lot]:
        """Those of this shard that may have work left."""
        lots = [Lot(index, weight) for index, weight in enumerate(self._weights())]
        own = deal(lots, shard[1])[shard[0]] if len(lots) > 1 else [lots[0]._replace(shard=shard)]
        return self.unfinished(own)

    def unfinished(self, lots: list[Lot]) -> list[Lot]:
        return [lot for lot in lots if self._wanted(lot.partition)]

    def missing(self, lot: Lot) -> tuple[Lot, int]:
        """It changes whenever some of the lot's partition is committed."""
        return lot, ranges.size(chain(*self._wanted(lot.partition).values()))

    def share(self, lot: Lot) -> Share:
        wanted, origin = self._wanted(lot.partition), lot.partition * PARTITION_ROWS
        first_doc = self.corpus.partitions[lot.partition].first_doc if self.partitioned else 0
        partition = self.corpus.part(lot.partition) if self.partitioned else None
        # From a document that lets planning rebuild the first block with work, whole.
        first_missing = min(gaps[0][0] for gaps in wanted.values())
        block_rows, context = self.planner.block_rows, self.planner.windowing.context
        latest = (first_missing - context) // block_rows * block_rows
        known = (
            (commit.summary["first_doc"], commit.summary["first_doc_row"])
            for commit in self._commits[lot.partition]
            if origin < commit.start <= latest and commit.summary["first_doc_row"] > origin
        )
        return Share(lot, wanted, partition, first_doc, max(known, default=(first_doc, origin)))

    def sample(self) -> None:
        """Planning a partition does not tell how many rows the corpus has. Its start does."""
        if self.partitioned and not self.counts:
            self.planner.count(self.corpus, min(_SAMPLED_ROWS, self.limit or _SAMPLED_ROWS))

    @property
    def estimated_rows(self) -> int | None:
        """Of a finished output."""
        rows = self.planner.estimated_rows
        if counts := dict(self.counts):
            counted_bytes = sum(self._sizes[index] for index in counts)
            rows = round(sum(counts.values()) * sum(self._sizes) / counted_bytes)
        elif not self.partitioned:
            rows = max(ledger.corpus_rows or 0 for ledger in self._ledgers.values()) or rows
        return min(filter(None, (rows, self.limit)), default=None)

    def estimated_work(self, lots: list[Lot]) -> Callable[[], int | None]:
        """The rows that these lots lack now. The estimate improves as they are planned."""
        weights, stored = self._weights(), self._stored_rows
        part = sum(lot.weight / lot.shard[1] for lot in lots)
        left = sum(weight for index, weight in enumerate(weights) if self._wanted(index))

        def estimate() -> int | None:
            rows = self.estimated_rows
            return rows and max(0, round((rows - stored) * part / left))

        return estimate
