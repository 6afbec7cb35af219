"""The whole study as one HTML file."""

import base64
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tailwh.output.tables import Table, cell_text, is_numeric
from tailwh.output.terminal import notice
from tailwh.report import plots
from tailwh.report.answer import plain_answer
from tailwh.report.pages import write_page
from tailwh.service import Service, remarks
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.analyses import OWN_GROUP, Analysis
from tailwh.warehouse.sql.session import Library
from tailwh.warehouse.version import VERSION

_MOST_ROWS = 500


def _grid(table: Table) -> dict[str, Any]:
    numeric = [is_numeric([row[i] for row in table.rows]) for i in range(len(table.columns))]
    return {
        "columns": list(zip(table.columns, numeric, strict=True)),
        "rows": [list(map(cell_text, row, table.columns)) for row in table.rows[:_MOST_ROWS]],
        "left_out": max(0, len(table.rows) - _MOST_ROWS),
    }


def _sections(analyses: Iterable[Analysis]) -> dict[str, list[Analysis]]:
    """By the titles in their Section lines, in the order of the numbers before those."""
    placed = []
    for analysis in analyses:
        if line := re.fullmatch(r"(?:(\d+(?:\.\d+)?) )?(.+)", analysis.header.get("Section", "")):
            placed.append((float(line[1] or math.inf), line[2], analysis))
    sections: dict[str, list[Analysis]] = {}
    for _, title, analysis in sorted(placed, key=lambda place: place[0]):
        sections.setdefault(title, []).append(analysis)
    return sections


def write_report(
    service: Service, runs: list[str] | None, path: Path, files: Sequence[str] = ()
) -> None:
    """Every stored analysis that has a Section line, and those in `files`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise TailwhError(f"A report is HTML: end {path} in .html.")
    session, given = service.session(runs), [service.analysis(file) for file in files]
    for analysis in given:
        analysis.header.setdefault("Section", "Your own analyses")
    warnings, results = dict.fromkeys(session.warnings()), {}

    def part(analysis: Analysis) -> dict[str, Any]:
        shown: dict[str, Any] = {"analysis": analysis}
        try:
            table = service.execute(session, analysis.call(runs, {}), Table.fetch, analysis)
            results[analysis.name] = table
            warnings.update(dict.fromkeys(remarks(table.columns, table.rows)))
            shown["table"] = _grid(table.for_reading(analysis.header.get("Table")))
            if table.rows and analysis.charts:
                chart = plots.draw(analysis, table, session.inventory, "svg")
                shown["chart"] = base64.b64encode(chart).decode()
        except TailwhError as error:
            if analysis.group != OWN_GROUP:
                raise
            shown["error"] = str(error)
            notice(f"Warning: {analysis.name} is incomplete in the report. {error}")
        return shown

    placed = _sections([*Library(session.inventory).analyses.values(), *given])
    sections = [{"title": title, "parts": list(map(part, ones))} for title, ones in placed.items()]
    made = service.execute(session, "FROM runs ORDER BY run", Table.fetch)
    settings = list(zip(made.columns, *(map(_setting, row) for row in made.rows), strict=True))
    write_page(
        "report.html",
        path,
        title="Do these models put too much probability on unlikely tokens?",
        answer=plain_answer(results["hypotheses"].records()),
        warnings=list(warnings),
        sections=sections,
        runs=_grid(Table(list(settings[0]), settings[1:])),
        version=VERSION,
    )


def _setting(value: Any) -> str | None:
    return None if value is None else str(value)
