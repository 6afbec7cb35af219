"""Chooses the runs and the parameters with which a report asks each analysis."""

from typing import Any

from tailwh.ingest.model.sweeps import SWEPT
from tailwh.output.tables import Table
from tailwh.report import cases
from tailwh.service import Service
from tailwh.warehouse.relations import has_answers, has_choices, made_from, role
from tailwh.warehouse.sql.analyses import OWN_GROUP, Analysis
from tailwh.warehouse.sql.session import Session

MOST_RUNS, _FEW_RUNS = 12, 6  # beyond the first, a section shows only the second
_WITH_TWO_CLASSES = """
    SELECT run FROM (SELECT run, lower(trim(field(meta, 'label'))) AS label FROM documents)
    WHERE label <> '' GROUP BY run
    HAVING bool_and(label IN ('true', '1', '1.0', 'false', '0', '0.0'))
        AND count(DISTINCT label IN ('true', '1', '1.0')) = 2"""


def _spread(runs: list[str]) -> list[str]:
    if len(runs) <= MOST_RUNS:
        return runs
    return [runs[(len(runs) - 1) * n // (_FEW_RUNS - 1)] for n in range(_FEW_RUNS)]


class Selection:
    """Sorts a session's runs by what they can answer. Each list has the oldest run first."""

    def __init__(self, service: Service, session: Session) -> None:
        self._service, self._session = service, session
        by_age = sorted(session.runs, key=lambda run: (run.manifest.get("created", ""), run.run))
        self._manifests = {run.run: run.manifest for run in by_age}
        self._samples, scored, imported = (
            [run.run for run in by_age if role(run.manifest) == kind]
            for kind in ("generated", "scored", "imported")
        )
        again = [run.run for run in by_age if made_from(run.manifest) in imported]
        scored = session.selected or [*scored, *again] or self._samples or list(self._manifests)
        self._scored = [run for run in scored if run not in imported]
        self._imported = [*imported, *again]
        self.oracles = {o.run: str(o.oracle_run) for o in session.outputs if o.oracle_run}
        self._choices = [run for run in self._scored if has_choices(self._manifests[run])]
        self._graded = [run for run in self._choices if has_answers(self._manifests[run])]
        texts = (run for run in self._scored if run not in [*self._choices, *self._samples])
        labelled = [run for run in texts if self._has_field(run, "label")]
        self._classed = self._with_two_classes(labelled)

    def _has_field(self, run: str, name: str) -> bool:
        return name in (self._manifests[run].get("corpus_fields") or ())

    def _with_two_classes(self, runs: list[str]) -> list[str]:
        """Returns the runs whose field `label` is true for some documents, and else false."""
        if not runs:
            return []
        session = Session(self._session.inventory, runs, self._session.notify)
        found = self._service.execute(session, _WITH_TWO_CLASSES, Table.fetch).values(0)
        return [run for run in runs if run in found]

    def warnings(self) -> list[str]:
        if len(self._scored) <= MOST_RUNS:
            return []
        shown = f"Most sections show {_FEW_RUNS} of the {len(self._scored)} runs, spread by age."
        return [f"{shown} Choose others with --run."]

    def _of_samples(self, name: str) -> list[str]:
        """Returns the sets of samples about which this analysis has something to say."""
        samples, manifests = self._samples, self._manifests
        if name == "answers":
            return [run for run in samples if self._has_field(run, "answer")]
        if name == "sample_diversity":
            return [run for run in samples if (manifests[run].get("samples") or 1) > 1]
        if name == "interventions":
            return samples if any(manifests[run].get("sampler_oracle") for run in samples) else []
        if name == "impossible_tokens":
            has_zeros = any(run.ledger.total("impossible") for run in self._session.runs)
            return samples if has_zeros else []
        return samples

    def _of_minimal_pairs(self) -> list[str]:
        notes = (run.ledger.notes for run in self._session.runs)
        has_pairs = any(n.get("good_runs") or "good_run" in n.get("labels", {}) for n in notes)
        return self._scored if has_pairs else []

    def runs(self, analysis: Analysis) -> list[str] | None:
        """None stands for all runs. An empty list leaves the analysis out."""
        name, needs, scored = analysis.name, analysis.required_views, self._scored
        if analysis.group == OWN_GROUP:
            return self._session.selected
        if name == "hypotheses":
            left_out = [*self._imported, *self._choices]
            kept = [run for run in self._manifests if run not in left_out]
            return kept if left_out else self._session.selected
        if "answers" in needs:
            return self._graded
        if "choices" in needs:
            return _spread([run for run in self._choices if run not in self._graded])
        if analysis.group == "detection":
            return _spread(self._classed)
        if "steps" in needs:
            return self._of_samples(name)
        if name == "repetition":
            return _spread(self._samples)
        if name == "mismatch":
            return self._imported
        if name == "minimal_pairs":
            return self._of_minimal_pairs()
        paired = [run for run in scored if run in self.oracles]
        if "pairs" in needs:
            return paired if name == "divergence" else _spread(paired)
        if name == "worst_positions":
            oracles = [self.oracles[run] for run in _spread(paired)]
            return list(dict.fromkeys([*_spread(paired or scored), *oracles, *self._imported]))
        texts = [run for run in scored if run not in self._choices]  # most choices are wrong
        if name == "summary":
            return list(dict.fromkeys([*texts, *self._imported]))
        if name == "scaling":
            return texts if len(texts) > 1 else []
        return _spread(texts)

    def parameters(self, analysis: Analysis) -> dict[str, Any]:
        if analysis.group == OWN_GROUP:
            return {}
        if analysis.name == "scaling":
            runs = (self._session.inventory.runs[run] for run in self._scored)
            keys = [key for run in runs for key in run.ledger.notes.get("labels", {})]
            if swept := next((key for key in SWEPT if keys.count(key) > 1), None):
                is_of_files = swept == "size_mb" and self.oracles
                return {"against": swept} | ({"metric": "kl"} if is_of_files else {})
        return cases.LISTS[analysis.name][0] if analysis.name in cases.LISTS else {}
