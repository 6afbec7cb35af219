"""The whole study as one HTML file."""

import base64
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tailwh.output.tables import Table, cell_text, is_numeric
from tailwh.output.terminal import notice
from tailwh.report import plots
from tailwh.report.answer import plain_answer, verdict_table
from tailwh.report.pages import Page, render_page
from tailwh.service import Service, remarks
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.relations import role
from tailwh.warehouse.sql import sharing
from tailwh.warehouse.sql.analyses import OWN_GROUP, Analysis
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.version import VERSION

_MOST_ROWS, _MOST_REMARKS = 500, 5
_MOST_RUNS, _FEW_RUNS = 12, 6  # beyond the first, a section shows only the second
_FOR_ALL_RUNS = ("summary", "scaling")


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


def _featured(session: Session) -> dict[str, list[str]]:
    """The runs that the sections show: scored text and samples. Of many, some evenly by age."""
    by_age = sorted(session.runs, key=lambda run: (run.manifest.get("created", ""), run.run))
    samples = [run.run for run in by_age if role(run.manifest) == "generated"]
    scored = [run.run for run in by_age if role(run.manifest) == "scored"]
    if session.selected:
        scored = session.selected
    return {"scored": scored or samples or [run.run for run in by_age], "samples": samples}


def _spread(runs: list[str]) -> list[str]:
    if len(runs) <= _MOST_RUNS:
        return runs
    return [runs[(len(runs) - 1) * n // (_FEW_RUNS - 1)] for n in range(_FEW_RUNS)]


class _Report:
    """Runs the analyses that the report has a section for."""

    def __init__(self, service: Service, runs: list[str] | None) -> None:
        whole = service.session(runs)
        service.say(whole, sharing.left_behind(whole))
        self._service, self.session = service, sharing.for_sharing(whole)
        self._runs = _featured(self.session)
        self.warnings = dict.fromkeys(self.session.warnings())
        self.results: dict[str, Table] = {}
        if len(scored := self._runs["scored"]) > _MOST_RUNS:
            shown = f"Most sections show {_FEW_RUNS} of the {len(scored)} runs, spread by age."
            self.warnings[f"{shown} Choose others with --run."] = None

    def _chosen(self, analysis: Analysis) -> list[str] | None:
        scored, samples = self._runs["scored"], self._runs["samples"]
        if analysis.group == OWN_GROUP or analysis.name == "hypotheses":
            return self.session.selected
        if "steps" in analysis.required_views:
            return samples
        if analysis.name == "repetition":
            return _spread(samples or scored)
        if analysis.name in _FOR_ALL_RUNS:
            return scored
        if "pairs" in analysis.required_views:
            paired = {output.run for output in self.session.outputs if output.oracle_run}
            return _spread([run for run in scored if run in paired])
        return _spread(scored)

    def part(self, analysis: Analysis, *, with_sql: bool) -> dict[str, Any]:
        shown: dict[str, Any] = {"analysis": analysis, "with_sql": with_sql}
        if (runs := self._chosen(analysis)) == []:
            return shown | {"table": _grid(Table([], []))}
        # Views of only these runs are quicker to make.
        session = Session(self.session.inventory, runs, self.session.notify)
        session.library = self.session.library
        try:
            table = self._service.execute(session, analysis.call(runs, {}), Table.fetch, analysis)
            self.results[analysis.name] = table
            shown["remarks"] = remarks(table.columns, table.rows)[:_MOST_REMARKS]
            shown["table"] = _grid(table.for_reading(analysis.header.get("Table")))
            crowded = analysis.name == "summary" and len(table.rows) > 3 * _MOST_RUNS
            if table.rows and analysis.charts and not crowded:
                chart = plots.draw(analysis, table, session.inventory, "svg")
                shown["chart"] = base64.b64encode(chart).decode()
        except TailwhError as error:
            if analysis.group != OWN_GROUP:
                raise
            shown["error"] = str(error) if with_sql else "This analysis failed."
            notice(f"Warning: {analysis.name} is incomplete in the report. {error}")
        return shown

    def verdicts(self) -> list[dict[str, Any]]:
        manifests = {name: run.manifest for name, run in self.session.inventory.runs.items()}
        rows = self.results["hypotheses"].records()
        rows = [
            row | {"judged": "; " in row["evidence"] and "judge " in row["evidence"]}
            for row in rows
        ]
        kinds = ([row for row in rows if row["judged"] == judged] for judged in (False, True))
        return [verdict_table(kind, manifests) for kind in kinds if kind]

    def settings(self) -> Table:
        made = self._service.execute(self.session, "FROM runs ORDER BY run", Table.fetch)
        filled = made.for_reading(",".join(made.columns))
        return Table(filled.columns, [tuple(map(_setting, row)) for row in filled.rows])


def _setting(value: Any) -> str | None:
    return None if value is None else str(value)


def make_report(service: Service, runs: list[str] | None, files: Sequence[str] = ()) -> Page:
    """Every stored analysis that has a Section line, a user's own, and those in `files`."""
    report = _Report(service, runs)
    asked = {name: service.analysis(name) for name in files}
    analyses = report.session.library.analyses | asked
    for analysis in analyses.values():
        if analysis.group == OWN_GROUP and None not in analysis.options.values():
            analysis.header.setdefault("Section", "Your own analyses")

    def part(analysis: Analysis) -> dict[str, Any]:
        """A user's SQL may tell of other runs, so a report on some has it only if asked."""
        is_private = runs and analysis.group == OWN_GROUP and analysis not in asked.values()
        return report.part(analysis, with_sql=not is_private)

    sections = [
        {"title": title, "parts": list(map(part, members))}
        for title, members in _sections(analyses.values()).items()
    ]
    return render_page(
        "report.html",
        title="Do these models put too much probability on unlikely tokens?",
        answer=plain_answer(report.results["hypotheses"].records()),
        verdicts=report.verdicts(),
        warnings=list(report.warnings),
        sections=sections,
        runs=_grid(report.settings()),
        holds=sharing.holdings(report.session),
        version=VERSION,
    )
