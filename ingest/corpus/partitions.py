"""A corpus in parts that can each be read alone. The cuts depend on nothing but its content."""

from collections.abc import Callable, Iterator
from functools import cached_property

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.records import Piece, Record


class Partition:
    def __init__(
        self,
        siblings: list["Partition"],
        size: int,
        read: Callable[[], Iterator[Record]],
        count: Callable[[], int],
    ) -> None:
        self.index, self._siblings = len(siblings), siblings
        self.size = size  # roughly, in bytes of text; it only compares partitions
        self.records, self._count = read, count

    @cached_property
    def documents(self) -> int:
        return self._count()

    @cached_property
    def first_doc(self) -> int:
        """Counts the partitions before this one, and no other."""
        known = self.index
        while known and "first_doc" not in vars(self._siblings[known]):
            known -= 1
        start = self._siblings[known].first_doc if known else 0
        return start + sum(earlier.documents for earlier in self._siblings[known : self.index])


class _Run(list[Piece]):
    def records(self) -> Iterator[Record]:
        for piece in self:
            yield from piece.records()

    def total(self) -> int:
        return sum(piece.count() for piece in self)


def gather(pieces: list[Piece]) -> list[Partition]:
    """Small pieces share a partition. A small corpus gives none, and is read as a whole."""
    partitions: list[Partition] = []
    if sum(piece.size for piece in pieces) < 2 * records.PARTITION_BYTES:
        return partitions
    run, size = _Run(), 0
    for piece in pieces:
        run.append(piece)
        size += piece.size
        if 4 * size >= 3 * records.PARTITION_BYTES or piece is pieces[-1]:
            partitions.append(Partition(partitions, size, run.records, run.total))
            run, size = _Run(), 0
    return partitions
