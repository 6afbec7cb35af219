"""Checks a format-1 run once, before it is continued: its release misread some inputs."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

import numpy as np
import xxhash

from tailwh.ingest.identity import Manifest, corrections, differences
from tailwh.ingest.members import Member
from tailwh.ingest.replay import stored
from tailwh.ingest.replay.sources import Sources
from tailwh.ingest.stages import Observer, TokenSequence
from tailwh.ingest.text.planner import Planner
from tailwh.warehouse.commands import stale_warning
from tailwh.warehouse.storage.ledger import Commit
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.store import Store

_TEXT_COLUMNS = ["token_id", "byte_start", "byte_end"]
_RESCORED_ROWS = 256
_STEPS = {"bfloat16": 2.0**-8, "float16": 2.0**-11}  # between their values from 0.5 to 1


def _overlapping(sequences: Iterator[TokenSequence], commit: Commit) -> Iterator[TokenSequence]:
    """Up to the one with the commit's last row."""
    for sequence in sequences:
        yield sequence
        if sequence.first_row + sequence.rows >= commit.end:
            return


def _misread(run: Output, planner: Planner) -> str | None:
    ledger, sequences = run.ledger, planner.sequences()
    today: list[TokenSequence] = []
    for commit in ledger.live:
        today = list(_overlapping(chain(today[-1:], sequences), commit))
        if "documents" in commit.summary["files"]:
            texts = {s.doc: xxhash.xxh3_64_hexdigest(s.document.text.encode()) for s in today}
            for old in read_part(ledger, commit, "documents", ["doc", "text_id"]).to_pylist():
                if texts.get(old["doc"], old["text_id"]) != old["text_id"]:
                    return f"document {old['doc']} was misread"
        rows = slice(commit.start - today[0].first_row, commit.end - today[0].first_row)
        table = read_part(ledger, commit, "tokens", _TEXT_COLUMNS)
        for name in _TEXT_COLUMNS:
            ours = np.concatenate([[], *(s.text_columns()[name] for s in today if s.rows)])[rows]
            if not np.array_equal(ours, table[name].to_numpy()):
                return "its text was cut into other tokens than the model should see"
    if today and ledger.live[-1].end == ledger.corpus_rows:
        beyond = today[-1].first_row + today[-1].rows > ledger.live[-1].end
        if beyond or any(sequence.rows for sequence in sequences):
            return "it left out some of the corpus"
    return None


def _rounded(run: Output) -> str | None:
    """Two half-precision logits differ by a whole number of steps, unless one is close to 0."""
    if (dtype := run.manifest["dtype"]) == "float32":
        return None
    for commit in run.ledger.live:
        table = read_part(run.ledger, commit, "tokens", ["gold_logprob", "top1_mass"])
        gold, top = (column.to_numpy().astype(float) for column in table.columns)
        steps = (np.log(top) - gold) / _STEPS[dtype]
        steps = steps[np.isfinite(steps) & (steps > 0.5)]
        if len(steps) and np.mean(np.abs(steps - steps.round()) < 0.02) > 0.5:
            return f"its logits were rounded to {dtype}"
    return None


def _misscored(run: Output, member: Member, sources: Sources) -> str | None:
    if not run.ledger.covered or run.ledger.covered[0][0]:
        return None
    wanted = [(0, min(run.ledger.covered[0][1], _RESCORED_ROWS))]
    piece = next(stored.pieces(run, wanted, (0, 1)))
    with ExitStack() as stack:
        source = sources.from_model(run, member, wanted, stack)
        if source.reproduces(source.logits(piece.rows), piece.keys):
            return None
    return "the model does not give its stored log-probabilities"


def _is_predecessor(run: Output, manifest: Manifest, *, corrected: bool) -> bool:
    """A correction may itself change the prefix, and with it the stride."""
    if run.manifest["format"] > 1:
        return False
    if not corrected:
        return bool(run.manifest["id"] == manifest["id"])
    prefixed = {m.get("start_token_id") is None for m in (run.manifest, manifest)}
    plain = manifest | {"variations": None}
    return len(prefixed) == 1 and {*differences(plain, run.manifest)} <= {"start token", "stride"}


def audit(
    store: Store,
    manifest: Manifest,
    member: Member,
    planner: Planner,
    sources: Sources | None,
    observer: Observer,
) -> None:
    """Retires the wrong ones. Without `sources`, as for a cluster's driver, no model is run."""
    known = next(iter(corrections(member)), None)
    for run in Inventory(store).runs.values():
        if not _is_predecessor(run, manifest, corrected=bool(known)):
            continue
        if "retired" not in run.ledger.notes:
            observer.stage(f"Checking {run.run}")
            cause = known or _rounded(run) or (_misread(run, planner) if run.ledger.live else None)
            cause = cause or (_misscored(run, member, sources) if sources else None)
            run.ledger.add_notes(retired=cause)
        if run.ledger.notes["retired"]:
            observer.notice(str(stale_warning(run)))
