"""The report's opening: the rows of `hypotheses`, in plain words."""

from tailwh.report.charts import Row

# The three that the opening sentences speak of. The others are listed as the rows name them.
_HEAVY = "The tail has too much mass"
_MIXING = "The smoothing is uniform mixing"
_MISTAKES = "Mistakes gather outside the head"
_VERDICTS = ("supported", "refuted", "undecided")


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _headline(tail: dict[str, list[str]]) -> str:
    decided = [verdict for verdict in _VERDICTS[:2] if tail[verdict]]
    if not decided:
        return "This data cannot tell whether unlikely tokens get too much probability."
    if len(decided) == 2:
        return "It depends on the model: some give unlikely tokens too much, and some too little."
    word, amount = ("Yes", "more") if decided == ["supported"] else ("No", "less")
    scope = " wherever the data can tell" if tail["undecided"] else ""
    return f"{word}{scope}: unlikely tokens get {amount} probability than this text gives them."


def _explanation(runs: dict[str, dict[str, list[str]]]) -> str:
    mistakes, mixed = runs[_MISTAKES], runs[_MIXING]["supported"]
    if mixed:
        return f"For {_listed(mixed)}, truncation may work by undoing uniform smoothing."
    if mistakes["supported"] and not mistakes["refuted"]:
        return (
            f"For {_listed(mistakes['supported'])}, the tail holds a larger share of tokens that "
            "the oracle rejects than the head does. So truncation can help by cutting mistakes, "
            "whether or not the tail is too heavy in total. No text was generated to test that."
        )
    if any(mistakes.values()):
        return "These runs do not settle why truncation works."
    return "To ask why truncation works, compare with a better model: ingest with --oracle."


def plain_answer(hypotheses: list[Row]) -> list[str]:
    claims = (_HEAVY, *(row["hypothesis"] for row in hypotheses), _MIXING, _MISTAKES)
    runs: dict[str, dict[str, list[str]]] = {c: {v: [] for v in _VERDICTS} for c in claims}
    for row in hypotheses:
        names = runs[row["hypothesis"]][row["verdict"]]
        # A verdict that rests on a worse oracle, or on unequal windows, is left to the table.
        if row["estimate"] is not None and not row["warning"] and row["run"] not in names:
            names.append(row["run"])
    paragraphs = [_headline(runs[_HEAVY]), _explanation(runs)]
    for claim, by_verdict in runs.items():
        parts = [
            f"{verdict} for {_listed(names)}" for verdict, names in by_verdict.items() if names
        ]
        if parts:
            detail = " (probabilities under 1 in 10,000)" if claim == _HEAVY else ""
            paragraphs.append(f"“{claim}”{detail} is {'; '.join(parts)}.")
    return paragraphs
