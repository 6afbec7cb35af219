"""A user's own function of the full distribution, stored as a view."""

import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.fingerprint import fingerprint
from tailwh.ingest.jobs import stored
from tailwh.ingest.jobs.outcome import Outcome
from tailwh.ingest.jobs.replay.job import Reduce, Replaying, ReplayJob, ReplayTask
from tailwh.ingest.jobs.replay.request import ReplayRequest
from tailwh.ingest.jobs.replay.sources import Replay, replay_of
from tailwh.ingest.runs.claims import Claims
from tailwh.ingest.shards import Shard
from tailwh.ingest.types import Measure, Observer
from tailwh.ingest.workers.filler import Filler, choose_hardware
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ledger import Commit
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.removal import discard

Function = Callable[[Tensor, Tensor], Mapping[str, Any]]
Types = dict[str, str]  # of its columns, in SQL

_CHECKED_ROWS = 512
_SOURCE = ("devices", "arithmetic")
_DERIVED = Measure("derived", (0,))
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_TAKEN = ("run", "doc", "pos", "cluster", "in_blocks", "filename")
_TYPES = {
    torch.bool: "BOOLEAN",
    torch.int64: "BIGINT",
    torch.float32: "FLOAT",
    torch.float64: "DOUBLE",
}


def _column(name: Any, value: Any, rows: int) -> Tensor:
    if not _NAME.fullmatch(str(name)) or str(name).lower() in _TAKEN:
        raise TailwhError(
            f"A derived column cannot be named {name!r}. Use letters, digits and _, "
            f"and none of {', '.join(_TAKEN)}."
        )
    if not hasattr(value, "shape") or tuple(value.shape) != (rows,):
        found = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__
        raise TailwhError(f"{name!r} must be a tensor with one value per row, not {found}.")
    column = torch.as_tensor(value).detach()
    if column.is_complex():
        raise TailwhError(f"{name!r} is complex. Return its parts as two columns.")
    if column.dtype in _TYPES:
        return column.clone()  # a view would keep the whole chunk alive
    return column.float() if column.is_floating_point() else column.long()


def _apply(function: Function, logits: Tensor, gold: Tensor) -> dict[str, Tensor]:
    result = function(logits.log_softmax(1), gold)
    if not isinstance(result, Mapping) or not result:
        raise TailwhError('The function must return a dict of tensors, such as {"h": values}.')
    if len({str(name).lower() for name in result}) < len(result):
        raise TailwhError("Two derived columns differ only in case, which SQL ignores.")
    return {name: _column(name, value, len(gold)) for name, value in result.items()}


def _identify(function: Function) -> str:
    """A function that cannot be hashed is computed anew every time."""
    try:
        return fingerprint(function, "The function")
    except TailwhError:
        return uuid.uuid4().hex


class _DerivedView:
    """A run's derived view. A new function replaces the old one's rows only once it has worked."""

    def __init__(
        self, name: str, run: Output, function: Function, claims: Claims, notify: Notify
    ) -> None:
        self._name, self._run, self._claims, self._notify = name, run, claims, notify
        self._function_id = _identify(function)
        own = (o for o in Inventory(run.store).outputs if o.run == run.run)
        self._earlier = next((o for o in own if (o.view or "").lower() == name.lower()), None)

    @property
    def candidate(self) -> Output | None:
        """Gives the stored view, if the same code made it."""
        is_same = self._earlier and self._earlier.manifest["function"] == self._function_id
        return self._earlier if is_same else None

    def adopt(self, output: Output) -> None:
        self._claims.add(output)
        self._claims.lock()
        stored.ask_for_rows(output, self._run)

    def require(self, types: Types) -> None:
        """Requires the view to have these columns. The first call claims it."""
        if not self._claims.outputs:
            if self._earlier:
                self._notify(f"The function has changed, so {self._earlier.label} is made again.")
                discard(self._earlier)
            facts = {"view": self._name, "function": self._function_id, "columns": types}
            wanted = self._run.companion("derived", **facts)
            if wanted.claim().manifest["id"] != wanted.manifest["id"]:
                raise TailwhError(
                    f"Another process is making {wanted.label} with another function."
                )
            self.adopt(wanted)
        if types != (expected := self._claims.outputs[0].manifest["columns"]):
            raise TailwhError(f"The function gave {expected}, and then {types}.")


class _Deriving(Replaying):
    """Applies the user's function to one run's distributions. `require` gets its columns' types."""

    def __init__(
        self, replay: Replay, device: str, function: Function, require: Callable[[Types], Any]
    ) -> None:
        super().__init__([replay], device)
        self._function, self._require = function, require

    def reducer(self, notify: Notify) -> Reduce:
        def reduce(logits: list[Tensor], gold: Tensor) -> dict[Measure, Tensor]:
            columns = _apply(self._function, logits[0], gold.clone())
            self._require({name: _TYPES[column.dtype] for name, column in columns.items()})
            return {_DERIVED.column(name): column for name, column in columns.items()}

        return reduce


def _agree(ours: NDArray[Any], theirs: NDArray[Any], *, exactly: bool) -> bool:
    """From states, or on another device, rounding moves the values and can flip a few."""
    ours, theirs = ours.astype(float), theirs.astype(float)
    scale = np.abs(theirs[np.isfinite(theirs)]).mean() if np.isfinite(theirs).any() else 0
    tolerance = 1e-4 if exactly else 2e-2
    close = np.isclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True)
    return bool(close.mean() >= (1 if exactly else 0.95))


def _still_holds(view: Output, commit: Commit, deriving: _Deriving, notify: Notify) -> bool:
    """Computes a part's first rows again: code can depend on what no fingerprint sees."""
    run = deriving.replays[0].run
    units = stored.units(run, [(commit.start, commit.end)], Shard())
    unit = next(unit for unit in units if len(unit.rows))
    unit = unit._replace(rows=unit.rows[:_CHECKED_ROWS], keys=unit.keys[:_CHECKED_ROWS])
    kept, names = read_part(view.ledger, commit, "derived"), list(view.manifest["columns"])

    def compute() -> tuple[list[NDArray[Any]], bool]:
        with ExitStack() as stack:
            answer = deriving.load(stack, notify, lambda _: None)
            scores = answer(ReplayTask(unit, [unit.rows])).wait()
        values = [scores.result(_DERIVED.column(n), commit.start, commit.end).values for n in names]
        facts = scores.facts(_DERIVED)
        return values, all(facts[key] == commit.summary.get(key) for key in _SOURCE)

    def agree(ours: list[NDArray[Any]], theirs: list[NDArray[Any]], *, exactly: bool) -> bool:
        both = zip(ours, theirs, strict=True)
        return all(len(a) == len(b) and _agree(a, b, exactly=exactly) for a, b in both)

    values, is_alike = compute()
    if agree(values, [kept[n].to_numpy()[: len(unit.rows)] for n in names], exactly=is_alike):
        return True
    return not agree(values, compute()[0], exactly=True)  # a random function never repeats itself


def derive(
    name: str, run: Output, function: Function, request: ReplayRequest, observer: Observer
) -> Outcome:
    end = stored.whole_start(run)
    with ExitStack() as stack:
        hardware = choose_hardware(request.device, None, None, stack)
        claims = stack.enter_context(Claims(run.store, request.shard, observer.notice))
        view = _DerivedView(name, run, function, claims, observer.notice)
        outcome = Outcome(claims.outputs)

        def deriving(wanted: list[ranges.Range], require: Callable[[Types], Any]) -> _Deriving:
            replay = replay_of(run, wanted, hardware.gpus, request.trust_remote_code, observer)
            return _Deriving(replay, hardware.device, function, require)

        if earlier := view.candidate:
            first = next(stored.commits(earlier, [(0, end)]), None)
            trial = first and deriving([(first.start, first.end)], lambda _: None)
            if not (first and trial) or _still_holds(earlier, first, trial, observer.notice):
                view.adopt(earlier)
        covered = claims.outputs[0].reloaded().ledger.covered if claims.outputs else []
        if wanted := ranges.gaps(covered, 0, end):
            computation = deriving(wanted, view.require)
            label, shard = f"{run.run} ({name})", Shard(*request.shard)
            job = ReplayJob(label, claims.outputs, _DERIVED, computation.replays, end, shard)
            outcome.scored = Filler(computation, hardware, observer, stack).fill(job)
    return outcome
