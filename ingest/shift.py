"""What a worker does with partitions of its own: it reads, tokenises, scores and writes them."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from tailwh.ingest.backlog import Count, Share
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.identity import Manifest
from tailwh.ingest.pipeline import Pipeline
from tailwh.ingest.score.workers import Worker
from tailwh.ingest.stages import Measure
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.errors import TailwhError, first_line
from tailwh.warehouse.storage.location import open_store
from tailwh.warehouse.storage.outputs import Output

_REPORT_SECONDS = 0.5


class OutOfReach(TailwhError):
    """A worker cannot see the corpus or the warehouse, so the driver must serve it."""


@dataclass
class Brief:
    """What a worker needs besides its models."""

    warehouse: str
    probe: str  # a file that the driver has just written there: a copy of the warehouse lacks it
    manifests: dict[Measure, Manifest]
    marks: dict[str, int]
    first_partition: Corpus
    reader: int  # the model whose tokens are planned
    windowing: Windowing
    block_rows: int


class Report(NamedTuple):
    rows: int  # since the last report
    counts: dict[int, int]
    wants_share: bool
    is_over: bool  # everything is committed


class _Desk:
    """What a worker keeps between messages."""

    def __init__(self, worker: Worker) -> None:
        self._worker, brief = worker, worker.setup.brief
        self._brief: Brief = brief
        try:
            self._store = open_store(brief.warehouse)
            if not self._store.read_many([brief.probe]):
                raise OutOfReach(f"It does not see the warehouse {brief.warehouse}")
            next(iter(brief.first_partition), None)
        except (TailwhError, OSError) as error:
            raise OutOfReach(first_line(error)) from None
        # Made anew, because a pickled encoder forgets how it treats special strings.
        models = {measure.models[0] for measure in brief.manifests} | {brief.reader}
        self._checkpoints = {index: worker.setup.seats[index].checkpoint for index in models}
        self._tokenizers = {
            i: Tokenizer(c.tokenizer, c.label) for i, c in self._checkpoints.items()
        }
        self.planner = Planner(
            brief.first_partition,
            self._tokenizers[brief.reader],
            brief.windowing,
            brief.block_rows,
            worker.notify,
        )
        self.shift: _Shift | None = None

    def pipeline(self) -> Pipeline:
        writers = {}
        for measure, manifest in self._brief.manifests.items():
            output, index = Output(self._store, manifest), measure.models[0]
            model = self._checkpoints[index]
            writers[measure] = Writer(
                output, measure, model.label, model.dtype, self._tokenizers[index].texts
            )
        return Pipeline(writers, self.planner, self._brief.marks)


class _Shift:
    """One pipeline for share after share, so that the model does not wait between them."""

    def __init__(self, worker: Worker, pipeline: Pipeline, first: Share) -> None:
        self._worker, self._pipeline, self._reported = worker, pipeline, 0
        self._inbox: SimpleQueue[Share | None] = SimpleQueue()
        self._has_news, self._wants_share = threading.Event(), False
        shares = self._shares(first)
        self._running = worker.thread.submit(
            pipeline.run, shares, lambda _: partial(map, worker.load().score)
        )
        self._running.add_done_callback(lambda _: self._has_news.set())

    def _shares(self, share: Share | None) -> Iterator[Share]:
        while share and share.partition:
            share.partition.notices.notify = self._worker.notify
            yield share
            self._wants_share = True
            self._has_news.set()
            share = self._inbox.get()

    def give(self, share: Share | None) -> None:
        self._wants_share = False
        self._inbox.put(share)

    def report(self) -> Report:
        self._has_news.wait(_REPORT_SECONDS)
        self._has_news.clear()
        if is_over := self._running.done():
            self._running.result()
        before, self._reported = self._reported, self._pipeline.rows_scored
        counts = dict(self._pipeline.counts)
        return Report(self._reported - before, counts, self._wants_share, is_over)

    def stop(self) -> None:
        self.give(None)
        self._pipeline.close()


def _desk(worker: Worker) -> _Desk:
    worker.kept = desk = worker.kept or _Desk(worker)
    return desk


def _shift(worker: Worker) -> _Shift | None:
    """None if the worker was restarted between two messages."""
    return worker.kept.shift if worker.kept else None


# The driver's messages. Each is sent with its first arguments filled in.


def count(partition: Corpus, most: int, worker: Worker) -> Count:
    return _desk(worker).planner.count(partition, most)


def begin(share: Share, worker: Worker) -> Report:
    desk = _desk(worker)
    desk.shift = _Shift(worker, desk.pipeline(), share)
    return desk.shift.report()


def give(share: Share | None, worker: Worker) -> Report | None:
    """No share ends the shift."""
    if shift := _shift(worker):
        shift.give(share)
    return report(worker)


def report(worker: Worker) -> Report | None:
    shift = _shift(worker)
    return shift.report() if shift else None


def stop(worker: Worker) -> None:
    """Commits the finished blocks, without waiting for the one in hand."""
    if shift := _shift(worker):
        shift.stop()
