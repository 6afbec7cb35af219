"""Shortens a report's lists of cases, and reads the passage that each row opens."""

import shlex
from typing import Any, NamedTuple

from tailwh.output.tables import Table, cell_text
from tailwh.report.charts import Row
from tailwh.report.passage import Passage, Reader, Wanted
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
_TOP_GUESSES = {"predicted": 0, "top_a": 0, "top_b": 1}  # columns, and the sides that they are of


class Case(NamedTuple):
    """Holds a row with readable tokens, the command that shows more, and the viewer's data."""

    row: Row
    command: str
    data: dict[str, Any]


def _runs(row: Row) -> list[str]:
    return [row[name] for name in ("run", "run_a", "run_b") if name in row]


def shortened(name: str, table: Table) -> list[Row]:
    """Returns the most striking rows, with a few of every run or pair while there is room."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in sorted(table.records(), key=LISTS[name][1], reverse=True):
        groups.setdefault(tuple(_runs(row)), []).append(row)
    each = max(_LEAST_EACH, _MOST_ROWS // max(1, len(groups)))
    return [row for group in groups.values() for row in group[:each]][:_MOST_ROWS]


def _wanted(row: Row, partners: dict[str, str]) -> Wanted:
    (run, *others), pos = _runs(row), row.get("pos", 0)
    last = pos + _AFTER + (row["tokens"] if "passage" in row else 0)
    against = next(iter(others), partners.get(run))
    return Wanted(run, row["doc"], max(0, pos - _BEFORE), last, against)


def _open_at_passage(row: Row, passage: Passage) -> dict[str, Any]:
    """Marks a row of `disagreements`, and opens at the token that adds most to its `diff`."""
    lead = passage.sides[0].document["lead_bytes"]
    for side in passage.sides:
        low, high = (
            row[end] - lead + side.document["lead_bytes"] for end in ("byte_start", "byte_end")
        )
        for token in side.tokens:
            token["marked"] = low < token["byte_end"] and token["byte_start"] < high
    a, b, diff = (cell_text(row[name]) for name in ("surprisal_a", "surprisal_b", "diff"))
    remark = (
        f"The underlined passage has a surprisal of {a} for {row['run_a']} and {b} for "
        f"{row['run_b']}, so diff is {diff}."
    )
    if not passage.is_aligned:
        return {"at": row["pos"], "remark": remark}
    # diff is in surprisals, and the viewer's difference in log-probabilities. With run_b as the
    # first side, they have the same sign.
    passage.sides.reverse()
    for token in (token for side in passage.sides for token in side.tokens):
        token["difference"] = -token["difference"]
    marked = (token for token in passage.sides[0].tokens if token["marked"])
    largest = (max if row["diff"] > 0 else min)(marked, key=lambda token: token["difference"])
    return {"at": largest["pos"], "by": "difference", "remark": remark}


def _readable(row: Row, passage: Passage) -> Row:
    """A stored token that is a part of a character has no text, so this takes the viewer's."""
    places = (n for n, token in enumerate(passage.sides[0].tokens) if token["pos"] == row["pos"])
    if (index := next(places, None)) is None:
        return row
    spelt = {"token": passage.sides[0].tokens[index]["token"]}
    for name, number in _TOP_GUESSES.items():
        if row.get(name) is not None and (passage.is_aligned or not number):
            spelt[name] = passage.sides[number].tokens[index]["guesses"][0]["token"]
    return row | spelt


def read(reader: Reader, rows: list[Row], partners: dict[str, str]) -> list[Case]:
    """A row about one run is shown beside its partner, if it has one."""
    found = []
    passages = reader.read([_wanted(row, partners) for row in rows]) if rows else []
    for row, passage in zip(rows, passages, strict=True):
        opening: dict[str, Any] = {"at": row.get("pos")}
        if "passage" in row:
            opening = _open_at_passage(row, passage)
        first, *others = (side.run for side in passage.sides)
        words = ["tailwh", "show", first, str(row["doc"])]
        words += ["--against", *others] if others else []
        words += ["--by", opening["by"]] if "by" in opening else []
        words += [] if opening["at"] is None else ["--at", str(opening["at"])]
        readable = _readable(row, passage) if "token" in row else row
        found.append(Case(readable, shlex.join(words), for_page(passage, _CONTEXT, **opening)))
    return found
