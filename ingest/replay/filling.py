"""What pairing and deriving share: the rows that an output lacks, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tailwh.ingest.model import devices
from tailwh.ingest.replay.stored import Piece
from tailwh.ingest.stages import Observer
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.ranges import Range

SEGMENT_ROWS = 2**22  # whose keys are held at a time


def missing(output: Output, run: Output, end: int) -> list[Range]:
    """Asks the output for the run's rows up to `end`, and gives those that it lacks."""
    ledger = output.reloaded().ledger
    if run.ledger.corpus_rows is not None:
        ledger.set_corpus_rows(run.ledger.corpus_rows)
    if not (ledger.complete and ledger.holds(end)):
        ledger.set_limit(None if end == ledger.corpus_rows else ledger.raised_limit(end))
    return ranges.gaps(ledger.covered, 0, end)


def segments(pieces: Iterator[Piece], most_rows: int) -> Iterator[list[Piece]]:
    segment: list[Piece] = []
    rows = 0
    for piece in pieces:
        segment.append(piece)
        rows += len(piece.rows)
        if rows >= most_rows:
            yield segment
            segment, rows = [], 0
    if segment:
        yield segment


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
