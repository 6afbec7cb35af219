"""What pairing and deriving share: the rows that an output lacks, a chunk at a time."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from tailwh.ingest.model import devices
from tailwh.ingest.replay.stored import Piece, whole_start
from tailwh.ingest.stages import Observer
from tailwh.ingest.write.committer import Committer
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.ranges import Range

SEGMENT_ROWS = 2**22  # whose keys are held at a time


def missing(output: Output, run: Output) -> list[Range]:
    """Asks the output for the rows of a run without gaps, and gives those that it lacks."""
    ledger, end = output.reloaded().ledger, whole_start(run)
    if run.ledger.corpus_rows is not None:
        ledger.set_corpus_rows(run.ledger.corpus_rows)
    ledger.ask_for(None if end == ledger.corpus_rows else run.ledger.rows)
    return ranges.gaps(ledger.covered, 0, end)


def segments(pieces: Iterator[Piece], most_rows: int, empty: list[Piece]) -> Iterator[list[Piece]]:
    """Pieces without rows are set aside in `empty`."""
    segment: list[Piece] = []
    rows = 0
    for piece in pieces:
        (segment if len(piece.rows) else empty).append(piece)
        rows += len(piece.rows)
        if rows >= most_rows:
            yield segment
            segment, rows = [], 0
    if segment:
        yield segment


def cover(output: Output, empty: list[Piece], device: torch.device) -> None:
    """Numbers without rows are committed too, or they would count as a gap."""
    with closing(Committer(output)) as committer:
        for piece in empty:
            committer.add({}, summary(piece, device))


def chunks(piece: Piece, device: torch.device, width: int) -> Iterator[slice]:
    size = devices.choose_chunk_rows(device, width)
    return (slice(start, start + size) for start in range(0, len(piece.rows), size))


def summary(piece: Piece, device: torch.device) -> dict[str, Any]:
    return {
        "start": piece.start,
        "end": piece.end,
        "rows": len(piece.rows),
        "documents": piece.documents,
        "scored_documents": piece.documents,
        "first_doc": 0,  # an ingest that extends these rows plans from the corpus's start
        "first_doc_row": 0,
        "devices": [devices.describe(device)],
        "batch_tokens": 0,
    }


@dataclass
class Progress:
    observer: Observer
    label: str
    total: int
    done: int = 0

    def add(self, rows: int) -> None:
        self.done += rows
        self.observer.progress(self.label, self.done, max(self.total, self.done))
