"""A report's lists of cases, with the passage that each row opens."""

import shlex
from typing import Any

from tailwh.output.tables import Table
from tailwh.report.charts import Row
from tailwh.report.passage import Reader, Wanted
from tailwh.report.pieces import for_page

# For each list: its parameters in a report, and what makes a case stand out.
LISTS: dict[str, tuple[dict[str, Any], Any]] = {
    "worst_positions": ({"top": 10}, lambda row: row["kl"] or abs(row["diff"] or 0)),
    "disagreements": ({"top": 10}, lambda row: abs(row["diff"])),
    "confident_errors": ({"top": 10}, lambda row: row["top1_mass"] - row["gold_prob"]),
    "document_scores": ({"sort": "-loss", "limit": 10}, lambda row: row["loss"]),
}
_MOST_ROWS, _LEAST_EACH = 10, 2
_BEFORE, _AFTER, _CONTEXT = 16, 24, 400  # tokens, tokens and characters


def _runs(row: Row) -> list[str]:
    return [row[name] for name in ("run", "run_a", "run_b") if name in row]


def shortened(name: str, table: Table) -> Table:
    """The most striking rows, with a few of every run or pair while there is room."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in sorted(table.records(), key=LISTS[name][1], reverse=True):
        groups.setdefault(tuple(_runs(row)), []).append(row)
    each = max(_LEAST_EACH, _MOST_ROWS // max(1, len(groups)))
    rows = [row for group in groups.values() for row in group[:each]][:_MOST_ROWS]
    return Table(table.columns, [tuple(row.values()) for row in rows])


def passages(reader: Reader, rows: list[Row], partners: dict[str, str]) -> list[tuple[str, Any]]:
    """For each row, the command that shows more, and the viewer's data.

    A row about one run is shown beside its partner, if it has one.
    """
    wanted = []
    for row in rows:
        (run, *others), pos = _runs(row), row.get("pos", 0)
        against = next(iter(others), partners.get(run))
        wanted.append(Wanted(run, row["doc"], max(0, pos - _BEFORE), pos + _AFTER, against))
    found = []
    for row, asked, passage in zip(rows, wanted, reader.read(wanted) if rows else [], strict=True):
        words = ["tailwh", "show", asked.run, str(asked.doc)]
        words += ["--against", asked.against] if asked.against else []
        words += ["--at", str(row["pos"])] if "pos" in row else []
        at = None if "passage" in row else row.get("pos")  # a passage opens at its worst token
        found.append((shlex.join(words), for_page(passage, _CONTEXT, at=at)))
    return found
