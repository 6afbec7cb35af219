"""Reads the rule of `tailwh show --cut`, and finds the real tokens that it would cut."""

from dataclasses import dataclass

from tailwh.ingest.sampling.sampler import STEPS, parse_sampler
from tailwh.output.tables import Table
from tailwh.service import Service
from tailwh.warehouse.commands import refill_command
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.relations import role
from tailwh.warehouse.sql.quoting import literal
from tailwh.warehouse.sql.session import Session

RULES = (
    *("top_k", "top_p", "epsilon", "eta", "typical"),
    *("min_p", "top_n_sigma", "top_a", "p_less", "top_h"),
)


@dataclass(frozen=True)
class Cut:
    """Holds a truncation rule, with its threshold and temperature."""

    rule: str
    threshold: float | None
    temperature: float

    @property
    def needs_spectra(self) -> bool:
        return self.temperature != 1 or self.rule == "top_h"

    def __str__(self) -> str:
        threshold = "" if self.threshold is None else f" at {self.threshold:g}"
        heated = "" if self.temperature == 1 else f", after temperature {self.temperature:g},"
        return self.rule + threshold + heated


def parse_cut(text: str, temperature: float | None) -> Cut:
    """Reads a rule that is spelt as a sampler is. Without a threshold it gets its usual one."""
    *first, last = text.split(",")
    rule, _, given = (part.strip() for part in last.partition("="))
    heated = [step.strip().startswith("temperature") for step in first]
    if heated not in ([], [True]) or rule == "temperature" or (first and temperature is not None):
        raise TailwhError("--cut takes one rule, after any temperature: temperature=0.7,top_p=0.9.")
    if rule not in RULES:
        raise unknown("truncation rule", rule, RULES)
    if not given and (usual := STEPS[rule]):
        last = f"{rule}={usual.usual}"
    heat = first[0] if first else f"temperature={1 if temperature is None else temperature}"
    heating, cutting = parse_sampler(f"{heat},{last}").steps
    return Cut(rule, cutting.value, heating.value or 1)


def _cut_rows(run: str, picked: str, cut: Cut) -> str:
    """Returns SQL that gives each position, and whether the rule would cut its gold token."""
    rule, threshold = map(literal, (cut.rule, cut.threshold))
    if cut.needs_spectra:
        return f"""
            WITH here AS (
                SELECT *, [{{rule: {rule}, threshold: {threshold}::DOUBLE}}] AS settings
                FROM spectral([{literal(run)}], exact := true, positions := NULL) WHERE {picked}
            )
            SELECT pos, gold_cut FROM truncated('here', {literal(cut.temperature)})"""
    return f"""
        SELECT pos, NOT survives({rule}, {threshold}, rule_scores(
            gold_logprob, gold_rank, gold_mass_above, gold_typical_mass, entropy, top1_mass,
            logprob_sd, simpson
        ))
        FROM tokens WHERE run = {literal(run)} AND {picked}"""


def cut_positions(
    service: Service, session: Session, run: str, doc: int, first: int, last: int, cut: Cut
) -> set[int]:
    stored = session.inventory.runs[run]
    if role(stored.manifest) == "imported":
        raise TailwhError(f"{run} was imported, so it has no distributions to cut.")
    sql = _cut_rows(run, f"doc = {int(doc)} AND pos BETWEEN {first} AND {last}", cut)
    found = service.execute(session, sql, Table.fetch, uses_spectra=False).rows
    if len(found) <= last - first or any(is_cut is None for _, is_cut in found):
        command = refill_command(stored, "spectrum")
        raise TailwhError(f"That cut needs spectra, which {run} lacks. To fill them in:\n{command}")
    return {pos for pos, is_cut in found if is_cut}
