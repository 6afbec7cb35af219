"""MAUVE (Pillutla and others, 2021), computed by its authors' package."""

from importlib.util import find_spec
from typing import Any

from tailwh.output.tables import Table
from tailwh.service import Fetch, Result, Service
from tailwh.warehouse.errors import TailwhError, first_line, missing_extra
from tailwh.warehouse.sql.quoting import literal

_ADVISED_TEXTS = 1000
_PAIRS = """
    SELECT s.run, r.run FROM runs s JOIN runs r ON r.corpus_id = s.real_id
    WHERE r.judged_run IS NULL AND r.model_id = s.model_id AND r.prompts_id = s.prompts_id
    ORDER BY s.run"""


def _score(real: list[str], samples: list[str], featurizer: str) -> Any:
    import torch
    from mauve import compute_mauve

    from tailwh.ingest.model.hf.checkpoint import quiet_libraries

    device = 0 if torch.cuda.is_available() else -1
    try:
        with quiet_libraries():
            return compute_mauve(
                p_text=real, q_text=samples, featurize_model_name=featurizer, device_id=device
            )
    except (ValueError, OSError, RuntimeError) as error:
        raise TailwhError(f"MAUVE failed with {featurizer}: {first_line(error)}") from None


def mauve(
    service: Service, runs: list[str] | None, featurizer: str, fetch: Fetch[Result]
) -> Result:
    if not find_spec("mauve"):
        raise missing_extra("MAUVE", "mauve")
    session = service.session(runs)
    pairs = service.execute(session, _PAIRS, Table.fetch).rows
    if not pairs:
        raise TailwhError("MAUVE needs samples whose prompts have real continuations.")

    def texts(run: str) -> list[str]:
        sql = f"""
            SELECT concat(prompt, text) FROM documents
            WHERE run = {literal(run)} AND tokens > 0 ORDER BY doc"""
        return service.execute(session, sql, Table.fetch).values(0)

    rows = []
    for run, real_run in pairs:
        samples, real = texts(run), texts(real_run)
        if min(len(samples), len(real)) < _ADVISED_TEXTS:
            few = f"With under {_ADVISED_TEXTS:,} texts MAUVE is noisy and too high."
            service.say(session, [f"{few} Compare only runs of equal size."])
        score = float(_score(real, samples, featurizer).mauve)
        rows.append(", ".join(map(literal, [run, featurizer, len(samples), len(real), score])))
    values = ", ".join(f"({row})" for row in rows)
    sql = f"FROM (VALUES {values}) t(run, featurizer, samples, real_texts, mauve)"
    return service.execute(session, sql, fetch)
