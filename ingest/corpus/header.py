"""Which line of a table is its header. Titles may stand above it; another header may not."""

import re
from typing import NamedTuple

from tailwh.ingest.corpus.fields import no_such_field, same_field
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.warehouse.errors import Notices, TailwhError

SEARCHED_LINES = 30
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")  # or a date
_MISSING = ("", "na", "n/a", "nan", "null", "none", "-", ".")


class Line(NamedTuple):
    """One of a table's first lines, split into cells."""

    number: int
    cells: list[str]
    delimiter: str = ""
    spaced: bool = False  # a space follows each delimiter, as it does in prose

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def has_number(self) -> bool:
        return any(_NUMBER.fullmatch(cell) for cell in self.filled)

    @property
    def is_prose(self) -> bool:
        return self.spaced and any(len(cell.split()) > 2 for cell in self.filled)


class FirstLines:
    """A table's first lines, split by each delimiter that it may have, the likeliest first."""

    def __init__(self, lines: list[Line], options: ReadOptions) -> None:
        self._lines, self._options = [line for line in lines if line.filled], options
        self._wanted = options.scored_fields()
        self.candidates = [line for line in self._lines if any(map(self._is_wanted, line.cells))]
        if options.header_row:
            self.candidates = [c for c in self.candidates if c.number == options.header_row]
        self.candidates.sort(key=lambda line: (line.number, -len(line.cells)))

    def _is_wanted(self, cell: str) -> bool:
        return any(same_field(cell, field) for field in self._wanted)

    def _below(self, line: Line) -> list[Line]:
        return [x for x in self._lines if x.delimiter == line.delimiter and x.number > line.number]

    def _follows_gap(self, line: Line) -> bool:
        """A blank line above sets a table off, unless its rows are all set apart like that."""
        numbers = {other.number for other in self._lines if other.delimiter == line.delimiter}
        return line.number - 1 not in numbers and line.number + 1 in numbers

    def _looks_like_data(self, line: Line) -> bool:
        column = next(index for index, cell in enumerate(line.cells) if self._is_wanted(cell))
        under = [cell for other in self._below(line) for cell in other.cells[column : column + 1]]
        return line.has_number or line.is_prose or line.cells[column] in under

    def _is_title_of(self, lone: Line, fuller: Line) -> bool:
        """A line that says only "Text" is the header, unless two signs show it to be a title."""
        signs = [
            lone.filled[0] not in self._wanted,
            fuller.number == lone.number + 1 or self._follows_gap(fuller),
            any(len(line.filled) > 1 for line in self._below(lone)),
        ]
        return sum(signs) >= 2 and not self._looks_like_data(fuller)

    def _could_be_header(self, above: Line, header: Line) -> bool:
        filled, is_data = above.filled, self._looks_like_data(header)
        if above.delimiter != header.delimiter:
            same = [x for x in self._below(above) if x.number == header.number]
            return not above.spaced and any(len(x.cells) == len(filled) > 1 for x in same)
        if filled[0].startswith(("# ", "sep=")) or filled[0].endswith(":"):
            return False
        if len(filled) == 1 and above.cells[0].strip():
            could_be_row = len(header.cells) == 1 or header.is_prose
            return could_be_row and " " not in filled[0] and not self._follows_gap(header)
        if above.spaced and not header.spaced:
            return is_data and len(above.cells) == len(header.cells)
        if is_data:
            return True
        as_wide = len(filled) + (not above.cells[0].strip()) >= len(header.filled)
        return as_wide and not above.has_number and not self._follows_gap(header)

    def _notice_units(self, header: Line, name: str, notices: Notices, unit: str) -> None:
        """A row of units has words just where all the rows under it have numbers."""
        first, *rest = self._below(header) or [header]
        numeric = [
            cell.strip()
            for column, cell in enumerate(first.cells)
            if (under := [c.strip() for line in rest for c in line.cells[column : column + 1]])
            and all(_NUMBER.fullmatch(c) or c.casefold() in _MISSING for c in under)
            and any(map(_NUMBER.fullmatch, under))
        ]
        words = [cell for cell in numeric if cell.casefold() not in _MISSING]
        if words and not any(map(_NUMBER.fullmatch, words)):
            notices.once(
                "units",
                f"{name}: {unit} {first.number} has {words[0][:20]!r} where later rows have "
                "numbers. It is read as data. If it gives units, delete it.",
            )

    def _refusal(self, name: str, line: Line | None, advice: str) -> TailwhError:
        flag = self._options.scored_flag()
        return no_such_field(name, self._wanted[0], line.cells if line else [], flag, advice)

    def _unnamed(self, name: str) -> Line:
        """A table without a header gets one above its first line, as wide as its first row."""
        if not self._lines:
            raise self._refusal(name, None, "")
        first = [line for line in self._lines if line.number == self._lines[0].number]

        def regularity(line: Line) -> tuple[bool, int]:
            width = len(line.cells)
            return width > 1, sum(len(other.cells) == width for other in self._below(line))

        best = max(first, key=regularity)
        return Line(0, [f"column_{n + 1}" for n in range(len(best.cells))], best.delimiter)

    def header(self, name: str, notices: Notices, unit: str = "line") -> Line:
        if self._options.header_row == 0:
            return self._unnamed(name)
        if not self.candidates:
            asked = [x for x in self._lines if self._options.header_row in (None, x.number)]
            widest = max(asked, key=lambda line: len(line.filled), default=None)
            layout = "--header-row or --delimiter" if unit == "line" else "--header-row"
            advice = f"If that is not the header, pass {layout}. --header-row 0 says there is none."
            raise self._refusal(name, widest, f"\n{advice}")
        header = self.candidates[0]
        fuller = next((line for line in self.candidates if len(line.filled) > 1), None)
        if len(header.filled) == 1 and fuller and self._is_title_of(header, fuller):
            header = fuller
        self._notice_units(header, name, notices, unit)
        if self._options.header_row:
            return header
        above = [line for line in self._lines if line.number < header.number]
        if rivals := [line for line in above if self._could_be_header(line, header)]:
            advice = (
                f"\nIf the header is {unit} {header.number}, pass --header-row {header.number}."
            )
            raise self._refusal(name, min(rivals, key=lambda line: line.number), advice)
        if any(not line.filled[0].startswith("sep=") for line in above):
            notices.once(
                "titles",
                f"{name}: {unit} {header.number} is taken as the header, and what stands above it "
                "is skipped. --header-row chooses another.",
            )
        return header


class Columns:
    """Turns a row's cells into a record. Columns with no name, or the same one, get a number."""

    def __init__(self, cells: list[str], where: str, options: ReadOptions) -> None:
        self.titles = [cell.strip() for cell in cells]
        wanted = [*options.scored_fields(), *options.named_fields(), *options.groups]
        self.read = {i for i, t in enumerate(self.titles) if any(same_field(t, w) for w in wanted)}
        self._names, seen = [], set()
        for index, title in enumerate(self.titles):
            if title in seen and index in self.read:
                raise TailwhError(f"{where} names {title!r} twice. Rename one of those columns.")
            is_new = title and title not in seen
            self._names.append(title if is_new else f"{title or 'column'}_{index + 1}")
            seen.add(title)
        self.needed = max(index for index, title in enumerate(self.titles) if title) + 1

    def fit(self, cells: list[str]) -> bool:
        return len(cells) >= self.needed and not any(cells[len(self.titles) :])

    def record(self, cells: list[str], where: str, notices: Notices) -> dict[str, str]:
        if cells == self.titles and len(cells) > 1:
            notices.once("header again", f"{where} repeats the header, and is read as a row.")
        triples = zip(self._names, self.titles, cells, strict=False)
        return {name: cell for name, title, cell in triples if title or cell}
