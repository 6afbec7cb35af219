"""A user's own function of the full distribution, stored as a view."""

import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.fingerprint import fingerprint
from tailwh.ingest.jobs import stored
from tailwh.ingest.jobs.outcome import Outcome
from tailwh.ingest.jobs.replay.job import Reduce, Replaying, ReplayJob
from tailwh.ingest.jobs.replay.request import ReplayRequest
from tailwh.ingest.jobs.replay.sources import Replay, replay_of
from tailwh.ingest.runs.claims import Claims
from tailwh.ingest.shards import Shard
from tailwh.ingest.types import Measure, Observer
from tailwh.ingest.workers.filler import Filler, choose_hardware
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.removal import discard

Function = Callable[[Tensor, Tensor], Mapping[str, Any]]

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
        if self._earlier and self._earlier.manifest["function"] == self._function_id:
            self._adopt(self._earlier)

    def _adopt(self, output: Output) -> None:
        self._claims.add(output)
        self._claims.lock()
        stored.ask_for_rows(output, self._run)

    def require(self, types: dict[str, str]) -> None:
        """That it has these columns. The first call claims it."""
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
            self._adopt(wanted)
        if types != (expected := self._claims.outputs[0].manifest["columns"]):
            raise TailwhError(f"The function gave {expected}, and then {types}.")


class _Deriving(Replaying):
    """Applies the user's function to one run's distributions."""

    def __init__(self, replay: Replay, device: str, function: Function, view: _DerivedView) -> None:
        super().__init__([replay], device)
        self._function, self._view = function, view

    def reducer(self, notify: Notify) -> Reduce:
        def reduce(logits: list[Tensor], gold: Tensor) -> dict[Measure, Tensor]:
            columns = _apply(self._function, logits[0], gold.clone())
            self._view.require({name: _TYPES[column.dtype] for name, column in columns.items()})
            return {_DERIVED.column(name): column for name, column in columns.items()}

        return reduce


def derive(
    name: str, run: Output, function: Function, request: ReplayRequest, observer: Observer
) -> Outcome:
    end = stored.whole_start(run)
    with ExitStack() as stack:
        hardware = choose_hardware(request.device, None, None, stack)
        claims = stack.enter_context(Claims(run.store, request.shard, observer.notice))
        view = _DerivedView(name, run, function, claims, observer.notice)
        outcome = Outcome(claims.outputs)
        covered = claims.outputs[0].reloaded().ledger.covered if claims.outputs else []
        if wanted := ranges.gaps(covered, 0, end):
            replay = replay_of(run, wanted, hardware.gpus, request.trust_remote_code, observer)
            label, shard = f"{run.run} ({name})", Shard(*request.shard)
            job = ReplayJob(label, claims.outputs, _DERIVED, [replay], end, shard)
            deriving = _Deriving(replay, hardware.device, function, view)
            outcome.scored = Filler(deriving, hardware, observer, stack).fill(job)
    return outcome
