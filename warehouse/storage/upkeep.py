"""Verifying, compacting and sweeping a ledger. Each is safe to kill at any point."""

import time
from bisect import bisect_right
from collections.abc import Iterator, Mapping

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.ledger import COMMIT_SUFFIX, DAMAGED_SUFFIX, PART_NAME, Commit, Ledger
from tailwh.warehouse.storage.store import Stat

COMPACT_ROWS = 2**21
COMPACT_BYTES = 2**29
_ABANDONED_SECONDS = 3600


def verify(ledger: Ledger) -> Iterator[str]:
    """Name what is damaged, and mark altered parts so that readers leave them out."""
    store = ledger.store
    for commit in [*ledger.losses, *ledger.live]:
        marker = commit.stem + DAMAGED_SUFFIX
        if commit.damage and marker not in ledger.listing:
            yield commit.damage
            continue
        altered = [
            commit.key(table)
            for table in commit.summary.get("files", ())
            if commit.key(table) not in ledger.listing or not ledger.read(commit, table)
        ]
        yield from (f"{key} was altered: its checksum differs" for key in altered)
        try:
            if altered:
                store.write(marker, b"")
            elif commit.damage:
                store.delete([marker])
        except (OSError, TailwhError):
            yield f"{commit.stem} could not be marked: queries treat it as before"
    committed = {commit.stem for commit in ledger.commits}
    for name in filter(None, map(PART_NAME.match, ledger.listing)):
        # Past the last commit, a part without a summary is only an interrupted write.
        lost = ranges.gaps(ledger.covered, int(name[1]), int(name[2]))
        if name[0] not in committed and lost and _was_reached(ledger, int(name[2])):
            committed.add(name[0])
            yield f"{name[0]}{COMMIT_SUFFIX} is missing"


def _was_reached(ledger: Ledger, row: int) -> bool:
    return row == ledger.end or any(commit.end >= row for commit in ledger.live)


def mergeable(ledger: Ledger) -> list[list[Commit]]:
    """Gives groups of adjacent parts that fit one compact part."""
    groups: list[list[Commit]] = []
    group_bytes = group_rows = 0
    for commit in ledger.live:
        size = sum(file["size"] for file in commit.summary["files"].values())
        group_bytes, group_rows = group_bytes + size, group_rows + commit.rows
        if (
            groups
            and ranges.joins(groups[-1][-1].end, commit.start)
            and group_rows <= COMPACT_ROWS
            and group_bytes <= COMPACT_BYTES
        ):
            groups[-1].append(commit)
        else:
            groups.append([commit])
            group_bytes, group_rows = size, commit.rows
    return [group for group in groups if len(group) > 1]


def compact(ledger: Ledger) -> None:
    """Commit merged parts. They outrank their sources, which `sweep` then deletes."""
    import pyarrow as pa

    from tailwh.warehouse.storage.parts import combine_summaries, commit_part, read_part

    for group in mergeable(ledger):
        tables: dict[str, list[pa.Table]] = {}
        for commit in group:
            for table in commit.summary["files"]:
                tables.setdefault(table, []).append(read_part(ledger, commit, table))
        merged = {
            table: pa.concat_tables(parts, promote_options="default").combine_chunks()
            for table, parts in tables.items()
        }
        summary = combine_summaries([commit.summary for commit in group])
        commit_part(ledger.store, ledger.folder, merged, summary)


def abandoned_writes(listing: Mapping[str, Stat]) -> list[str]:
    old = (key for key, stat in listing.items() if time.time() - stat.modified > _ABANDONED_SECONDS)
    return [key for key in old if key.endswith(".tmp")]


def sweep(ledger: Ledger) -> None:
    """Delete superseded parts, repaired ones, and what killed writers left long ago."""
    live = {commit.stem for commit in ledger.live}
    starts = [commit.start for commit in ledger.live]

    def replaced(commit: Commit) -> bool:
        if commit.damage:
            return not ranges.gaps(ledger.covered, commit.start, commit.end)
        # Only within one live part: then racing sweepers cannot delete each other's choice.
        index = bisect_right(starts, commit.start) - 1
        return commit.stem not in live and index >= 0 and commit.end <= ledger.live[index].end

    verdicts = {commit.stem: replaced(commit) for commit in ledger.commits}
    doomed = [
        key
        for key, stat in ledger.listing.items()
        if (name := PART_NAME.match(key))
        and verdicts.get(name[0], time.time() - stat.modified > _ABANDONED_SECONDS)
    ]
    doomed += abandoned_writes(ledger.listing)
    ledger.store.delete(sorted(doomed, key=lambda key: not key.endswith(COMMIT_SUFFIX)))
