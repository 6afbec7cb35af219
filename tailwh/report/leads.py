"""Finds the question that a report's runs were made to answer, and answers it in plain words."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tailwh.output.tables import Table, cell_text
from tailwh.report.answer import from_samples, plain_answer
from tailwh.report.charts import Row
from tailwh.report.wording import listed, more_data, percent, side, with_interval
from tailwh.warehouse.relations import is_version_of, role
from tailwh.warehouse.sql.session import Session

Results = Mapping[str, Table]
_NATS = "A difference of 0.01 nats changes a probability by about 1%."


class Lead(NamedTuple):
    """Holds a question, its answer in words and in a table, and the analyses to show first."""

    title: str
    answer: list[str]
    table: Table | None
    analyses: tuple[str, ...]


def _rows(results: Results, name: str, by: str) -> list[Row]:
    """Returns the rows that have a value in the column `by`, in its rising order."""
    rows = results[name].records() if name in results else []
    return sorted((row for row in rows if row[by] is not None), key=lambda row: row[by])


def _table(lines: list[Row]) -> Table:
    table = Table(list(lines[0]), [tuple(line.values()) for line in lines])
    return table.for_reading(",".join(table.columns))


def _range(
    rows: list[Row], column: str, what: str, written: Callable[[float], str] = cell_text
) -> str:
    """`rows` are in rising order."""
    runs = [row.get("run") or row["run_b"] for row in rows]
    low, high = written(rows[0][column]), written(rows[-1][column])
    if low == high:
        return f"{what} {low} for {listed(runs)}."
    return f"{what} from {low} for {runs[0]} to {high} for {runs[-1]}."


def _against_chance(rows: list[Row], unit: str, chances: list[float]) -> str:
    """Says whose accuracy beats guessing. `unit` is the column that counts what was asked."""
    groups: dict[int | None, list[tuple[Row, float]]] = {}
    for row, chance in zip(rows, chances, strict=True):
        own = None if row["ci_low"] is None else side(row, "accuracy", chance)
        groups.setdefault(own, []).append((row, chance))
    said = []
    for own, members in groups.items():
        runs, (best, chance) = listed(row["run"] for row, _ in members), members[-1]
        if own:
            said.append(
                f"The share is clearly {'better' if own > 0 else 'worse'} than guessing for {runs}."
            )
            continue
        if own == 0:
            said.append(f"The data cannot tell {runs} from guessing.")
        if len(rows) > 1:
            said.append(f"Take {best['run']}.")
        said.append(more_data(best, "accuracy", unit, best[unit], [chance]))
    return " ".join(said)


def _of_versions(session: Session, results: Results) -> Lead | None:
    runs, rows = session.inventory.runs, _rows(results, "divergence", "mean")
    rows = [r for r in rows if is_version_of(*(runs[r[n]].manifest for n in ("run", "oracle_run")))]
    means = {(row["run"], row["oracle_run"], row["metric"]): row["mean"] for row in rows}
    if not (kls := [row for row in rows if row["metric"] == "kl"]):
        return None
    lines = [
        {
            "run": row["run"],
            "reference": row["oracle_run"],
            "KL [95% CI]": with_interval(row, "mean"),
            "same top token": means.get((row["run"], row["oracle_run"], "top1_agreement")),
            "perplexity ratio": means.get((row["run"], row["oracle_run"], "perplexity_ratio")),
            "size in MB": runs[row["run"]].ledger.notes.get("labels", {}).get("size_mb"),
        }
        for row in kls
    ]
    versions = [row for row in kls if row["run"] != row["floor_run"]] or kls
    said = [
        "The KL divergence measures how far two models' predictions are apart, in nats per token. "
        "It is 0 if they are the same."
    ]
    if len(references := {line["reference"] for line in lines}) == 1:  # so that the table fits
        said.append(f"The reference is the oracle, {references.pop()}.")
        for line in lines:
            del line["reference"]
    floors = (row["noise_floor"] for row in versions if row["floor_run"] not in (None, row["run"]))
    for floor in dict.fromkeys(floors):
        said.append(f"Half precision alone costs the reference {cell_text(floor)}.")
    answer = [_range(versions, "mean", "The KL divergence is"), " ".join(said)]
    first = "scaling", "divergence", "worst_positions"
    return Lead("How far is each model from its reference?", answer, _table(lines), first)


def _of_imports(session: Session, results: Results) -> Lead | None:
    imported = {run.run for run in session.runs if role(run.manifest) == "imported"}
    if not (rows := [r for r in _rows(results, "mismatch", "mean_abs") if r["run_a"] in imported]):
        return None
    lines = [
        {
            "imported": row["run_a"],
            "scored here": row["run_b"],
            "mean size of the difference [95% CI]": with_interval(row, "mean_abs"),
            "largest": row["max_abs"],
            "KL by k3 [95% CI]": with_interval(row, "k3"),
        }
        for row in rows
    ]
    answer = [
        _range(rows, "mean_abs", "A token's two log-probabilities differ, in nats, by a mean of"),
        f"{_NATS} k3 estimates the KL divergence, which is how far the two engines' predictions "
        "are apart. It is 0 if they are the same.",
    ]
    title = "Do the two engines give the same log-probabilities?"
    return Lead(title, answer, _table(lines), ("mismatch", "worst_positions"))


def _of_minimal_pairs(session: Session, results: Results) -> Lead | None:
    if not (rows := _rows(results, "minimal_pairs", "accuracy")):
        return None
    lines = [
        {"run": r["run"], "pairs": r["pairs"], "accuracy [95% CI]": with_interval(r, "accuracy")}
        for r in rows
    ]
    answer = [
        _range(rows, "accuracy", "The share of pairs with the good sentence ahead is", percent),
        f"Guessing gives 50%. {_against_chance(rows, 'pairs', [0.5] * len(rows))}",
    ]
    return Lead("Is the good sentence the likelier?", answer, _table(lines), ("minimal_pairs",))


def _of_multiple_choice(session: Session, results: Results) -> Lead | None:
    if not (rows := _rows(results, "multiple_choice", "accuracy")):
        return None
    lines = [
        {
            "run": row["run"],
            "questions": row["questions"],
            "accuracy [95% CI]": with_interval(row, "accuracy"),
            "the same, per character": row["accuracy_norm"],
            "guessing": row["chance"],
            "probability on the right choice": row["right_mass"],
        }
        for row in rows
    ]
    chances = [row["chance"] for row in rows]
    answer = [
        _range(rows, "accuracy", "The share of right answers is", percent),
        "A model's answer is the choice to which it gives the most probability. "
        + _against_chance(rows, "questions", chances),
    ]
    for sign, words in ((-1, "too sure of"), (1, "not sure enough of")):
        if runs := [row["run"] for row in rows if side(row, "gap") == sign]:
            answer.append(
                f"The probabilities of {listed(runs)} show that the model is {words} its answers."
            )
    first = "multiple_choice", "choice_calibration"
    return Lead("How often does each model choose rightly?", answer, _table(lines), first)


def _setting(row: Row) -> str:
    return str(row["rule"]) + ("" if row["threshold"] is None else f"={row['threshold']:g}")


def _of_valid_answers(session: Session, results: Results) -> Lead | None:
    rows = _rows(results, "valid_answers", "precision")
    if not (pure := [row for row in rows if (row["rule"], row["threshold"]) == ("temperature", 1)]):
        return None
    rules = [r for r in _rows(results, "valid_answers", "gain") if r["rule"] != "temperature"]
    best = {row["run"]: row for row in rules}
    lines = [
        {
            "run": row["run"],
            "sampler": "pure" if row in pure else _setting(row),
            "chance of a valid answer [95% CI]": with_interval(row, "precision"),
            "effective number of valid answers": row["valid_diversity"],
            "gain over temperature [95% CI]": None if row in pure else with_interval(row, "gain"),
        }
        for own in pure
        for row in filter(None, (own, best.get(own["run"])))
    ]
    answer = [
        _range(
            pure, "precision", "The chance that an answer drawn from the model is valid is", percent
        ),
        "Cutting unlikely tokens raises that chance, but leaves fewer different answers. So does a "
        "lower temperature. A rule's gain is its lead over the temperature that leaves as many.",
    ]
    if rules:
        top = rules[-1]
        said = (
            f"The largest gain is {100 * top['gain']:.2g} percentage points, from {_setting(top)} "
            f"in {top['run']}. It is the best of {len(rules)} settings, so some of it is luck."
        )
        if side(top, "gain") == 0:
            said += f" It could be 0. {more_data(top, 'gain', 'prompts', top['prompts'])}"
        answer.append(said)
    first = "valid_answers", "invalid_mass", "invalid_tokens"
    return Lead("How often is a sample a valid answer?", answer, _table(lines), first)


def _of_separation(session: Session, results: Results) -> Lead | None:
    rows = [
        r | {"documents": r["positives"] + r["negatives"]}
        for r in _rows(results, "separation", "auc")
    ]
    rows.sort(key=lambda row: abs(row["auc"] - 0.5))
    if not (scores := [row for row in rows if row["score"] != "length"]):
        return None
    best, top = {row["run"]: row for row in scores}, scores[-1]
    lines = [
        {
            "run": row["run"],
            "best score": row["score"],
            "labelled true": row["positives"],
            "labelled false": row["negatives"],
            "AUC [95% CI]": with_interval(row, "auc"),
            "found at 5% false alarms": row["tpr_at_5"],
        }
        for row in best.values()
    ]
    headline = f"The best score, {top['score']} in {top['run']}, has an AUC of {top['auc']:.2f}."
    answer = [
        headline,
        "Each document is labelled true or false in its field label, and a score says how familiar "
        "the model finds it. The AUC is the chance that a true document seems more familiar than a "
        "false one. So 0.5 is guessing, and 0 and 1 both separate the two kinds perfectly.",
        f"This is the best of {len(scores)} scores, so some of its lead is luck.",
    ]
    if side(top, "auc", 0.5) == 0:
        needed = more_data(top, "auc", "documents", top["documents"], [0.5])
        answer[-1] += f" The data cannot tell it from guessing. {needed}"
    lengths = [r for r in rows if r["score"] == "length" and side(r, "auc", 0.5)]
    if lengths:
        answer[-1] += (
            f" Length alone has an AUC of {lengths[-1]['auc']:.2f}, so the two kinds differ in "
            "more than what the model knows."
        )
    return Lead(
        "Can a score tell the two kinds of text apart?", answer, _table(lines), ("separation",)
    )


def _of_training(session: Session, results: Results) -> Lead | None:
    rows = results["scaling"].records() if "scaling" in results else []
    rows = [row for row in rows if (row["against"], row["metric"]) == ("step", "loss")]
    # Two curves, or a step that comes twice, are not one model's training.
    curves = {(row["corpus"], row["training"]) for row in rows}
    is_one = len(curves) == 1 and len({r["label"] for r in rows}) == len(rows)
    if len(rows) < 2 or not is_one:
        return None
    lines = [
        {"run": r["run"], "step": r["label"], "loss [95% CI]": with_interval(r, "estimate")}
        for r in rows
    ]
    first, last = (f"{cell_text(r['estimate'])} at step {r['label']}" for r in (rows[0], rows[-1]))
    answer = [
        f"The loss goes from {first} to {last}.",
        "The loss is how much the real tokens surprise the model on average, in nats, and less is "
        f"better. {_NATS}",
    ]
    return Lead("How does the model change in training?", answer, _table(lines), ("scaling",))


def _of_graded_samples(session: Session, results: Results) -> Lead | None:
    roles = {role(run.manifest) for run in session.runs}
    if "scored" in roles or not (rows := _rows(results, "answers", "pass_at_1")):
        return None
    lines = [
        {
            "run": row["run"],
            "right samples [95% CI]": with_interval(row, "pass_at_1"),
            "right by a vote of the samples": row["majority"],
        }
        for row in rows
    ]
    answer = [_range(rows, "pass_at_1", "The share of right samples is", percent)]
    compared = [
        r for r in rows if r["versus"] not in (None, r["run"]) and r["pass_at_1_diff"] is not None
    ]
    if compared:
        row, column = compared[-1], "pass_at_1_diff"
        verdict = ["cannot be told from", "is clearly better than", "is clearly worse than"]
        said = f"On the same prompts, {row['run']} {verdict[side(row, column)]} {row['versus']}."
        if side(row, column) == 0:
            said += f" {more_data(row, column, 'prompts', row['prompts'])}"
        answer.append(said)
    return Lead("Which sampler gives the right answer?", answer, _table(lines), ("answers",))


def _hypotheses(results: Results) -> list[Row]:
    return results["hypotheses"].records() if "hypotheses" in results else []


def _of_samples(session: Session, results: Results) -> Lead | None:
    roles = {role(run.manifest) for run in session.runs}
    if "scored" in roles or "generated" not in roles:
        return None
    title = "Does cutting unlikely tokens do more than a lower temperature?"
    first = "generation_quality", "gain_over_temperature"
    return Lead(title, from_samples(_hypotheses(results)), None, first)


_SPECIAL: list[Callable[[Session, Results], Lead | None]] = [
    _of_imports,
    _of_training,
    _of_multiple_choice,
    _of_valid_answers,
    _of_versions,
    _of_minimal_pairs,
    _of_separation,
    _of_graded_samples,
    _of_samples,
]


def choose_lead(session: Session, results: Results) -> Lead:
    if special := next(filter(None, (find(session, results) for find in _SPECIAL)), None):
        return special
    # A prompt's real continuation is a part of the same text, so it would count a model twice.
    real = {run.run for run in session.runs if role(run.manifest) == "real"}
    rows = [row for row in _hypotheses(results) if row["run"] not in real] or _hypotheses(results)
    title = "Do these models put too much probability on unlikely tokens?"
    return Lead(title, plain_answer(rows), None, ())
