"""A corpus in parts that can each be read alone. The cuts depend on nothing but its content."""

from collections.abc import Callable, Iterator

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.records import Record, Section


class Totals:
    """It keeps running totals of counts that are slow to get.

    Each is got once, and only when needed.
    """

    def __init__(self) -> None:
        self.counts: list[Callable[[], int]] = []
        self._totals = [0]

    def before(self, index: int) -> int:
        while len(self._totals) <= index:
            self._totals.append(self._totals[-1] + self.counts[len(self._totals) - 1]())
        return self._totals[index]


class Partition:
    """A stretch of a corpus. Its first document's number is counted only when asked for."""

    def __init__(
        self,
        documents: Totals,
        size: int,
        read: Callable[[], Iterator[Record]],
        count: Callable[[], int],
    ) -> None:
        self._index, self._documents = len(documents.counts), documents
        documents.counts.append(count)
        self.size = size  # roughly, in bytes of text; it only compares partitions
        self.records = read

    @property
    def first_doc(self) -> int:
        """Counts the partitions before this one, and no other."""
        return self._documents.before(self._index)


class _Sections(list[Section]):
    """It reads several sections of files as one."""

    def records(self) -> Iterator[Record]:
        for section in self:
            yield from section.records()

    def total(self) -> int:
        return sum(section.count() for section in self)


def gather(sections: list[Section]) -> list[Partition]:
    """Small sections share a partition. A small corpus gives none, and is read as a whole."""
    partitions: list[Partition] = []
    if sum(section.size for section in sections) < 2 * records.PARTITION_BYTES:
        return partitions
    run, size, documents = _Sections(), 0, Totals()
    for section in sections:
        run.append(section)
        size += section.size
        if 4 * size >= 3 * records.PARTITION_BYTES or section is sections[-1]:
            partitions.append(Partition(documents, size, run.records, run.total))
            run, size = _Sections(), 0
    return partitions
