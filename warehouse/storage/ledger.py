"""A folder of parts and their commit files. Only committed, undamaged parts count.

Of commits that overlap, readers take the disjoint set with the most rows. That one rule serves
racing writers, repair and compaction: no row is ever read twice, and a gap is just work to do.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import xxhash

from tailwh.warehouse.hashing import digest
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.store import Stat, Store, encode_json

COMMIT_SUFFIX = ".commit.json"
DAMAGED_SUFFIX = ".damaged"
PART_NAME = re.compile(r".*/(\d{15,})-(\d{15,})-[0-9a-f]+(?=\.)")


@dataclass(frozen=True)
class Commit:
    """A part: its range of row numbers, and what its commit file says."""

    stem: str  # the key of its files, less their suffixes
    start: int
    end: int
    summary: dict[str, Any]
    damage: str | None

    @property
    def rows(self) -> int:
        """The rows are fewer than the numbers in its range, where those have holes."""
        return int(self.summary.get("rows", self.end - self.start))

    def key(self, table: str) -> str:
        return f"{self.stem}.{table}.parquet"


def _read_commit(name: re.Match[str], data: bytes, listing: Mapping[str, Stat]) -> Commit:
    stem, start, end = name[0], int(name[1]), int(name[2])
    try:
        summary = json.loads(data)
        if summary.pop("check") != digest(summary) or (summary["start"], summary["end"]) != (
            start,
            end,
        ):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError):
        return Commit(stem, start, end, {}, f"{stem}{COMMIT_SUFFIX} is unreadable")
    damage = f"{stem} was altered" if stem + DAMAGED_SUFFIX in listing else None
    for table, file in summary["files"].items():
        key, size = f"{stem}.{table}.parquet", file["size"]
        if key not in listing:
            damage = f"{key} is missing"
        elif listing[key].size != size:
            damage = f"{key} has {listing[key].size} bytes instead of {size}"
    return Commit(stem, start, end, summary, damage)


class Ledger:
    """One look at the folder. Make another to see later commits."""

    def __init__(self, store: Store, folder: str) -> None:
        self.store, self.folder = store, folder
        self._load()
        if self.damaged:  # a listing is not atomic: it may hold a new summary but not its files
            self._load()

    def _load(self) -> None:
        self.listing = self.store.listing(self.folder)
        summaries = self.store.read_many(sorted(k for k in self.listing if k.endswith(".json")))
        self.commits = [
            _read_commit(name, data, self.listing)
            for key, data in summaries.items()
            if key.endswith(COMMIT_SUFFIX) and (name := PART_NAME.match(key))
        ]
        self.damaged = [commit for commit in self.commits if commit.damage]
        self.limit = _stored_rows(summaries.get(f"{self.folder}/limit.json"))
        self.end = _stored_rows(summaries.get(f"{self.folder}/end.json"))
        self.notes = _stored_notes(summaries.get(f"{self.folder}/notes.json"))
        self.stops = _stored_notes(summaries.get(f"{self.folder}/stops.json"))

    @cached_property
    def live(self) -> list[Commit]:
        sound = [commit for commit in self.commits if not commit.damage]
        return [sound[index] for index in ranges.best_cover([(c.start, c.end) for c in sound])]

    @cached_property
    def covered(self) -> list[ranges.Range]:
        return ranges.merge((commit.start, commit.end) for commit in self.live)

    @property
    def rows(self) -> int:
        return sum(commit.rows for commit in self.live)

    @property
    def losses(self) -> list[Commit]:
        """Gives damaged commits whose rows have not been recomputed."""
        return [c for c in self.damaged if ranges.gaps(self.covered, c.start, c.end)]

    def starting_within(self, start: int, end: int) -> list[Commit]:
        first, last = (bisect_left(self.live, at, key=attrgetter("start")) for at in (start, end))
        return self.live[first:last]

    def read(self, commit: Commit, table: str) -> bytes | None:
        """Gives the file's contents, or None if it has been altered."""
        data = self.store.read(commit.key(table))
        intact = xxhash.xxh3_128_hexdigest(data) == commit.summary["files"][table]["xxh3_128"]
        return data if intact else None

    def total(self, field: str) -> int:
        return sum(commit.summary.get(field, 0) for commit in self.live)

    @cached_property
    def _unbroken(self) -> tuple[int, int]:
        """Gives the number at which the first gap begins, and how many rows lie before it."""
        end = self.covered[0][1] if self.covered and self.covered[0][0] == 0 else 0
        return end, sum(commit.rows for commit in self.live if commit.end <= end)

    def holds(self, limit: int | None) -> bool:
        """Says whether it has the corpus's first `limit` rows, or all of them."""
        end, rows = self._unbroken
        if self.end is not None and end >= self.end:
            return True
        return limit is not None and rows >= limit

    @property
    def complete(self) -> bool:
        return self.holds(self.limit)

    def raised_limit(self, limit: int | None) -> int | None:
        """Gives a row number that no commit goes beyond."""
        return None if limit is None else max([limit, *(commit.end for commit in self.commits)])

    def ask_for(self, limit: int | None) -> None:
        """A limit never falls below rows already committed, so that a run has no gaps."""
        if self.complete and self.holds(limit):
            return
        end, rows = self._unbroken
        last = self.raised_limit(0) or 0
        has_no_holes = all(commit.rows == commit.end - commit.start for commit in self.live)
        if limit is None:
            self.set_limit(None)
        elif last <= end:  # it has no gap
            self.set_limit(max(limit, rows))
        elif last < ranges.PARTITION_ROWS and has_no_holes:  # so a row's number counts the rows
            self.set_limit(max(limit, last))
        elif self.limit is not None:  # nobody has counted its gaps, but that limit took them in
            self.set_limit(max(limit, self.limit))

    def set_limit(self, limit: int | None) -> None:
        if limit != self.limit:
            self.store.write(f"{self.folder}/limit.json", encode_json({"rows": limit}))
            self.limit = limit

    def add_notes(self, **notes: Any) -> None:
        """Stores facts about an output that may change, unlike its manifest."""
        if self.notes | notes != self.notes:
            self.notes |= notes
            self.store.write(f"{self.folder}/notes.json", encode_json(self.notes))

    def add_stop(self, limit: int, number: int) -> None:
        """Stores the row number at which a limit falls, which took tokenising to find."""
        self.stops[str(limit)] = number
        self.store.write(f"{self.folder}/stops.json", encode_json(self.stops))

    def set_end(self, number: int) -> None:
        """Stores the row number at which the corpus ends. With holes, it is more than the rows."""
        if number != self.end:
            self.store.write(f"{self.folder}/end.json", encode_json({"rows": number}))
            self.end = number


def _stored_rows(data: bytes | None) -> int | None:
    """An unreadable marker counts as none: the run shows as partial, and an ingest rewrites it."""
    try:
        return int(json.loads(data or b"")["rows"])
    except (ValueError, KeyError, TypeError):
        return None


def _stored_notes(data: bytes | None) -> dict[str, Any]:
    try:
        return dict(json.loads(data or b"{}"))
    except (ValueError, TypeError):
        return {}
