"""Where a command's result goes, and in what format."""

import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tailwh.output import export, tables
from tailwh.output.tables import Table
from tailwh.output.terminal import notice
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.sql.session import Statement

_TABLE_ROWS = 1000
_FORMATS = ("table", "csv", "json", "markdown")


@dataclass
class Destination:
    format: str | None
    path: Path | None
    exact: bool
    reading_columns: str | None = None  # those to show in a table, as a header lists them

    def __post_init__(self) -> None:
        if self.format not in (None, *_FORMATS):
            raise unknown("format", str(self.format), _FORMATS)
        if self.path and not self.format:
            self.format = export.format_of(self.path)
        elif self.path and export.EXTENSIONS.get(self.path.suffix.lower()) not in (
            None,
            "table",
            self.format,
        ):
            raise TailwhError(f"--format {self.format} contradicts {self.path}. Leave it out.")

    def stream(self, statement: Statement) -> None:
        """For results of any size."""
        if self.format == "parquet":
            self._write_parquet(statement.relation().to_arrow_reader())
        else:
            cursor = statement.cursor()
            self._write_rows([column[0] for column in cursor.description], export.stream(cursor))

    def write(self, statement: Statement) -> Table:
        """For a small result that the caller needs too."""
        if self.format == "parquet":
            arrow = statement.relation().to_arrow_table()
            self._write_parquet(arrow.to_reader())
            return Table(arrow.column_names, [tuple(row.values()) for row in arrow.to_pylist()])
        table = Table.fetch(statement)
        self._write_rows(table.columns, table.rows)
        return table

    def _write_parquet(self, batches: Any) -> None:
        assert self.path  # only a file's extension chooses Parquet
        with export.replacing(self.path) as temporary:
            export.write_parquet(batches, temporary)

    def _write_rows(self, columns: list[str], rows: export.Rows) -> None:
        if self.path is None:
            self._write_text(columns, rows, sys.stdout)
            return
        with (
            export.replacing(self.path) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as file,
        ):
            self._write_text(columns, rows, file)

    def _write_text(self, columns: list[str], rows: export.Rows, file: IO[str]) -> None:
        if self.format == "csv":
            export.write_csv(columns, rows, file, exact=self.exact)
        elif self.format == "json":
            export.write_json(columns, rows, file)
        elif self.format == "markdown":
            export.write_markdown(columns, rows, file)
        else:
            first = list(islice(rows, _TABLE_ROWS + 1))
            table = Table(columns, first[:_TABLE_ROWS]).for_reading(self.reading_columns)
            lines = tables.render(table, by_run=bool(self.reading_columns))
            print(*lines, sep="\n", file=file, flush=True)
            if len(first) > _TABLE_ROWS:
                notice(f"Only the first {_TABLE_ROWS:,} rows are shown. --format csv gives all.")
            elif first and len(table.columns) < len(columns):
                notice(f"--format csv or json gives all {len(columns)} columns, unrounded.")
