"""The job behind pair and derive: it goes through stored rows, and gets their logits back."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tailwh.ingest.fill import Job, Work
from tailwh.ingest.jobs import stored
from tailwh.ingest.jobs.replay.sources import Logits, Replay
from tailwh.ingest.jobs.stored import StoredRows
from tailwh.ingest.model import devices
from tailwh.ingest.model.precision import full_precision
from tailwh.ingest.score.results import Results
from tailwh.ingest.shards import Shard
from tailwh.ingest.types import Advance, Ints, Measure, Scores
from tailwh.ingest.write.committer import Rows
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.ranges import Range

_SEGMENT_ROWS = 2**22  # whose keys are held at a time
_SPILLED_ROWS = 2**18  # each takes four bytes per hidden dimension in a temporary file

Reduce = Callable[[list[Tensor], Tensor], dict[Measure, Tensor]]  # each run's logits, and the gold


class ReplayTask(NamedTuple):
    """One unit's rows. The first of a segment has the rows of all its units, to open them."""

    unit: StoredRows
    segment: list[Ints] | None


def _spills(replays: list[Replay]) -> bool:
    """Says whether two models would be needed at once."""
    return sum(replay.reader is not None for replay in replays) > 1


class Replaying(ABC):
    """A computation on the logits of one run or of two, with at most one model in memory."""

    def __init__(self, replays: list[Replay], device: str) -> None:
        self.replays, self.device = replays, device

    @abstractmethod
    def reducer(self, notify: Notify) -> Reduce:
        """Gives the function that turns a chunk of logits into values."""

    def load(self, stack: ExitStack, notify: Notify, advance: Advance) -> Callable[..., Scores]:
        stack.enter_context(full_precision())
        return _Replayer(self, stack.enter_context(ExitStack()), notify, advance).answer


class _Replayer:
    """A loaded `Replaying`. It holds the sources of one segment at a time."""

    def __init__(
        self, asked: Replaying, stack: ExitStack, notify: Notify, advance: Advance
    ) -> None:
        self._asked, self._stack, self._notify, self._advance = asked, stack, notify, advance
        self._device, self._reduce = torch.device(asked.device), asked.reducer(notify)
        self._sources: list[Logits] = []
        self._keys: list[stored.Cursor] = []

    def _open(self, segment: list[Ints]) -> None:
        self._sources = []
        self._stack.close()
        replays, wanted = self._asked.replays, [(int(r[0]), int(r[-1]) + 1) for r in segment]
        for replay in replays:
            given = self._asked.device, self._stack, self._notify
            if replay is replays[0] and _spills(replays):
                self._sources.append(replay.spill(segment, *given, self._advance))
            else:
                self._sources.append(replay.open(ranges.merge(wanted), *given))
        self._keys = [stored.keys(replay.run, ranges.merge(wanted)) for replay in replays[1:]]

    def answer(self, task: ReplayTask) -> Scores:
        if task.segment:
            self._open(task.segment)
        results = Results(devices.reducing_device(self._device))
        if len(task.unit.rows):
            with torch.no_grad():
                self._compute(task.unit, results)
        arithmetic = dict.fromkeys(range(len(self._asked.replays)), "")
        arithmetic |= {index: source.arithmetic for index, source in enumerate(self._sources)}
        return Scores(devices.describe(self._device), 0, arithmetic, results.finish())

    def _compute(self, unit: StoredRows, results: Results) -> None:
        keys = [unit.keys, *(cursor.take(unit.rows) for cursor in self._keys)]
        for name in ("doc", "pos", "token_id"):
            if (differs := keys[0][name] != keys[-1][name]).any():
                both = " and ".join(source.run.run for source in self._sources)
                doc = unit.keys["doc"][differs.argmax()]
                raise TailwhError(
                    f"{both} scored different tokens in document {doc}. Use one corpus."
                )
        width = self._asked.replays[0].run.manifest["vocab_size"]
        size = devices.choose_chunk_rows(self._device, width)
        gold = devices.upload(unit.keys["token_id"].copy(), self._device)
        for start in range(0, len(unit.rows), size):
            some = slice(start, start + size)
            logits = [source.at(unit.rows[some]).to(self._device) for source in self._sources]
            if start == 0:
                for source, own_logits, own_keys in zip(self._sources, logits, keys, strict=True):
                    source.require(own_logits, own_keys[some])
            for measure, values in self._reduce(logits, gold[some]).items():
                results.add(measure, unit.rows[some], values)
            self._advance(len(unit.rows[some]))


class ReplayJob(Job):
    """Fills one output for a run's rows, up to the number `end`."""

    reads_warehouse = True

    def __init__(
        self,
        label: str,
        outputs: list[Output],
        measure: Measure,
        replays: list[Replay],
        end: int,
        shard: Shard,
    ) -> None:
        """`outputs` may be empty until the first rows have been computed."""
        self.label, self.outputs = label, outputs
        self._measure, self._end, self._shard = measure, end, shard
        self._run, self._spills = replays[0].run, _spills(replays)
        stored_rows = sum(output.reloaded().ledger.rows for output in outputs)
        left = min(replay.run.ledger.rows for replay in replays) - stored_rows
        self._expected = left // shard.of * (2 if self._spills else 1)

    def expected(self) -> int:
        return self._expected

    def _segments(self, wanted: list[Range]) -> Iterator[list[StoredRows]]:
        segment: list[StoredRows] = []
        rows, most = 0, _SPILLED_ROWS if self._spills else _SEGMENT_ROWS
        for unit in stored.units(self._run, wanted, self._shard):
            segment.append(unit)
            if (rows := rows + len(unit.rows)) >= most:
                yield segment
                segment, rows = [], 0
        yield segment

    def _rows(self, unit: StoredRows, scores: Scores) -> Iterator[Rows]:
        for output in self.outputs:
            writer = Writer(output, self._measure, output.label, self._run.manifest["dtype"])
            yield writer.rows(unit.span, scores)

    def plan(self, notify: Notify) -> Iterator[Work]:
        covered = self.outputs[0].reloaded().ledger.covered if self.outputs else []
        for units in self._segments(ranges.gaps(covered, 0, self._end)):
            units.sort(key=lambda unit: not len(unit.rows))  # so that the output is there for those
            segment = [unit.rows for unit in units if len(unit.rows)]
            for unit in units:
                task = ReplayTask(unit, segment if unit is units[0] else None)
                yield Work(task, partial(self._rows, unit))

    def divide(self, workers: int) -> Iterator[Job]:
        """Gives each worker one part, since every part loads the models again."""
        for shard in self._shard.divide(workers):
            part = copy.copy(self)
            part._shard = shard
            yield part
