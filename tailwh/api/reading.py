"""The methods that ask questions."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tailwh.output.terminal import notice
from tailwh.service import Service, remarks
from tailwh.warehouse.sql.session import Statement

if TYPE_CHECKING:
    import polars as pl


def _frame(statement: Statement) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(statement.relation().to_arrow_table())


class Reading:
    _service: Service

    def query(
        self,
        name: str | os.PathLike[str],
        /,
        *,
        runs: str | Sequence[str] | None = None,
        **parameters: Any,
    ) -> "pl.DataFrame":
        """Run a stored analysis, or a .sql file, on the given runs or on all."""
        selected = [runs] if isinstance(runs, str) else None if runs is None else list(runs)
        frame = self._service.query(os.fspath(name), selected, parameters, _frame)
        for remark in remarks(frame.columns, frame.iter_rows()):
            notice(remark)
        return frame

    def sql(self, text: str) -> "pl.DataFrame":
        """Run SQL over the views `runs`, `documents`, `tokens`, `words` and `pairs`."""
        return self._service.sql(text, _frame)
