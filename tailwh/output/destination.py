"""Where a command's result goes, and in what format."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from tailwh.output import export, markup
from tailwh.output.short import short_form
from tailwh.output.tables import CELL_CHARACTERS, Table, column_places, whole_text
from tailwh.output.terminal import notice
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.sql.session import Statement

ROUNDED = ("table", "short-markdown", "latex")
_FORMATS = ("csv", "json", "jsonl", "markdown", *ROUNDED)
_EXTENSIONS = {
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".md": "markdown",
    ".markdown": "markdown",
    ".parquet": "parquet",
    ".tex": "latex",
    ".txt": "table",
}
_TABLE_ROWS = 1000
_BATCH_ROWS = 4096


def _format(given: str | None, path: Path | None) -> str:
    if given not in (None, *_FORMATS):
        raise unknown("format", str(given), _FORMATS)
    if path is None:
        return given or "table"
    implied = _EXTENSIONS.get(path.suffix.lower())
    if given is None and implied is None:
        raise TailwhError(f"Cannot tell the format of {path}. End it in {', '.join(_EXTENSIONS)}.")
    if given and implied not in (None, "table", "jsonl", "latex", given.removeprefix("short-")):
        raise TailwhError(f"--format {given} contradicts {path}. Leave it out.")
    return given or str(implied)


@dataclass
class Destination:
    """A destination is standard output or a file, with a format."""

    format: str | None
    path: Path | None = None
    exact: bool = False
    reading_columns: str | None = None  # those of a rounded table, as a header lists them
    labels: Mapping[str, str] = field(default_factory=dict)  # for the runs in a rounded table
    outlasts_reader: bool = False  # a closed pipe, as after `head`, does not end the command
    stream_to: IO[str] | None = None  # in place of standard output
    columns: Sequence[str] | None = None  # those that the user asked for, in any format

    def __post_init__(self) -> None:
        self.format = _format(self.format, self.path)
        if self.columns is not None:
            self.reading_columns = None
        if self.path:
            export.require_writable(self.path)

    def takes_records(self, header: Mapping[str, str]) -> bool:
        """JSON Lines with a row for each document are a corpus again, so they have its records."""
        return self.format == "jsonl" and header.get("Grain") == "run and document"

    def stream(self, statement: Statement) -> None:
        """Writes a result of any size."""
        self.write(statement, keep=False)

    def write(self, statement: Statement, *, keep: bool = True) -> Table:
        """Writes a result that the caller needs too, and gives it back."""
        if self.format == "parquet":
            return self._write_parquet(statement, keep=keep)
        cursor = statement.cursor()
        table = Table([column[0] for column in cursor.description], [])
        json_columns = [column[0] for column in cursor.description if str(column[1]) == "JSON"]

        def batches() -> Iterator[list[tuple[Any, ...]]]:
            while batch := cursor.fetchmany(_BATCH_ROWS):
                table.rows += batch if keep else ()
                yield batch

        # Most queries fail before their first rows if at all, and then nothing has been written.
        rest = batches()
        rows = chain(next(rest, []), chain.from_iterable(rest))
        if self.path is None:
            statement.has_written = True
            try:
                self.write_text(table.columns, rows, self.stream_to or sys.stdout, json_columns)
                sys.stdout.flush()
            except BrokenPipeError:
                if not self.outlasts_reader:
                    raise
        else:
            statement.has_written = export.is_device(self.path)
            with (
                export.replacing(self.path) as temporary,
                temporary.open("w", encoding="utf-8", newline="") as file,
            ):
                self.write_text(table.columns, rows, file, json_columns)
        if keep:
            table.rows += cursor.fetchall()  # those beyond a table's last row
        return table

    def _write_parquet(self, statement: Statement, *, keep: bool) -> Table:
        assert self.path  # only a file's extension chooses Parquet
        statement.has_written = export.is_device(self.path)
        batches = statement.relation().to_arrow_reader()
        table = Table(batches.schema.names, [])
        if keep:
            arrow = batches.read_all()
            table.rows = [tuple(row.values()) for row in arrow.to_pylist()]
            batches = arrow.select(column_places(table.columns, self.columns)).to_reader()
        with export.replacing(self.path) as temporary:
            export.write_parquet(batches, temporary)
        return table

    def write_text(
        self,
        columns: list[str],
        rows: export.Rows,
        file: IO[str],
        json_columns: Collection[str] = (),
    ) -> None:
        if self.columns is not None:
            places = column_places(columns, self.columns)
            columns = [columns[place] for place in places]
            rows = (tuple(row[place] for place in places) for row in rows)
        if self.format == "csv":
            export.write_csv(columns, rows, file, exact=self.exact)
        elif self.format == "json":
            export.write_json(columns, rows, file)
        elif self.format == "jsonl":
            export.write_json_lines(columns, rows, file, json_columns)
        elif self.format == "markdown":
            file.writelines(markup.markdown(columns, rows))
        elif self.format == "table":
            self._write_table(columns, rows, file)
        else:
            table = Table(columns, list(rows)).relabelled(self.labels)
            write = markup.latex if self.format == "latex" else markup.short_markdown
            file.writelines(write(short_form(table, self.reading_columns)))

    def _write_table(self, columns: list[str], rows: export.Rows, file: IO[str]) -> None:
        from tailwh.output import screen

        first = list(islice(rows, _TABLE_ROWS + 1))
        table = Table(columns, first[:_TABLE_ROWS]).for_reading(self.reading_columns)
        lines = screen.render(table.relabelled(self.labels), by_run=bool(self.reading_columns))
        print(*lines, sep="\n", file=file, flush=True)
        if len(first) > _TABLE_ROWS:
            notice(f"Only the first {_TABLE_ROWS:,} rows are shown. --format csv gives all.")
        if any(len(whole_text(value)) > CELL_CHARACTERS for row in table.rows for value in row):
            notice(
                f"Cells are cut at {CELL_CHARACTERS} characters. --format json gives them whole."
            )
