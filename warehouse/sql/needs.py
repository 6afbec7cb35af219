"""Whether a warehouse has what an analysis needs, as far as its runs' manifests tell."""

from collections import Counter
from collections.abc import Iterable

from tailwh.warehouse import relations
from tailwh.warehouse.sql.analyses import Analysis
from tailwh.warehouse.storage.outputs import Inventory, Output


def _marks(run: Output) -> Iterable[str]:
    """Gives what this run offers by itself, in the words of the header field Needs."""
    labels = (run.manifest | run.ledger.notes).get("labels") or {}
    offers = {
        "choices": relations.has_choices(run.manifest),
        "answers": relations.has_answers(run.manifest),
        "minimal_pairs": "good_run" in labels,
        "fields": len(run.manifest.get("corpus_fields") or ()) > 1,
    }
    return (mark for mark, is_there in offers.items() if is_there)


def _offered(outputs: list[Output]) -> set[str]:
    runs = [output for output in outputs if output.kind == "tokens"]
    # One file under two prompts is two corpora, whose runs can be compared too.
    texts = Counter(run.manifest[key] for run in runs for key in ("corpus_id", "corpus"))
    found = {output.view or output.kind for output in outputs}
    found |= {mark for run in runs for mark in _marks(run)}
    found |= {"documents", "words", "runs"} if runs else set()
    found |= {"others"} if len(runs) > 1 else set()
    return found | ({"twins"} if max(texts.values(), default=0) > 1 else set())


def answerable(analyses: Iterable[Analysis], inventory: Inventory) -> set[str]:
    """Gives the names of the analyses whose needs the warehouse meets."""
    imported = {n for n, r in inventory.runs.items() if relations.role(r.manifest) == "imported"}
    with_imports = _offered(inventory.outputs)
    without = _offered([output for output in inventory.outputs if output.run not in imported])
    return {
        analysis.name
        for analysis in analyses
        if {"tokens", *analysis.required_views}
        <= (with_imports if analysis.takes_imported else without)
    }
