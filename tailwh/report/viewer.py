"""One document, token by token, in the terminal or as a page."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tailwh.output.tables import Table, cell_text
from tailwh.output.terminal import inert, notice
from tailwh.report.charts import Row
from tailwh.report.pages import write_page
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.sql.views import literal

# Lightness alone carries the order, so it survives any kind of colour blindness.
_COLOURS = ["#ffffff", "#fff1d6", "#ffdca3", "#fdbd6e", "#f7964a", "#e96a3a"]
_EDGES = {"surprisal": [1, 2, 4, 7, 10], "rank": [2, 6, 51, 501, 5001], "entropy": [1, 2, 3, 4, 6]}
USUAL_THRESHOLDS = {
    "top_k": 50,
    "top_p": 0.9,
    "epsilon": 0.0006,
    "eta": 0.002,
    "typical": 0.9,
    "min_p": 0.05,
    "top_n_sigma": 1,
}


@dataclass
class Piece:
    text: str
    shade: int | None = None  # None for text without rows
    cut: bool = False
    tip: str = ""


def _parse_rule(cut: str) -> tuple[str, float]:
    rule, _, given = cut.partition("=")
    if rule not in USUAL_THRESHOLDS:
        raise unknown("truncation rule", rule, USUAL_THRESHOLDS)
    try:
        threshold = float(given or USUAL_THRESHOLDS[rule])
    except ValueError:
        threshold = math.nan
    if not 0 < threshold <= (math.inf if rule in ("top_k", "top_n_sigma") else 1):
        raise TailwhError(
            f"{given!r} is no threshold for {rule}. Try {rule}={USUAL_THRESHOLDS[rule]}."
        )
    return rule, threshold


def _display(text: str) -> str:
    shown = text.replace(" ", "·") if text.isspace() else text
    return "↵\n".join(map(inert, shown.replace("\t", "⇥").split("\n")))


def _tip(token: Row) -> str:
    figures = ("gold_prob", "surprisal", "rank", "entropy")
    return (
        f"“{cell_text(token['token'])}” at {token['pos']}: "
        + ", ".join(f"{name.removeprefix('gold_')} {cell_text(token[name])}" for name in figures)
        + f"\ntop guess “{cell_text(token['top1_token'])}”: prob {cell_text(token['top1_mass'])}"
    )


def _pieces(text: str, tokens: list[Row], by: str, *, cutting: bool) -> Iterator[Piece]:
    """Tokens that split a character make one piece, in the strongest of their shades."""
    data, done, group = text.encode(), 0, list[Row]()
    for token in tokens:
        group.append(token)
        start, end = group[0]["byte_start"], token["byte_end"]
        if (start == end or (end < len(data) and data[end] & 0xC0 == 0x80)) and token is not tokens[
            -1
        ]:
            continue
        if start > done:
            yield Piece(_display(data[done:start].decode(errors="replace")))
        cut = any(member["cut"] for member in group)
        shade = bisect_right(_EDGES[by], max(member[by] for member in group))
        yield Piece(
            _display(data[start:end].decode(errors="replace")),
            (len(_COLOURS) - 2) * cut if cutting else shade,
            cut,
            "\n".join(map(_tip, group)),
        )
        done, group = end, []
    if done < len(data):
        yield Piece(_display(data[done:].decode(errors="replace")))


def _print(caption: str, legend: list[tuple[str, int]], pieces: list[Piece]) -> None:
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


def show(service: Service, run: str, doc: int, by: str, cut: str | None, path: Path | None) -> None:
    if by not in _EDGES:
        raise unknown("colouring", by, _EDGES)
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise TailwhError(f"The viewer writes HTML: end {path} in .html.")
    rule, threshold = _parse_rule(cut) if cut else ("top_k", math.inf)
    session = service.session([run])
    found = service.execute(
        session, f"SELECT text, prompt FROM documents WHERE doc = {doc}", Table.fetch
    )
    if not found.rows:
        count = session.runs[0].ledger.total("documents")
        raise TailwhError(f"{run} has no document {doc}. It has {count:,}, numbered from 0.")
    sql = f"""
        SELECT pos, token, byte_start, byte_end, gold_prob, -gold_logprob AS surprisal,
            gold_rank AS rank, entropy, top1_token, top1_mass,
            NOT _survives({literal(rule)}, {literal(threshold)}, _candidate(gold_logprob, gold_rank,
                gold_mass_above, gold_typical_mass, entropy, top1_mass, logprob_sd)) AS cut
        FROM tokens WHERE doc = {doc} ORDER BY pos"""
    tokens = service.execute(session, sql, Table.fetch).records()
    text, prompt = found.rows[0]
    pieces = [Piece(_display(prompt))] if prompt else []
    pieces += _pieces(text, tokens, by, cutting=bool(cut))
    if cut:
        removed = sum(token["cut"] for token in tokens)
        caption = f"{rule} at {threshold:g} would have cut {removed:,} of {len(tokens):,} tokens."
        legend = [("kept", 0), ("cut", len(_COLOURS) - 2)]
    else:
        caption = f"{len(tokens):,} tokens, coloured by {by}{'' if by == 'rank' else ' in nats'}."
        labels = [f"< {_EDGES[by][0]}", *(f"≥ {edge:,}" for edge in _EDGES[by])]
        legend = [(label, shade) for shade, label in enumerate(labels)]
    if path:
        values = {"caption": caption, "legend": legend, "pieces": pieces, "colours": _COLOURS}
        write_page("viewer.html", path, title=f"{run}, document {doc}", **values)
    else:
        _print(caption, legend, pieces)
