"""The methods that ask questions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailwh.output.tables import Table
from tailwh.output.terminal import notice
from tailwh.service import Service, remarks
from tailwh.warehouse.sql.session import Statement
from tailwh.warehouse.storage.outputs import Inventory

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from tailwh.report.pages import Page

Runs = str | Sequence[str] | None


def _frame(statement: Statement) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(statement.relation().to_arrow_table())


def _listed(runs: Runs) -> list[str] | None:
    return [runs] if isinstance(runs, str) else None if runs is None else list(runs)


class Reading:
    _service: Service

    def query(
        self,
        name: str | os.PathLike[str],
        /,
        *,
        runs: Runs = None,
        **parameters: Any,
    ) -> "pl.DataFrame":
        """Run a stored analysis, or a .sql file, on the given runs or on all."""
        frame = self._service.query(os.fspath(name), _listed(runs), parameters, _frame)
        for remark in remarks(frame.columns, frame.iter_rows()):
            notice(remark)
        return frame

    def sql(self, text: str) -> "pl.DataFrame":
        """Run SQL over the views, such as `runs`, `documents`, `tokens`, `words` and `spectra`."""
        return self._service.sql(text, _frame)

    def runs(self) -> "pl.DataFrame":
        """The runs, with all their settings."""
        return self._service.runs(_frame)

    def plot(
        self,
        name: str | os.PathLike[str],
        /,
        *,
        runs: Runs = None,
        size: tuple[float, float] | None = None,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
        **parameters: Any,
    ) -> "Figure":
        """An analysis's picture. `size` is in inches, and `labels` has other names for runs."""
        from tailwh.report import plots

        analysis, inventory = (
            self._service.analysis(os.fspath(name)),
            Inventory(self._service.store),
        )
        plots.require_drawable(analysis)
        inventory.require_runs(list(labels or ()))
        table = self._service.query(os.fspath(name), _listed(runs), parameters, Table.fetch)
        for remark in remarks(table.columns, table.rows):
            notice(remark)
        return plots.figure(analysis, table, inventory, size=size, title=title, labels=labels)

    def show(
        self,
        run: str,
        doc: int,
        *,
        by: str = "surprisal",
        cut: str | None = None,
        temperature: float | None = None,
    ) -> "Page":
        """A document with its tokens coloured. A notebook displays it; it has `html` and `save`."""
        from tailwh.report.viewer import View

        return View(self._service, run, doc, by, cut, temperature).page()

    def export(self, path: str | os.PathLike[str], *, runs: Runs = None) -> None:
        """Write data, views and analyses as one DuckDB file, which needs no tailwh."""
        from tailwh import exporting

        exporting.export(self._service, _listed(runs), Path(path))

    def mauve(self, *, runs: Runs = None, featurizer: str = "gpt2-large") -> "pl.DataFrame":
        """MAUVE of generated runs against their real continuations. It needs that extra."""
        from tailwh import similarity

        return similarity.mauve(self._service, _listed(runs), featurizer, _frame)
