"""Pairs for two runs that exist, with at most one model in memory."""

from contextlib import ExitStack, closing

import numpy as np
import torch

from tailwh.ingest.claims import Claims
from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.kernels.layout import PAIR_LAYOUT, Reducer
from tailwh.ingest.naming import claim_pair
from tailwh.ingest.numbering import numbered_apart
from tailwh.ingest.replay import filling, stored
from tailwh.ingest.replay.sources import Source, Sources, kept_states, spans
from tailwh.ingest.replay.stored import Cursor, Piece
from tailwh.ingest.stages import Columns, Observer
from tailwh.ingest.write.committer import Committer
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import to_table
from tailwh.warehouse.storage.ranges import PARTITION_ROWS

_SPILLED_ROWS = 2**18  # each takes four bytes per hidden dimension in a temporary file
_WINDOWS = ("context", "stride", "start_token_id", "start_every_window")


def _require_comparable(run: Output, oracle: Output, notify: Notify) -> None:
    ours, theirs, both = run.manifest, oracle.manifest, f"{run.run} and {oracle.run}"
    if run.run == oracle.run:
        raise TailwhError("The oracle is the run itself. Name two runs.")
    if ours["tokenizer_id"] != theirs["tokenizer_id"]:
        raise TailwhError(
            f"{both} have different tokenizers, so their distributions cannot be compared.\n"
            "Compare their losses with: tailwh query compare_models"
        )
    if differing := [key for key in _WINDOWS if ours[key] != theirs[key]]:
        notify(f"{both} differ in {', '.join(differing)}, which can be part of any divergence.")


def _oracle_keys(cursor: Cursor, piece: Piece, both: str) -> np.ndarray:
    keys = cursor.take(piece.rows)
    same = np.all([keys[name] == piece.keys[name] for name in ("doc", "pos", "token_id")], axis=0)
    if not same.all():
        doc = piece.keys["doc"][same.argmin()]
        raise TailwhError(f"{both} scored different tokens in document {doc}. Use one corpus.")
    return keys


def _compare(
    piece: Piece, keys: list[np.ndarray], sources: list[Source], reducer: Reducer, floor: float
) -> Columns:
    device, results = sources[0].device, list[torch.Tensor]()
    gold = torch.from_numpy(piece.keys["token_id"].copy()).to(device)
    for rows in filling.chunks(piece, device, sources[0].run.manifest["vocab_size"]):
        p, q = (source.logits(piece.rows[rows]).to(device) for source in sources)
        if not results:
            for source, logits, own in zip(sources, (p, q), keys, strict=True):
                source.require(logits, own[rows])
        shared = min(p.shape[1], q.shape[1], *(source.tokenizer_size for source in sources))
        results.append(reducer.pairs(p, q, gold[rows], shared, floor).cpu())
    places = {name: piece.keys[name].copy() for name in ("doc", "pos")}
    return places | PAIR_LAYOUT.to_columns(torch.cat(results).numpy())


def _require_same_text(run: Output, oracle: Output, end: int) -> None:
    """Tokens are compared as they come. This sees prompts too, and refuses before any work."""
    columns = ("doc", "text_id", "prompt", "first_row")
    both = (stored.StoredDocuments(side).records(*columns) for side in (run, oracle))
    for ours, theirs in zip(*both, strict=False):
        if ours != theirs and min(ours["first_row"], theirs["first_row"]) < end:
            one_begins = any(side["first_row"] % PARTITION_ROWS == 0 for side in (ours, theirs))
            if one_begins and ours | {"first_row": 0} == theirs | {"first_row": 0}:
                raise numbered_apart(run, oracle)
            raise TailwhError(
                f"{run.run} and {oracle.run} scored different texts or tokens, from document "
                f"{ours['doc']} on. Use one corpus, read in one way."
            )


def pair(
    run: Output,
    oracle: Output,
    support_floor: float,
    shard: tuple[int, int],
    sources: Sources,
    observer: Observer,
) -> Output:
    _require_comparable(run, oracle, observer.notice)
    shorter = min(run, oracle, key=stored.whole_start)
    _require_same_text(run, oracle, stored.whole_start(shorter))
    if run.ledger.rows != oracle.ledger.rows:
        observer.notice(
            f"Only the {min(run.ledger.rows, oracle.ledger.rows):,} rows that both have are paired."
        )
    with Claims(run.store, shard, observer.notice) as claims:
        output = claims.add(claim_pair(run, oracle, support_floor))
        claims.lock()
        if not (wanted := filling.missing(output, shorter)):
            return output
        sides = [(side, kept_states(side, wanted)) for side in (run, oracle)]
        members = {side.run: sources.member(side) for side, states in sides if not states}
        width = max(side.manifest["vocab_size"] for side in (run, oracle))
        reducer = choose_reducer(sources.device, width, observer.notice, pairs=True)
        theirs, both = stored.keys(oracle, wanted), f"{run.run} and {oracle.run}"
        left = min(run.ledger.rows, oracle.ledger.rows) - output.reloaded().ledger.rows
        progress = filling.Progress(observer, output.label, left // shard[1])
        size = _SPILLED_ROWS if len(members) == 2 else filling.SEGMENT_ROWS
        empty: list[Piece] = []
        for pieces in filling.segments(stored.pieces(run, wanted, shard), size, empty):
            with ExitStack() as stack:
                committer = stack.enter_context(closing(Committer(output)))
                opened = []
                for side, states in sides:
                    if states:
                        opened.append(sources.from_states(side, states, spans(pieces)))
                    elif len(members) == 2 and side is run:
                        opened.append(sources.spilled(side, members[side.run], pieces, stack))
                    else:
                        member = members[side.run]
                        opened.append(sources.from_model(side, member, spans(pieces), stack))
                progress.add(0)
                for piece in pieces:
                    keys = [piece.keys, _oracle_keys(theirs, piece, both)]
                    columns = _compare(piece, keys, opened, reducer, support_floor)
                    summary = filling.summary(piece, sources.device)
                    committer.add({"pairs": to_table("pairs", columns)}, summary)
                    progress.add(len(piece.rows))
        filling.cover(output, empty, sources.device)
    return output
