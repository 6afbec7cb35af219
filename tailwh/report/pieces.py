"""A passage as pieces of text, for the terminal, and packed for the page's script."""

import base64
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tailwh.output.tables import cell_text
from tailwh.output.terminal import inert
from tailwh.report.passage import Passage, Side

_FIGURES = ("pos", "turn", "byte_start", "surprisal", "rank", "entropy", "kl", "difference")
_FOR_RULES = ("gold_mass_above", "gold_typical_mass", "top1_mass", "logprob_sd", "simpson")


class Piece(NamedTuple):
    """Some text, and which of a side's tokens it shows. Text without rows shows none."""

    text: str
    first: int = 0
    end: int = 0


def _display(text: str) -> str:
    shown = text.replace(" ", "·") if text.isspace() else text
    return "↵\n".join(map(inert, shown.replace("\t", "⇥").split("\n")))


def pieces(side: Side, context: int | None = None) -> Iterator[Piece]:
    """Tokens that split a character make one piece. `context` limits the text before and after."""
    data, tokens = side.document["text"].encode(), side.tokens
    done = tokens[0]["byte_start"] if tokens else 0
    before = (side.document["prompt"] or "") + data[:done].decode(errors="ignore")
    if context and len(before) > context:
        before = "…" + before[-context:]
    if before:
        yield Piece(_display(before))
    first = 0
    for end, token in enumerate(tokens, 1):
        low, high = tokens[first]["byte_start"], token["byte_end"]
        splits = high < len(data) and data[high] & 0xC0 == 0x80
        if (low == high or splits) and end < len(tokens):
            continue
        if low > done:
            yield Piece(_display(data[done:low].decode(errors="replace")))
        yield Piece(_display(data[low:high].decode(errors="replace")), first, end)
        done, first = high, end
    after = data[done:].decode(errors="ignore")
    if context and len(after) > context // 4:
        after = after[: context // 4] + "…"
    if after:
        yield Piece(_display(after))


def _number(value: Any) -> Any:
    """JSON has no infinity."""
    return value if value is None or math.isfinite(value) else str(value)


def _packed(lists: list[Any], kind: str) -> str:
    flat = np.concatenate([np.empty(0, kind), *(np.array(items or (), kind) for items in lists)])
    return base64.b64encode(flat.tobytes()).decode()


def _side(side: Side, context: int) -> dict[str, Any]:
    tokens = side.tokens
    return {
        "run": inert(side.run),
        "pieces": list(pieces(side, context)),
        "token": [cell_text(token["token"]) for token in tokens],
        **{name: [_number(t.get(name)) for t in tokens] for name in (*_FIGURES, *_FOR_RULES)},
        "guesses": [
            [(cell_text(one["token"]), float(f"{one['prob']:.4g}")) for one in token["guesses"]]
            for token in tokens
        ],
        "levels": [len(token["counts"] or ()) for token in tokens],
        "logprobs": _packed([token["logprobs"] for token in tokens], "<f4"),
        "counts": _packed([token["counts"] for token in tokens], "<u4"),
    }


def for_page(passage: Passage, context: int, **opening: Any) -> dict[str, Any]:
    """`opening` is the state that the viewer starts in: at, by and cut."""
    sides = [_side(side, context) for side in passage.sides]
    doc = passage.sides[0].document["doc"]
    return {"doc": doc, "sides": sides, "aligned": passage.is_aligned, **opening}
