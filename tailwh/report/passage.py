"""One document's tokens, as the viewer needs them."""

from dataclasses import dataclass

from tailwh.ingest.sampling.sampler import STEPS, parse_sampler
from tailwh.output.tables import Table
from tailwh.report.charts import Row
from tailwh.service import Service
from tailwh.warehouse.commands import refill_command
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.sql.quoting import literal

RULES = (
    *("top_k", "top_p", "epsilon", "eta", "typical"),
    *("min_p", "top_n_sigma", "top_a", "p_less", "top_h"),
)


@dataclass(frozen=True)
class Cut:
    """A truncation rule, with its threshold and temperature."""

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
    """A rule, spelt as a sampler is. Without a threshold it gets its usual one."""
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


def _cut_rows(run: str, doc: int, cut: Cut | None) -> str:
    """SQL for each position, and whether the rule would cut its gold token."""
    rule, threshold = map(literal, (cut.rule, cut.threshold) if cut else ("top_k", 2**31))
    select = f"SELECT pos, NOT _survives({rule}, {threshold}, gold) AS cut"
    if cut and cut.needs_spectra:
        return f"""
            WITH here AS (
                FROM _spectral([{literal(run)}], true, NULL, 0, NULL, NULL, NULL, false)
                WHERE doc = {doc}
            )
            {select} FROM _for_rules('here', {literal(cut.temperature)})"""
    return f"""{select} FROM (
        SELECT pos, _candidate(gold_logprob, gold_rank, gold_mass_above, gold_typical_mass, entropy,
            top1_mass, logprob_sd, simpson, NULL) AS gold
        FROM tokens WHERE run = {literal(run)} AND doc = {doc})"""


def read(service: Service, run: str, doc: int, cut: Cut | None) -> tuple[Row, list[Row]]:
    """The document and its tokens. Without spectra, a token's only alternative is the top one."""
    session, here = service.session([run]), f"run = {literal(run)} AND doc = {int(doc)}"
    found = service.execute(
        session, f"SELECT text, prompt FROM documents WHERE {here}", Table.fetch
    )
    if not found.rows:
        count = session.runs[0].ledger.total("documents")
        raise TailwhError(f"{run} has no document {doc}. It has {count:,}, numbered from 0.")
    alternatives = "SELECT 0 AS pos, NULL AS alternatives WHERE false"
    if "spectra" in session.inventory.companions(run):
        alternatives = f"""
            SELECT pos, list({{token: token, prob: exp(logprob)}} ORDER BY place) AS alternatives
            FROM (
                SELECT pos, unnest(top_ids) AS token_id, generate_subscripts(top_ids, 1) AS place,
                    unnest(logprobs[:len(top_ids)]) AS logprob
                FROM spectra WHERE {here}
            ) LEFT JOIN (FROM vocabulary WHERE run = {literal(run)}) USING (token_id)
            GROUP BY pos"""
    sql = f"""
        SELECT pos, token, byte_start, byte_end, gold_prob, -gold_logprob AS surprisal,
            gold_rank AS rank, entropy, cut,
            coalesce(alternatives, [{{token: top1_token, prob: top1_mass}}]) AS alternatives
        FROM (FROM tokens WHERE {here}) LEFT JOIN ({_cut_rows(run, doc, cut)}) USING (pos)
        LEFT JOIN ({alternatives}) USING (pos) ORDER BY pos"""
    tokens = service.execute(session, sql, Table.fetch).records()
    if cut and any(token["cut"] is None for token in tokens):
        command = refill_command(session.runs[0], "spectrum")
        raise TailwhError(f"That cut needs spectra, which {run} lacks. To fill them in:\n{command}")
    return found.records()[0], tokens
