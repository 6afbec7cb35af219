"""Says what a report's runs measured: the models, the texts, and the part that each run plays."""

from collections.abc import Callable, Hashable, Iterator

from tailwh.report.wording import counted, listed
from tailwh.warehouse.relations import has_choices, made_from, role
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage.outputs import Output

_MOST_GROUPS = 3


def _groups(runs: list[Output], key: Callable[[Output], Hashable]) -> list[list[Output]]:
    groups: dict[Hashable, list[Output]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values()) if len(groups) <= _MOST_GROUPS else [runs]


def _models(runs: list[Output]) -> str:
    """Names the runs too, unless their names begin with their models', as they do by default."""
    pairs = ((run.run, str(run.manifest["model"])) for run in runs)
    names = (model if run.startswith(model) else f"{model} (run {run})" for run, model in pairs)
    return listed(names, "models")


def _corpora(runs: list[Output]) -> str:
    names = (run.manifest["corpus"] for run in runs)
    return listed(("a list in Python" if n == "memory" else f"“{n}”" for n in names), "corpora")


def _tokens(runs: list[Output]) -> str:
    return counted((run.ledger.rows for run in runs), "token")


def _documents(runs: list[Output], noun: str) -> str:
    return counted((run.ledger.total("documents") for run in runs), noun)


def _is_bad_side(run: Output) -> bool:
    notes = run.ledger.notes
    return bool(notes.get("good_runs") or "good_run" in notes.get("labels", {}))


def _of_text(runs: list[Output]) -> Iterator[str]:
    for own in _groups([r for r in runs if not _is_bad_side(r)], lambda r: r.manifest["corpus_id"]):
        unit = "possible answer" if has_choices(own[0].manifest) else "document"
        size = f"{_documents(own, unit)} from {_corpora(own)}, with {_tokens(own)}"
        yield f"{_models(own)} read {size}, and gave each token a probability."
    if bad := [run.run for run in runs if _is_bad_side(run)]:
        yield f"Each good text has a bad one to compare it with. Those are in {listed(bad)}."


def _of_oracles(session: Session) -> Iterator[str]:
    runs = session.inventory.runs
    pairs = [o for o in session.outputs if o.oracle_run and role(runs[o.run].manifest) == "scored"]
    said = []
    for own in _groups(pairs, lambda pair: pair.oracle_run):
        oracles, models = listed(str(p.oracle_run) for p in own), listed(p.run for p in own)
        said.append(f"{oracles} is the oracle of {models}")
    if said:
        yield (
            f"{'; '.join(said)}. An oracle is a second model, whose predictions are compared with "
            "the first one's at every token."
        )


def _of_samples(samples: list[Output], judges: list[Output], real: list[Output]) -> Iterator[str]:
    for own in _groups(samples, lambda run: (run.manifest["model"], run.manifest["prompts_id"])):
        models = listed((str(run.manifest["model"]) for run in own), "models")
        counts = (r.ledger.total("documents") // (r.manifest.get("samples") or 1) for r in own)
        samplers = list(dict.fromkeys(str(run.manifest["sampler"]) for run in own))
        drawn = counted([sum(run.ledger.rows for run in own)], "token")
        yield (
            f"{models} continued {counted(counts, 'prompt')} from {_corpora(own)}, and wrote "
            f"{drawn} in all. A sampler is a way to draw each next token, and it used "
            f"{listed(samplers, 'samplers')}."
        )
    if judges:
        models = listed((str(run.manifest["model"]) for run in judges), "models")
        yield f"Those samples were scored by {models} as the judge: a model that rates their text."
    if real:
        names = listed(run.run for run in real)
        yield f"For comparison, {names} holds the text that really followed the prompts."


def _of_imports(imported: list[Output], others: list[Output]) -> Iterator[str]:
    if not imported:
        return
    yield (
        f"Another engine's log-probabilities were imported as {listed(r.run for r in imported)} "
        f"for {_documents(imported, 'document')}, with {_tokens(imported)}."
    )
    if again := [r for r in others if made_from(r.manifest) in {one.run for one in imported}]:
        yield f"{_models(again)} scored the same tokens here."


def what_was_measured(session: Session) -> list[str]:
    by_age = sorted(session.runs, key=lambda run: (run.manifest.get("created", ""), run.run))
    scored, samples, judges, real, imported = (
        [run for run in by_age if role(run.manifest) == kind]
        for kind in ("scored", "generated", "judge", "real", "imported")
    )
    of_imports = {run.run for run in imported}
    of_samples = [run for run in judges if made_from(run.manifest) not in of_imports]
    return [
        *_of_text(scored),
        *_of_oracles(session),
        *_of_samples(samples, of_samples, real),
        *_of_imports(imported, judges),
    ]
