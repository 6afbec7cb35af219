"""Cuts a passage into pieces of text, and packs it for the page's script."""

import base64
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tailwh.output.tables import cell_text
from tailwh.output.terminal import inert
from tailwh.report.charts import Row
from tailwh.report.passage import Passage, Side
from tailwh.report.shades import fitted
from tailwh.warehouse.relations import role

_FIGURES = ("pos", "turn", "token_id", "surprisal", "rank", "entropy", "kl", "difference")
_FOR_RULES = ("gold_mass_above", "gold_typical_mass", "top1_mass", "logprob_sd", "simpson")
_AFTER_A_PROMPT = {"generated": "sample", "real": "real continuation", "imported": "sample"}


class Piece(NamedTuple):
    """Holds some text, and the range of tokens that it shows. Text that was not scored has none."""

    text: str
    first: int = 0
    end: int = 0
    is_prompt: bool = False


def _display(text: str) -> str:
    shown = text.replace(" ", "·") if text.isspace() else text
    return "↵\n".join(map(inert, shown.replace("\t", "⇥").split("\n")))


def _continues(data: bytes, place: int) -> bool:
    """Tells whether this byte continues a character that began earlier."""
    return place < len(data) and data[place] & 0xC0 == 0x80


def split_characters(data: bytes, token: Row) -> str:
    """Says which bytes of which characters a token holds, if it holds only a part of any."""
    low, high, parts = token["byte_start"], token["byte_end"], {}
    for start in (edge for edge in (low, high) if low < high and _continues(data, edge)):
        end = start
        while _continues(data, start):
            start -= 1
        while _continues(data, end):
            end += 1
        first, last = max(low, start) - start + 1, min(high, end) - start
        held = f"byte {first}" if first == last else f"bytes {first} to {last}"
        parts[start] = f"{held} of the {end - start} in “{inert(data[start:end].decode())}”"
    return f"This token holds {' and '.join(parts.values())}." if parts else ""


def pieces(side: Side, context: int | None = None) -> Iterator[Piece]:
    """Tokens that split a character make one piece. `context` limits the text before and after."""
    data, tokens = side.document["text"].encode(), side.tokens
    done = tokens[0]["byte_start"] if tokens else 0
    prompt, before = side.document["prompt"] or "", data[:done].decode(errors="ignore")
    if context and len(before) > context:
        prompt, before = "", "…" + before[-context:]
    elif context and len(prompt) > context:
        prompt = "…" + prompt[-context:]
    if prompt:
        yield Piece(_display(prompt), is_prompt=True)
    if before:
        yield Piece(_display(before))
    first = 0
    for end, token in enumerate(tokens, 1):
        low, high = tokens[first]["byte_start"], token["byte_end"]
        if (low == high or _continues(data, high)) and end < len(tokens):
            continue
        if low > done:
            yield Piece(_display(data[done:low].decode(errors="replace")))
        while low > 0 and _continues(data, low):  # the passage begins inside a character
            low -= 1
        while _continues(data, high):
            high += 1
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


def note(side: Side) -> str:
    """Says what a reader must know to read this run's probabilities rightly."""
    if role(side.manifest) == "imported":
        return f"{side.run} was imported, so only the probabilities of its own tokens are known."
    if (sampler := side.manifest.get("sampler")) and role(side.manifest) == "generated":
        before = "" if sampler == "pure" else " The probabilities are the model's, before that."
        return f"{side.run} drew this text with the sampler {sampler}.{before}"
    return ""


def _figures(side: Side) -> dict[str, Any]:
    tokens, data, lead = side.tokens, side.document["text"].encode(), side.document["lead_bytes"]
    return {
        "text": [cell_text(token["token"]) for token in tokens],
        "part": [split_characters(data, token) for token in tokens],
        "byte": [token["byte_start"] - lead for token in tokens],
        "marked": [int(token.get("marked", False)) for token in tokens],
        **{name: [_number(t.get(name)) for t in tokens] for name in (*_FIGURES, *_FOR_RULES)},
        "guesses": [
            [(g["id"], cell_text(g["token"]), float(f"{g['prob']:.4g}")) for g in token["guesses"]]
            for token in tokens
        ],
    }


def _side(side: Side, context: int) -> dict[str, Any]:
    return {
        "run": inert(side.run),
        "note": inert(note(side)),
        "afterPrompt": _AFTER_A_PROMPT.get(role(side.manifest), "scored text"),
        "temperature": (side.manifest.get("variations") or {}).get("temperature", 1),
        "pieces": list(pieces(side, context)),
        "figures": _figures(side),
        "levels": [len(token["counts"] or ()) for token in side.tokens],
        "logprobs": _packed([token["logprobs"] for token in side.tokens], "<f4"),
        "counts": _packed([token["counts"] for token in side.tokens], "<u4"),
    }


def for_page(passage: Passage, context: int, **opening: Any) -> dict[str, Any]:
    """`opening` is the state that the viewer starts in: `at`, `by`, `cut` and a `remark`."""
    shadings = fitted(passage.sides[0].tokens)
    return {
        "sides": [_side(side, context) for side in passage.sides],
        "aligned": passage.is_aligned,
        "shadings": {by: s._asdict() | {"labels": s.labels()} for by, s in shadings.items()},
        **opening,
    }
