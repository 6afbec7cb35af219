"""The job that scores the rows of a corpus that its runs still lack."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.fill import Job, Work
from tailwh.ingest.jobs.score.blocks import BlockWriter, Outputs, Wanted, label_of, within
from tailwh.ingest.readers import Reader
from tailwh.ingest.runs.naming import numbering_marks
from tailwh.ingest.shards import Portion, Shard, deal, divide
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.types import Block
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.ranges import PARTITION_ROWS

Count = tuple[int, TailwhError | None]  # rows, and the refusal that ended the count
CountMany = Callable[[list[Callable[[], Count]]], Iterator[Count]]

_UNLIMITED = 2**62
_SAMPLED_ROWS = 2**17


def _count(reader: Reader, partition: Corpus, most: int) -> Count:
    return Planner(reader.tokenizer, reader.windowing, 1).count(partition, most)


def _finished_partitions(run: Output) -> dict[int, int]:
    """Gives the number of rows in each finished partition."""
    ledger, counts = run.reloaded().ledger, dict[int, int]()
    for commit in ledger.live:
        index = commit.start // PARTITION_ROWS
        if not ranges.gaps(ledger.covered, *ranges.of_partition(index)):
            counts[index] = counts.get(index, 0) + commit.rows
    return counts


class CorpusJob(Job):
    """A large corpus is numbered partition by partition, so that each can be filled alone."""

    def __init__(
        self,
        outputs: Outputs,
        run: Output,
        corpus: Corpus,
        partitions: int,
        readers: list[Reader],
        block_rows: int,
        limit: int | None,
        shard: Shard,
    ) -> None:
        """`run` has the tokens of these outputs, and need not be among them."""
        self.label, self.outputs = label_of(outputs), list(outputs.values())
        self._outputs, self._run, self._corpus, self._readers = outputs, run, corpus, readers
        self._reader = readers[min(measure.models[0] for measure in outputs)]
        self._block_rows, self._limit, self._shard = block_rows, limit, shard
        self._marks, self._partitioned = numbering_marks(partitions), partitions > 1
        self._sizes = [max(1, p.size) for p in corpus.partitions] if self._partitioned else [1]
        self._counts = _finished_partitions(run) if self._partitioned else {}
        self._end = limit or _UNLIMITED  # a row number, once `find_end` has run
        # What a part of this job has in place of the corpus: its portions, and their documents.
        self._portions: list[Portion] | None = None
        self._partitions: dict[int, tuple[Corpus, int]] = {}
        self._planner: Planner | None = None
        self._reload()
        self._stored_rows = min(output.ledger.rows for output in self._outputs.values())
        self._fraction = 1.0  # of the missing rows that are this shard's
        if self._partitioned:
            self._set_end(partitions * PARTITION_ROWS)

    def _reload(self) -> None:
        self._outputs = {measure: output.reloaded() for measure, output in self._outputs.items()}

    def _set_end(self, number: int) -> None:
        for output in self._outputs.values():
            output.ledger.set_end(number)

    def find_end(self, count: CountMany | None, at_once: int, stage: Notify) -> None:
        """A limit counts rows, so its number depends on the partitions that it takes in.

        `count` calls its functions on workers, so many at once.
        """
        if self._partitioned and self._limit:
            ledger = self._run.reloaded().ledger
            if str(self._limit) not in ledger.stops:
                ledger.add_stop(self._limit, self._stop(self._limit, count, at_once, stage))
            self._end = ledger.stops[str(self._limit)]
        own = self._unfinished(self._own_portions())
        left = self._unfinished([Portion(*pair) for pair in enumerate(self._weights())])
        if own:
            self._fraction = sum(p.weight / p.shard.of for p in own) / sum(p.weight for p in left)
        if own and self._partitioned:
            self._sample()

    def _sample(self) -> None:
        """Planning a partition does not tell how many rows the corpus has. Its start does."""
        if not self._counts and not self._planner:
            self._planner = self._new_planner(self._corpus.notices)
            self._planner.count(self._corpus, min(_SAMPLED_ROWS, self._limit or _SAMPLED_ROWS))

    def _stop(self, limit: int, count: CountMany | None, at_once: int, stage: Notify) -> int:
        left, partitions = limit, range(len(self._sizes))
        found: dict[int, Count] = {index: (rows, None) for index, rows in self._counts.items()}

        def counter(index: int) -> Callable[[], Count]:
            return partial(_count, self._reader, self._corpus.part(index), left)

        for index in partitions:
            stage(f"Counting tokens: {limit - left:,} of {limit:,}")
            if count and index not in found:
                wave = [i for i in partitions[index : index + at_once] if i not in found]
                found |= zip(wave, count(list(map(counter, wave))), strict=True)
            if index not in found or found[index][1]:  # a worker may only be unable to read it
                found[index] = counter(index)()
            rows, refusal = found[index]
            if rows >= left:
                return index * PARTITION_ROWS + left
            if refusal:
                raise refusal
            self._counts[index], left = rows, left - rows
        return len(partitions) * PARTITION_ROWS

    def _wanted(self, partition: int) -> Wanted:
        start, end = ranges.of_partition(partition) if self._partitioned else (0, _UNLIMITED)
        wanted = {}
        for measure, output in self._outputs.items():
            stop = min(end, self._end, output.ledger.end or _UNLIMITED)
            if gaps := ranges.gaps(output.ledger.covered, start, stop):
                wanted[measure] = gaps
        return wanted

    def _weights(self) -> list[float]:
        """Weighs the partitions within the limit. Every shard must come to the same figures."""
        last, rows = divmod(self._end - 1, PARTITION_ROWS)
        weights: list[float] = list(self._sizes[: last + 1])
        if self._limit and 0 < last < len(weights):
            bytes_per_row = sum(self._sizes[:last]) / max(1, self._limit - rows - 1)
            weights[last] = min(weights[last], (rows + 1) * bytes_per_row)
        return weights

    def _own_portions(self) -> list[Portion]:
        if self._portions is not None:
            return self._portions
        whole = [Portion(index, weight) for index, weight in enumerate(self._weights())]
        if len(whole) == 1:
            return [whole[0]._replace(shard=self._shard)]
        return list(deal(whole, self._shard.of))[self._shard.number]

    def _unfinished(self, portions: list[Portion]) -> list[Portion]:
        return [portion for portion in portions if self._wanted(portion.partition)]

    def _partition(self, index: int) -> tuple[Corpus, int]:
        """Gives a partition's documents, and the number of the first."""
        if index in self._partitions:
            return self._partitions[index]
        return self._corpus.part(index), self._corpus.partitions[index].first_doc

    def _new_planner(self, notify: Notify) -> Planner:
        return Planner(self._reader.tokenizer, self._reader.windowing, self._block_rows, notify)

    def _blocks(
        self, planner: Planner, index: int, wanted: Wanted, notify: Notify
    ) -> Iterator[Block]:
        """Plans from a document early enough to rebuild the whole of the first block with work."""
        origin, first_missing = index * PARTITION_ROWS, min(gaps[0][0] for gaps in wanted.values())
        latest = (first_missing - planner.windowing.context) // self._block_rows * self._block_rows
        known = [
            (commit.summary["first_doc"], commit.summary["first_doc_row"])
            for output in self._outputs.values()
            for commit in output.ledger.starting_within(origin + 1, latest + 1)
            if commit.summary["first_doc_row"] > origin
        ]
        if not self._partitioned:
            return planner.blocks(self._corpus, *max(known, default=(0, 0)))
        partition, first_doc = self._partition(index)
        if self._portions is not None:  # it has come from another process
            partition.notices.notify = notify
        doc, row = max(known, default=(first_doc, origin))
        return planner.partition_blocks(partition, doc - first_doc, doc, row)

    def plan(self, notify: Notify) -> Iterator[Work]:
        self._reload()
        planner = self._new_planner(notify)
        if not self._partitioned:
            self._planner = planner
        writer = BlockWriter(self._outputs, self._readers, self._marks)
        for portion in self._unfinished(self._own_portions()):
            wanted = self._wanted(portion.partition)
            last = max(gaps[-1][1] for gaps in wanted.values())
            for block in self._blocks(planner, portion.partition, wanted, notify):
                if planner.corpus_rows is not None:
                    self._set_end(planner.corpus_rows)
                if block.end > block.rows_end:
                    self._counts[portion.partition] = block.rows_end - block.origin
                if portion.has(block.unit) and (here := within(wanted, block.start, block.end)):
                    yield writer.work(block, here)
                if block.end >= last:
                    break

    def divide(self, workers: int) -> Iterator[Job]:
        """With less than half a partition each, workers would mostly tokenise each other's text."""
        portions = self._unfinished(self._own_portions())
        weight = sum(portion.weight for portion in portions)
        if len(portions) < 2 or 2 * weight < workers * records.PARTITION_BYTES:
            if portions:
                self._corpus.notices(
                    "This process tokenises and writes for the workers, because the rows that are "
                    "left lie in too few partitions."
                )
            return
        for own in divide(portions, workers):
            part = copy.copy(self)
            part._portions, part._planner = own, None
            part._partitions = {p.partition: self._partition(p.partition) for p in own}
            del part._corpus
            yield part

    def require_inputs(self) -> None:
        partition, _ = next(iter(self._partitions.values()))
        next(iter(partition.source.records()), None)

    def total_rows(self) -> int | None:
        """Estimates how many rows a finished output will have."""
        self._sample()
        return self._estimated_rows()

    def _estimated_rows(self) -> int | None:
        rows = self._planner.estimated_rows if self._planner else None
        if counts := dict(self._counts):
            counted_bytes = sum(self._sizes[index] for index in counts)
            rows = round(sum(counts.values()) * sum(self._sizes) / counted_bytes)
        elif not self._partitioned:
            rows = max(output.ledger.end or 0 for output in self._outputs.values()) or rows
        return min(filter(None, (rows, self._limit)), default=None)

    def expected(self) -> int | None:
        rows = self._estimated_rows()
        return rows and max(1, round((rows - self._stored_rows) * self._fraction))
