"""One document, token by token, in the terminal or as a page."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tailwh.output import screen
from tailwh.output.tables import Table, cell_text
from tailwh.output.terminal import inert, notice
from tailwh.report import passage
from tailwh.report.charts import Row
from tailwh.report.pages import Page, render_page
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError, unknown

# Lightness alone carries the order, so it survives any kind of colour blindness.
_COLOURS = ["#ffffff", "#fff1d6", "#ffdca3", "#fdbd6e", "#f7964a", "#e96a3a"]
_EDGES = {"surprisal": [1, 2, 4, 7, 10], "rank": [2, 6, 51, 501, 5001], "entropy": [1, 2, 3, 4, 6]}
_SURPRISES, _THEIR_ALTERNATIVES = 5, 3


@dataclass
class ShownText:
    """A stretch of text, with its shade and its tip."""

    text: str
    shade: int | None = None  # None for text without rows
    cut: bool = False
    tip: str = ""


def _display(text: str) -> str:
    shown = text.replace(" ", "·") if text.isspace() else text
    return "↵\n".join(map(inert, shown.replace("\t", "⇥").split("\n")))


def _alternatives(token: Row, count: int | None = None) -> str:
    leading = token["alternatives"][:count]
    return ", ".join(f"“{cell_text(one['token'])}” {one['prob']:.2g}" for one in leading)


def _tip(token: Row) -> str:
    figures = ("gold_prob", "surprisal", "rank", "entropy")
    return (
        f"“{cell_text(token['token'])}” at {token['pos']}: "
        + ", ".join(f"{name.removeprefix('gold_')} {cell_text(token[name])}" for name in figures)
        + f"\ntop guesses: {_alternatives(token)}"
    )


def _listing(tokens: list[Row], count: int) -> str:
    rows = [(t["pos"], t["token"], t["gold_prob"], _alternatives(t, count)) for t in tokens]
    return "\n".join(screen.render(Table(["pos", "token", "prob", "top guesses"], rows)))


def _pieces(text: str, tokens: list[Row], by: str, *, cutting: bool) -> Iterator[ShownText]:
    """Tokens that split a character make one piece, in the strongest of their shades."""
    data, done, group = text.encode(), 0, list[Row]()
    for token in tokens:
        group.append(token)
        start, end = group[0]["byte_start"], token["byte_end"]
        splits = end < len(data) and data[end] & 0xC0 == 0x80
        if (start == end or splits) and token is not tokens[-1]:
            continue
        if start > done:
            yield ShownText(_display(data[done:start].decode(errors="replace")))
        cut = any(member["cut"] for member in group)
        shade = bisect_right(_EDGES[by], max(member[by] for member in group))
        yield ShownText(
            _display(data[start:end].decode(errors="replace")),
            (len(_COLOURS) - 2) * cut if cutting else shade,
            cut,
            "\n".join(map(_tip, group)),
        )
        done, group = end, []
    if done < len(data):
        yield ShownText(_display(data[done:].decode(errors="replace")))


def _print(caption: str, legend: list[tuple[str, int]], pieces: list[ShownText]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    coloured = console.color_system is not None and not console.no_color
    notice(caption)
    text = Text()
    if coloured:
        for label, shade in legend:
            text.append(f" {label} ", f"#000000 on {_COLOURS[shade]}")
        text.append("\n")
    elif not any(piece.cut for piece in pieces):
        notice("No colours here. Use a terminal, FORCE_COLOR=1, or -o FILE.html.")
    for piece in pieces:
        style = "dim" if piece.shade is None else f"#000000 on {_COLOURS[piece.shade]}"
        text.append(f"⟦{piece.text}⟧" if piece.cut and not coloured else piece.text, style)
    console.print(text)


class View:
    """A document of one run, coloured by one figure."""

    def __init__(
        self,
        service: Service,
        run: str,
        doc: int,
        by: str,
        cut: str | None,
        temperature: float | None,
    ) -> None:
        if by not in _EDGES:
            raise unknown("colouring", by, _EDGES)
        if temperature is not None and not cut:
            raise TailwhError("--temperature is for a rule. Add one, such as --cut top_p=0.9.")
        rule = passage.parse_cut(cut, temperature) if cut else None
        document, self._tokens = passage.read(service, run, doc, rule)
        self._title, count = f"{run}, document {doc}", len(self._tokens)
        self._pieces = [ShownText(_display(document["prompt"]))] if document["prompt"] else []
        self._pieces += _pieces(document["text"], self._tokens, by, cutting=bool(rule))
        if rule:
            removed = sum(token["cut"] for token in self._tokens)
            self._caption = f"{rule} would have cut {removed:,} of {count:,} tokens."
            self._legend = [("kept", 0), ("cut", len(_COLOURS) - 2)]
        else:
            self._caption = f"{count:,} tokens, coloured by {by}{' in nats' * (by != 'rank')}."
            labels = [f"< {_EDGES[by][0]}", *(f"≥ {edge:,}" for edge in _EDGES[by])]
            self._legend = [(label, shade) for shade, label in enumerate(labels)]

    def page(self) -> Page:
        values = {"caption": self._caption, "legend": self._legend, "pieces": self._pieces}
        return render_page("viewer.html", title=self._title, colours=_COLOURS, **values)

    def show(self, path: Path | None, top: int | None) -> None:
        """`top` lists so many alternatives for every token, in place of the text."""
        if path:
            self.page().save(path)
        elif top:
            print(_listing(self._tokens, top))
        else:
            _print(self._caption, self._legend, self._pieces)
            surprises = sorted(self._tokens, key=lambda token: token["gold_prob"])[:_SURPRISES]
            if surprises:
                notice(f"\nThe least expected:\n{_listing(surprises, _THEIR_ALTERNATIVES)}")
