"""Tables for a terminal: rounded, and no wider than 100 columns."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import rich.table
from rich.box import Box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.text import Text

from tailwh.output.tables import RUN_COLUMNS, Table, cell_text, is_numeric
from tailwh.output.terminal import WIDTH, inert

_GAP = 2
_NARROWEST_TEXT = 24
_LONGEST_TITLE = 40
_LONGEST_NAME = 48
_NAMING = {*RUN_COLUMNS, "versus", "judge_run", "judged_run", "floor_run", "made_from"}
_INTERVAL = ("ci_low", "ci_high")
_RULE_UNDER_TITLES = Box("    \n    \n ── \n    \n    \n    \n    \n    \n")


@dataclass
class _Column:
    """A column's cells as text, and the width that it gets."""

    title: str
    cells: list[str]
    numeric: bool
    width: int

    @property
    def least_width(self) -> int:
        return self.width if self.is_whole else min(self.width, _NARROWEST_TEXT)

    @property
    def is_whole(self) -> bool:
        """Prose may wrap. Numbers may not, nor names: `top_p=0.95` would read as `top_p=0.9`."""
        names = self.width <= _LONGEST_NAME and not any(" " in cell for cell in self.cells)
        return self.numeric or names or self.title in _NAMING


def _column(name: str, values: list[object]) -> _Column:
    title, cells = inert(name), [cell_text(value, name) for value in values]
    width = max(map(cell_len, [title, *cells]))
    numeric = is_numeric(values) and width <= _LONGEST_TITLE
    return _Column(title, cells, numeric, width)


def _panels(columns: list[_Column]) -> list[list[_Column]]:
    """Columns that do not fit go on below, after the first column again."""
    groups: list[list[_Column]] = []
    for column in columns[1:]:
        if groups and column.title.endswith(_INTERVAL):  # it stays beside its estimate
            groups[-1].append(column)
        else:
            groups.append([column])
    panels = [columns[:1]]
    for group in groups:
        needed = sum(column.least_width + _GAP for column in panels[-1] + group) - _GAP
        if needed > WIDTH and len(panels[-1]) > 1:
            panels.append(columns[:1])
        panels[-1] += group
    return panels


def _laid_out(panel: list[_Column]) -> list[str]:
    grid = rich.table.Table(
        box=_RULE_UNDER_TITLES, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0)
    )
    for column in panel:
        # A Text, since rich would read markup and emoji codes in a string.
        justify: JustifyMethod = "right" if column.numeric else "left"
        grid.add_column(
            Text(column.title), justify=justify, no_wrap=column.is_whole, overflow="fold"
        )
    rows = list(zip(*(column.cells for column in panel), strict=True))
    if rows and sum(column.width + _GAP for column in panel) <= WIDTH + _GAP:
        # Nothing wraps, so one tall row looks the same, and is laid out many times faster.
        rows = [tuple("\n".join(column.cells) for column in panel)]
    for cells in rows:
        grid.add_row(*map(Text, cells))
    page, width = io.StringIO(), max(WIDTH, sum(c.least_width + _GAP for c in panel) - _GAP)
    console = Console(
        file=page, width=width, force_terminal=False, force_jupyter=False, legacy_windows=False
    )
    console.print(grid)
    return [line.rstrip() for line in page.getvalue().splitlines()]


def _grid(table: Table) -> Iterator[str]:
    columns = [_column(name, table.values(index)) for index, name in enumerate(table.columns)]
    for number, panel in enumerate(_panels(columns)):
        if number:
            yield ""
        yield from _laid_out(panel)


def render(table: Table, *, by_run: bool = False) -> Iterator[str]:
    """With `by_run`, a run of several rows gets a heading in place of a column of its name."""
    labels = [name for name in RUN_COLUMNS if name in table.columns] if by_run else []
    if len(set(table.select(labels).rows)) == len(table.rows):
        labels = [name for name in labels if name == "oracle_run"]
    rest = [name for name in table.columns if name not in labels]
    keys = table.select(labels).rows
    if not labels or not rest or not keys:
        yield from _grid(table)
        return
    keyed = zip(keys, table.select(rest).rows, strict=True)
    groups = [(key, [row for _, row in rows]) for key, rows in groupby(keyed, lambda pair: pair[0])]
    if len(groups) > len(set(keys)):  # sorted by something else, so that the runs alternate
        yield from _grid(table)
        return
    for number, (key, rows) in enumerate(groups):
        if number:
            yield ""
        names = [inert(f"{n}: {v}") for n, v in zip(labels, key, strict=True) if v is not None]
        yield from names if cell_len("   ".join(names)) > WIDTH else ["   ".join(names)]
        yield from _grid(Table(rest, rows))
