"""The whole study as one HTML file."""

import base64
from pathlib import Path
from typing import Any

from tailwh.output.tables import Table, cell_text, is_numeric
from tailwh.report import plots
from tailwh.report.answer import plain_answer
from tailwh.report.charts import CHARTS
from tailwh.report.pages import write_page
from tailwh.service import Service, remarks
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql import analyses
from tailwh.warehouse.version import VERSION

SECTIONS = {
    "The test": ["summary", "gold_vs_expected"],
    "Controlling for expected probability": ["binned_gold_vs_expected"],
    "Diversity": ["hill_numbers", "distances"],
    "Kurtosis": ["kurtosis"],
    "The text's own diversity": ["true_diversity"],
    "Where in the tail": ["tail_calibration", "rank_calibration", "mass_calibration"],
    "What truncation cuts": ["truncation_sweep"],
    "Uniform mixing and temperature": ["uniform_mixing", "temperature"],
    "Overconfidence": ["confidence", "confident_errors", "by_context", "by_token"],
    "Better models": ["compare_models", "divergence", "diversity_vs_oracle"],
    "Crossover": ["crossover"],
    "Smoothing or disorder": ["smoothing"],
    "The safe zone": ["safe_zone", "mistakes_by_probability"],
    "Recovering the support": ["support_recovery"],
    "The verdict": ["hypotheses"],
}
_MOST_ROWS = 500


def _grid(table: Table) -> dict[str, Any]:
    numeric = [is_numeric([row[i] for row in table.rows]) for i in range(len(table.columns))]
    return {
        "columns": list(zip(table.columns, numeric, strict=True)),
        "rows": [list(map(cell_text, row, table.columns)) for row in table.rows[:_MOST_ROWS]],
        "left_out": max(0, len(table.rows) - _MOST_ROWS),
    }


def write_report(service: Service, runs: list[str] | None, path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise TailwhError(f"A report is HTML: end {path} in .html.")
    session = service.session(runs)
    warnings = dict.fromkeys(session.warnings())
    results, sections = {}, []
    for title, names in SECTIONS.items():
        parts = []
        for name in names:
            analysis = analyses.built_in()[name]
            table = results[name] = service.execute(session, analysis.call(runs, {}), Table.fetch)
            warnings |= dict.fromkeys(remarks(table.columns, table.rows))
            drawn = table.rows and name in CHARTS
            chart = plots.draw(name, table, session.inventory, "svg") if drawn else b""
            parts.append(
                {
                    "analysis": analysis,
                    "table": _grid(table.for_reading(analysis.header["Table"])),
                    "chart": base64.b64encode(chart).decode(),
                }
            )
        sections.append({"title": title, "parts": parts})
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
