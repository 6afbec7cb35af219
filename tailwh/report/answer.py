"""Tells the rows of `hypotheses` in plain words, and as a table of verdicts."""

import math
from collections.abc import Mapping
from typing import Any

from tailwh.report.charts import Row
from tailwh.report.wording import listed, more_data, times_needed

_HEAVY = "The tail has too much mass"
_MIXING = "The smoothing is uniform mixing"
_MISTAKES = "Mistakes gather outside the head"
_GAIN = "Truncation helps beyond lowering entropy"
_AS_QUESTIONS = {
    "The model is a smoothed truth": "Is the model less sure than it could be?",
    _HEAVY: "Do unlikely tokens get too much probability?",
    _MIXING: "Is the model right, but for evenly spread noise?",
    "The better model is less diverse": "Is the better of two models the surer one?",
    _MISTAKES: "Are mistakes commoner among unlikely tokens?",
    "The safe zone grows": "Do its mistakes rank lower than a worse model's?",
    _GAIN: "Does cutting unlikely tokens beat a lower temperature?",
    "Correcting the tail's mass improves samples": (
        "Does it help to give unlikely tokens the oracle's total?"
    ),
    "Correcting the tail's tokens improves samples": (
        "Does it help to let the oracle choose among unlikely tokens?"
    ),
    "Correcting the head improves samples": (
        "Does it help to let the oracle choose among likely tokens?"
    ),
    "The tail's tokens matter more than its mass": (
        "Does the choice among unlikely tokens matter more than their total?"
    ),
    "A tail token leads to further errors": "Does an unlikely token spoil the text after it?",
}
_FOR_AN_INTERVAL = "To tell, you need at least 20 documents or prompts, or about 1,500 tokens."
_TEMPERATURE = "a lower temperature that makes the text as predictable"


def _verdicts(hypotheses: list[Row], claim: str) -> list[list[Row]]:
    """A verdict that rests on a worse oracle, or on unequal windows, is left to the table."""
    sound = [
        row
        for row in hypotheses
        if row["hypothesis"] == claim and row["estimate"] is not None and not row["warning"]
    ]
    return [[r for r in sound if r["verdict"] == v] for v in ("supported", "refuted", "undecided")]


def _runs(rows: list[Row]) -> str:
    return listed(row["run"] for row in rows)


def _nulls(row: Row) -> list[float]:
    return [0, row["null_estimate"] or 0]


def _what_would_tell(unclear: list[Row]) -> str:
    """Speaks of the open question that the least further data would decide."""
    row = min(unclear, key=lambda row: times_needed(row, "estimate", _nulls(row)) or math.inf)
    if row["ci_low"] is None:
        return _FOR_AN_INTERVAL
    said = more_data(row, "estimate", "tokens", row["tokens"], _nulls(row))
    return said if len(unclear) == 1 else f"The nearest to an answer is {row['run']}. {said}"


def _of_the_tail(hypotheses: list[Row]) -> list[str]:
    heavy, light, unclear = _verdicts(hypotheses, _HEAVY)
    if heavy and light:
        headline = (
            "It depends on the model: some give unlikely tokens too much, and some too little."
        )
    elif heavy or light:
        word, amount = ("Yes", "more") if heavy else ("No", "less")
        scope = " wherever the data can tell" if unclear else ""
        headline = (
            f"{word}{scope}: unlikely tokens get {amount} probability than this text gives them."
        )
    else:
        headline = "This much text cannot tell." if unclear else "These runs cannot tell."
    said = ["A token counts as unlikely if the model gives it less than 1 in 10,000."]
    if heavy:
        said.append(f"Such tokens come less often than predicted for {_runs(heavy)}.")
    if light:
        said.append(f"They come more often than predicted for {_runs(light)}.")
    if unclear:
        said.append(f"For {_runs(unclear)}, the difference could be chance.")
        said.append(_what_would_tell(unclear))
    elif not (heavy or light):
        said.append("The table below shows what these runs allow, with any cautions.")
    return [headline, " ".join(said)]


def _of_mistakes(hypotheses: list[Row]) -> str:
    if mixed := _verdicts(hypotheses, _MIXING)[0]:
        return (
            f"The predictions of {_runs(mixed)} look like the right ones plus noise that is spread "
            "evenly over all tokens. So cutting unlikely tokens may work by removing that noise."
        )
    gather, spread, unclear = _verdicts(hypotheses, _MISTAKES)
    mistake = "Call a token a mistake if the model gives it over ten times what its oracle does."
    if gather and not spread:
        return (
            f"{mistake} For {_runs(gather)}, mistakes are commoner among unlikely tokens than "
            "among likely ones. So cutting unlikely tokens can help, even if their total is right."
        )
    if spread:
        return f"{mistake} For {_runs(spread)}, mistakes are commoner among likely tokens."
    if unclear:
        unknown = "The data cannot tell whether mistakes are commoner among unlikely tokens."
        return f"{mistake} {unknown} {_what_would_tell(unclear)}"
    return (
        "To find where a model's mistakes are, compare it with a better one: ingest with --oracle."
    )


def from_samples(hypotheses: list[Row]) -> list[str]:
    """Returns a short answer to whether truncation beats temperature, and then the details."""
    better, worse, unclear = _verdicts(hypotheses, _GAIN)
    if not (better or worse or unclear):
        return [
            "These runs do not test whether cutting unlikely tokens improves samples.",
            "For that, use tailwh generate with a judge, a rule such as top_p=0.9, and plain "
            "temperatures on both sides of it.",
        ]
    said = []
    if better:
        said.append(f"The judge prefers the text of {_runs(better)} to that of {_TEMPERATURE}.")
    if worse:
        said.append(f"To the text of {_runs(worse)}, the judge prefers that of {_TEMPERATURE}.")
    if unclear:
        said.append(f"The judge cannot yet tell {_runs(unclear)} from {_TEMPERATURE}.")
        said.append(_what_would_tell(unclear))
    headline = {
        (
            True,
            True,
        ): "Some ways of cutting unlikely tokens beat a lower temperature, and some lose.",
        (True, False): "Cutting unlikely tokens can beat a lower temperature.",
        (False, True): "A lower temperature can beat cutting unlikely tokens.",
        (False, False): "These samples do not show whether cutting unlikely tokens improves them.",
    }
    return [headline[bool(better), bool(worse)], " ".join(said)]


def plain_answer(hypotheses: list[Row]) -> list[str]:
    of_samples = " ".join(from_samples(hypotheses))
    return [*_of_the_tail(hypotheses), _of_mistakes(hypotheses), of_samples]


def _needs(row: Row) -> str:
    """Uniform mixing must also stay under a ceiling, so more data need not decide it."""
    if row["verdict"] != "undecided" or row["hypothesis"] == _MIXING:
        return ""
    times = times_needed(row, "estimate", _nulls(row))
    if times is None:
        return "too little data"
    return "no sign either way" if math.isinf(times) else f"needs about {times:.0f}× the data"


def verdict_table(hypotheses: list[Row], manifests: Mapping[str, Row]) -> dict[str, Any]:
    """Sets runs against questions. The samples of one model on one set of prompts share a line."""
    lines: dict[str, dict[str, list[Row]]] = {}
    answered = [row for row in hypotheses if row["estimate"] is not None]
    for row in answered:
        manifest, name, sampler = manifests[row["run"]], row["run"], None
        if row["about"] == "samples":
            name, sampler = f"{manifest['model']} on {manifest['corpus']}", manifest["sampler"]
        shown = row | {"sampler": sampler, "needs": _needs(row)}
        question = _AS_QUESTIONS.get(row["hypothesis"]) or str(row["hypothesis"])
        lines.setdefault(name, {}).setdefault(question, []).append(shown)
    asked = dict.fromkeys(question for line in lines.values() for question in line)
    known = [question for question in _AS_QUESTIONS.values() if question in asked]
    return {"questions": list(dict.fromkeys([*known, *asked])), "lines": lines}
