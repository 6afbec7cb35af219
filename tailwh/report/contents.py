"""Arranges a report's analyses: by task, and within a task by their Section lines."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from tailwh.warehouse.sql.analyses import Analysis

# A section belongs to the last task whose number does not exceed its own.
_TASKS = {
    0: "Test a model against its text",
    3: "Measure how diverse it is",
    6: "Check its unlikely tokens",
    7: "See what each sampler cuts",
    7.5: "Score a benchmark",
    8: "Test a model against its text",
    9.5: "Score a benchmark",
    9.8: "Tell two kinds of text apart",
    10: "Compare models",
    11: "Find mistakes with an oracle",
    16: "Choose a sampler",
    17: "Find what spoils samples",
    25: "Look at single cases",
    30: "Test why truncation works",
}


class Place(NamedTuple):
    """Says where an analysis stands in the report."""

    task: str
    section: str
    analysis: Analysis


def places(analyses: Iterable[Analysis]) -> list[Place]:
    """Orders the analyses that have a Section line. A new title with no number is its own task."""
    sections: dict[str, list[tuple[float, Analysis]]] = {}
    for analysis in analyses:
        if line := re.fullmatch(r"(?:(\d+(?:\.\d+)?) )?(.+)", analysis.header.get("Section", "")):
            sections.setdefault(line[2], []).append((float(line[1] or math.inf), analysis))
    firsts = {title: min(number for number, _ in members) for title, members in sections.items()}
    tasks: dict[str, list[Place]] = {}
    for title in sorted(sections, key=firsts.__getitem__):
        task = list(_TASKS.values())[bisect_right(list(_TASKS), firsts[title]) - 1]
        task = task if math.isfinite(firsts[title]) else title
        for _, analysis in sorted(sections[title], key=lambda member: member[0]):
            tasks.setdefault(task, []).append(Place(task, title, analysis))
    return [place for members in tasks.values() for place in members]
