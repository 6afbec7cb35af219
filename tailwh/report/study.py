"""Runs every analysis that a warehouse can answer, and makes one HTML page of the results."""

import base64
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from tailwh.output.tables import Table
from tailwh.output.terminal import notice
from tailwh.report import cases, contents, grids
from tailwh.report.answer import verdict_table
from tailwh.report.leads import choose_lead
from tailwh.report.measured import what_was_measured
from tailwh.report.pages import Page, render_page
from tailwh.report.passage import Reader
from tailwh.report.selection import MOST_RUNS, Selection
from tailwh.service import Service, remarks
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.sql import sharing
from tailwh.warehouse.sql.analyses import OWN_GROUP, Analysis
from tailwh.warehouse.sql.notices import IN_BLOCKS
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.version import VERSION

_MOST_REMARKS = 5
_MOST_ROWS_IN_PARALLEL = 1_000_000  # beyond that, each query needs the cores and the memory
_MOST_ROWS_FOR_ONE_THREAD = 200_000
_FIRST_TASK = "The details behind the answer"


@dataclass(eq=False)
class Part:
    """Holds one analysis of the report, with all that is shown of it."""

    task: str
    section: str
    analysis: Analysis
    runs: list[str] | None
    with_sql: bool
    table: Table = field(default_factory=lambda: Table([], []))
    links: list[tuple[int, str]] = field(default_factory=list)
    chart: str = ""  # SVG, in base64
    chart_width: float = 0  # in points
    error: str = ""

    @property
    def is_own(self) -> bool:
        return self.analysis.group == OWN_GROUP

    @property
    def anchor(self) -> str:
        return f"own-{digest(self.analysis.source)[:8]}" if self.is_own else self.analysis.name

    @property
    def lists_cases(self) -> bool:
        return self.analysis.name in cases.LISTS and not self.is_own

    @property
    def remarks(self) -> list[str]:
        said = remarks(self.table.columns, self.table.rows)
        return [one for one in said if one != IN_BLOCKS][:_MOST_REMARKS]

    def grid(self) -> grids.Grid:
        return grids.grid(self.table, grids.shown_columns(self.analysis, self.table))

    def caption(self, key: str) -> list[tuple[str, bool]]:
        shown = grids.shown_columns(self.analysis, self.table)
        return grids.caption(self.analysis.header.get(key, ""), self.table.columns, shown)

    def fail(self, error: TailwhError) -> None:
        """A user's analysis may fail alone. The failure of a built-in one ends the report."""
        if not self.is_own:
            raise error
        self.error = str(error) if self.with_sql else "This analysis failed."
        notice(f"Warning: {self.analysis.name} is incomplete in the report. {error}")


def _helping(waiting: deque[tuple[Future[Part], Callable[[], Part]]]) -> Iterator[Part]:
    """Gives a pool's results. Rather than wait for one, it does the pool's last job itself."""
    while waiting:
        if not waiting[0][0].done() and waiting[-1][0].cancel():
            yield waiting.pop()[1]()
        else:
            yield waiting.popleft()[0].result()


class _Report:
    """Fills the parts with their tables, pictures and passages."""

    def __init__(self, service: Service, runs: list[str] | None, stack: ExitStack) -> None:
        whole = service.session(runs)
        service.say(whole, sharing.left_behind(whole))
        self._service, self._stack, self.session = service, stack, sharing.for_sharing(whole)
        self._open: dict[frozenset[str], Session] = {}
        rows = sum(output.ledger.rows for output in self.session.outputs)
        self._is_small = rows <= _MOST_ROWS_IN_PARALLEL
        # A few rows need one thread. It must be DuckDB's own: a thread of Python's would keep
        # stopping for the interpreter's lock, which the drawing holds.
        has_few = rows <= _MOST_ROWS_FOR_ONE_THREAD
        self._settings = {"threads": 1, "external_threads": 0} if has_few else {}
        self.selection = Selection(service, self.session)

    def _session_of(self, runs: list[str] | None, *, is_own: bool = False) -> Session:
        """Queries on the same runs share a database. A user's SQL, which could write, does not."""
        if not is_own and (key := frozenset(runs or ())) in self._open:
            return self._open[key]
        session = Session(self.session.inventory, runs, self.session.notify)
        session.library = self.session.library
        if not is_own:
            self._open[key] = self._stack.enter_context(session.kept_open(**self._settings))
        return session

    def _ask(self, part: Part, session: Session) -> Part:
        call = part.analysis.call(part.runs, self.selection.parameters(part.analysis))
        try:
            part.table = self._service.execute(session, call, Table.fetch, part.analysis)
        except TailwhError as error:
            part.fail(error)
        return part

    def start(self, parts: list[Part]) -> Iterator[Part]:
        """Begins to ask, and returns the parts as their tables come in."""
        asks = [partial(self._ask, p, self._session_of(p.runs, is_own=p.is_own)) for p in parts]
        if not self._is_small:
            return (ask() for ask in asks)
        # A small query is mostly planned, on one core, so it can run while a picture is drawn.
        pool = ThreadPoolExecutor(1)
        self._stack.callback(pool.shutdown, cancel_futures=True)
        return _helping(deque((pool.submit(ask), ask) for ask in asks))

    def draw(self, part: Part) -> None:
        from tailwh.report import plots  # matplotlib loads while the first queries run

        is_crowded = (
            part.analysis.name in ("summary", "divergence") and len(part.runs or ()) > 3 * MOST_RUNS
        )
        if not (part.table.rows and part.analysis.charts) or is_crowded:
            return
        try:
            svg = plots.for_page(part.analysis, part.table, self.session.inventory)
        except TailwhError as error:
            part.fail(error)
        else:
            part.chart = base64.b64encode(svg).decode()
            part.chart_width = float(re.findall(rb'width="([\d.]+)pt"', svg[:1000])[0])

    def passages(self, parts: list[Part]) -> list[dict[str, Any]]:
        """Asks for these lists of cases, and reads the passages of all of them at once."""
        asked = (self._ask(part, self._session_of(part.runs)) for part in parts)
        listed = {part: cases.shortened(part.analysis.name, part.table) for part in asked}
        oracles = self.selection.oracles
        partners = {oracle: run for run, oracle in oracles.items()} | oracles
        rows = [row for own in listed.values() for row in own]
        found = cases.read(Reader(self._service, self._session_of(None)), rows, partners)
        numbered = enumerate(found)
        for part, own in listed.items():
            taken = [next(numbered) for _ in own]
            part.table.rows = [tuple(case.row.values()) for _, case in taken]
            part.links = [(number, case.command) for number, case in taken]
        return [case.data for case in found]

    def settings(self) -> grids.Grid:
        """Returns a line for each setting, since there are more settings than runs."""
        made = self._service.execute(self._session_of(None), "FROM runs ORDER BY run", Table.fetch)
        filled = made.for_reading(",".join(made.columns))
        lines = [
            (name, *(None if value is None else str(value) for value in filled.values(index)))
            for index, name in enumerate(filled.columns)
        ]
        return grids.grid(Table(["setting", *filled.values(0)], lines[1:]))


def _verdicts(session: Session, results: dict[str, Table]) -> list[dict[str, Any]]:
    manifests = {name: run.manifest for name, run in session.inventory.runs.items()}
    rows = results["hypotheses"].records() if "hypotheses" in results else []
    kinds = ([row for row in rows if row["about"] == about] for about in ("text", "samples"))
    tables = (verdict_table(kind, manifests) for kind in kinds)
    return [table for table in tables if table["lines"]]


def _planned(report: _Report, asked: dict[str, Analysis], *, is_private: bool) -> list[Part]:
    """A user's SQL may tell of other runs, so a report on some runs has it only if asked."""
    analyses = report.session.library.analyses | asked
    for analysis in analyses.values():
        if analysis.group == OWN_GROUP and None not in analysis.options.values():
            analysis.header.setdefault("Section", "Your own analyses")
    parts = []
    for task, section, analysis in contents.places(analyses.values()):
        with_sql = not is_private or analysis.group != OWN_GROUP or analysis in asked.values()
        if (runs := report.selection.runs(analysis)) != []:
            parts.append(Part(task, section, analysis, runs, with_sql))
    return parts


def make_report(service: Service, runs: list[str] | None, files: Sequence[str] = ()) -> Page:
    """Reports each stored analysis that has a Section line, a user's own, and those in `files`."""
    with ExitStack() as stack:
        report = _Report(service, runs, stack)
        asked = {name: service.analysis(name) for name in files}
        parts = _planned(report, asked, is_private=bool(runs))
        answered = report.start([part for part in parts if not part.lists_cases])
        passages = report.passages([part for part in parts if part.lists_cases])
        settings = report.settings()
        for part in answered:
            report.draw(part)
    parts = [part for part in parts if part.table.rows or part.is_own]
    session = report.session
    results = {part.analysis.name: part.table for part in parts if not part.is_own}
    lead = choose_lead(session, results)
    leading = [p for name in lead.analyses for p in parts if p.analysis.name == name]
    rest = groupby((part for part in parts if part not in leading), lambda part: part.task)
    tasks = [(_FIRST_TASK, leading), *((task, list(members)) for task, members in rest)]
    in_blocks = any(IN_BLOCKS in remarks(part.table.columns, part.table.rows) for part in parts)
    return render_page(
        "report.html",
        title=lead.title,
        measured=what_was_measured(session),
        answer=lead.answer,
        opening=lead.table and grids.grid(lead.table),
        verdicts=[] if lead.table else _verdicts(session, results),
        passages=passages,
        warnings=[*session.warnings(), *report.selection.warnings(), *[IN_BLOCKS] * in_blocks],
        tasks=[(task, members) for task, members in tasks if members],
        settings=settings,
        holds=sharing.holdings(session),
        version=VERSION,
    )
