"""A user's own function of the full distribution, stored as a view."""

import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from tailwh.ingest.claims import Claims
from tailwh.ingest.replay import filling, stored
from tailwh.ingest.replay.sources import Source, Sources, kept_states, spans
from tailwh.ingest.replay.stored import Piece
from tailwh.ingest.sampling.fingerprint import fingerprint
from tailwh.ingest.stages import Observer
from tailwh.ingest.write.committer import Committer
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.ranges import Range
from tailwh.warehouse.storage.removal import discard

Function = Callable[[Tensor, Tensor], Mapping[str, Any]]

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_TAKEN = ("run", "doc", "pos", "cluster", "in_blocks", "filename")
_TYPES = {
    torch.bool: "BOOLEAN",
    torch.int64: "BIGINT",
    torch.float32: "FLOAT",
    torch.float64: "DOUBLE",
}


def _fingerprint(function: Function) -> str:
    """Of its code, and of all that it refers to. What cannot be hashed is always computed anew."""
    try:
        return fingerprint(function)
    except TailwhError:
        return uuid.uuid4().hex


def _column(name: Any, value: Any, rows: int) -> Tensor:
    if not _NAME.fullmatch(str(name)) or str(name).lower() in _TAKEN:
        raise TailwhError(
            f"A derived column cannot be named {name!r}. Use letters, digits and _, "
            f"and none of {', '.join(_TAKEN)}."
        )
    if not hasattr(value, "shape") or tuple(value.shape) != (rows,):
        found = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__
        raise TailwhError(f"{name!r} must be a tensor with one value per row, not {found}.")
    column = torch.as_tensor(value).detach().cpu()
    if column.is_complex():
        raise TailwhError(f"{name!r} is complex. Return its parts as two columns.")
    if column.dtype in _TYPES:
        return column.clone()  # a view would keep the whole chunk alive
    return column.float() if column.is_floating_point() else column.long()


def _apply(function: Function, logits: Tensor, keys: Any) -> dict[str, Tensor]:
    gold = torch.from_numpy(keys["token_id"].copy()).to(logits.device)
    result = function(logits.log_softmax(1), gold)
    if not isinstance(result, Mapping) or not result:
        raise TailwhError('The function must return a dict of tensors, such as {"h": values}.')
    if len({str(name).lower() for name in result}) < len(result):
        raise TailwhError("Two derived columns differ only in case, which SQL ignores.")
    return {name: _column(name, value, len(gold)) for name, value in result.items()}


def _types(columns: dict[str, Tensor]) -> dict[str, str]:
    return {name: _TYPES[column.dtype] for name, column in columns.items()}


class _Derivation:
    def __init__(self, name: str, run: Output, function: Function, claims: Claims) -> None:
        self._name, self._run, self._function, self._claims = name, run, function, claims
        self._fingerprint = _fingerprint(function)
        own = (o for o in Inventory(run.store).outputs if o.run == run.run)
        self._earlier = next((o for o in own if (o.view or "").lower() == name.lower()), None)
        self.output: Output | None = None
        if self._earlier and self._earlier.manifest["function"] == self._fingerprint:
            self._adopt(self._earlier)

    def _adopt(self, output: Output) -> Output:
        self.output = self._claims.add(output)
        self._claims.lock()
        return output

    def claim(self, types: dict[str, str], observer: Observer) -> Output:
        """Only once the function has worked does it replace an earlier one's rows."""
        if self._earlier:
            observer.notice(f"The function has changed, so {self._earlier.label} is made again.")
            discard(self._earlier)
        facts = {"view": self._name, "function": self._fingerprint, "columns": types}
        wanted = self._run.companion("derived", **facts)
        if wanted.claim().manifest["id"] != wanted.manifest["id"]:
            raise TailwhError(f"Another process is making {wanted.label} with another function.")
        return self._adopt(wanted)

    def compute(self, piece: Piece, source: Source) -> dict[str, Tensor]:
        results: list[dict[str, Tensor]] = []
        for rows in filling.chunks(piece, source.device, self._run.manifest["vocab_size"]):
            logits = source.logits(piece.rows[rows])
            if not results:
                source.require(logits, piece.keys[rows])
            results.append(_apply(self._function, logits, piece.keys[rows]))
            expected = self.output.manifest["columns"] if self.output else _types(results[0])
            if _types(results[-1]) != expected:
                raise TailwhError(f"The function gave {expected}, and then {_types(results[-1])}.")
        return {name: torch.cat([result[name] for result in results]) for name in expected}


def derive(
    name: str,
    run: Output,
    function: Function,
    shard: tuple[int, int],
    sources: Sources,
    observer: Observer,
) -> Output | None:
    """None if this shard has no rows."""
    end = stored.whole_start(run)
    with Claims(run.store, shard, observer.notice) as claims:
        job = _Derivation(name, run, function, claims)
        wanted: list[Range] = filling.missing(job.output, run) if job.output else [(0, end)]
        if not wanted:
            return job.output
        states = kept_states(run, wanted)
        left = run.ledger.rows - (job.output.reloaded().ledger.rows if job.output else 0)
        progress = filling.Progress(observer, f"{run.run} ({name})", left // shard[1])
        found, empty = stored.pieces(run, wanted, shard), list[Piece]()
        for pieces in filling.segments(found, filling.SEGMENT_ROWS, empty):
            with ExitStack() as stack:
                if states:
                    source = sources.from_states(run, states, spans(pieces))
                else:
                    source = sources.from_model(run, sources.member(run), spans(pieces), stack)
                committer = None
                progress.add(0)
                for piece in pieces:
                    columns = job.compute(piece, source)
                    if not job.output:
                        filling.missing(job.claim(_types(columns), observer), run)
                    assert job.output
                    committer = committer or stack.enter_context(closing(Committer(job.output)))
                    arrays = {key: piece.keys[key].copy() for key in ("doc", "pos")}
                    table = pa.table(arrays | {k: v.numpy() for k, v in columns.items()})
                    committer.add({"derived": table}, filling.summary(piece, sources.device))
                    progress.add(len(piece.rows))
        if job.output:
            filling.cover(job.output, empty, sources.device)
        return job.output
