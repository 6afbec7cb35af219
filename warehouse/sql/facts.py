"""The columns of `runs`. Whatever must be parsed or looked up for them is worked out here."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tailwh.warehouse import relations
from tailwh.warehouse.identity import model_of, weights_of
from tailwh.warehouse.kinds import KEPT
from tailwh.warehouse.storage.coverage import is_complete
from tailwh.warehouse.storage.outputs import Output

_SIZED = re.compile(r"[a-z_ -]*?(\d+(?:\.\d+)?)([kmbt]?)")


def _number(text: object) -> float | None:
    with suppress(ValueError):
        return float(str(text))
    return None


def number_in(label: object) -> float | None:
    """Gives the number in a label such as 1000, step1000, 70m or 1.4B."""
    if (number := _number(label)) is not None:
        return number
    if match := _SIZED.fullmatch(str(label).lower()):
        return float(float(match[1]) * 1000 ** " kmbt".index(match[2] or " "))
    return None


def _of_sampler(manifest: Mapping[str, Any]) -> dict[str, Any]:
    if not (sampler := manifest.get("sampler")):
        return {"rule": "real text"} if relations.role(manifest) == "real" else {}
    alone = re.fullmatch(r"temperature=([^,]*)", sampler)
    temperature = {"pure": 1.0, "greedy": 0.0}.get(sampler, _number(alone and alone[1]))
    if temperature is not None:
        return {"rule": "temperature", "setting": f"{temperature:g}", "temperature": temperature}
    if called := re.fullmatch(r"(.*)\(([^()]*)\)", sampler, re.DOTALL):
        rule, setting = f"{called[1]}()", called[2]
    elif valued := re.fullmatch(r"(.*?)=([^,]*)", sampler, re.DOTALL):
        rule, setting = valued.groups()
    else:
        rule, setting = sampler, ""
    return {"rule": rule, "setting": setting, "threshold": _number(setting)}


def _of_run(run: Output) -> dict[str, Any]:
    ledger, manifest = run.ledger, run.manifest
    summaries = [commit.summary for commit in ledger.live]
    # A commit that names none was computed in the run's own dtype.
    arithmetic = {k for s in summaries for k in s.get("arithmetic") or [manifest.get("dtype")]}
    variations, labels = (
        manifest.get("variations") or {},
        (manifest | ledger.notes).get("labels", {}),
    )
    partners = [*ledger.notes.get("good_runs", []), labels.get("good_run")]
    return {
        "labels": {},
        "engine": "transformers",
        **manifest,
        **ledger.notes,
        **dict.fromkeys(["rule", "setting", "threshold", "temperature"]),
        **_of_sampler(manifest),
        "model_id": model_of(manifest),
        "weights_id": weights_of(manifest),
        "role": relations.role(manifest),
        "made_from": relations.made_from(manifest),
        "experiment": relations.experiment(manifest),
        "sampler_oracle_id": relations.sampler_oracle_id(manifest),
        "stored_temperature": float(variations.get("temperature", 1)),
        "stops": variations.get("stop", []),
        "end_ids": variations.get("end_ids", []),
        "good_runs": sorted({str(partner) for partner in partners if partner is not None}),
        "label_numbers": {key: number_in(label) for key, label in labels.items()},
        "tokens": ledger.rows,
        "documents": ledger.total("documents"),
        "impossible_tokens": ledger.total("impossible"),
        "max_tokens": ledger.limit,
        "device": ", ".join(sorted({device for r in summaries for device in r["devices"]})) or None,
        "arithmetic": ", ".join(sorted(filter(None, arithmetic))) or None,
        "batch_tokens": max((summary["batch_tokens"] for summary in summaries), default=None),
    }


def of_runs(outputs: list[Output]) -> list[dict[str, Any]]:
    """Gives a row of `runs` for each run among these outputs."""
    runs = {output.run: output for output in outputs if output.kind == "tokens"}
    kinds = {(output.run, output.kind) for output in outputs}
    floors: dict[str, list[str]] = {name: [] for name in runs}
    for pair in (output for output in outputs if {output.run, output.oracle_run} <= runs.keys()):
        oracle = runs[str(pair.oracle_run)]
        if relations.is_noise_floor(runs[pair.run].manifest, oracle.manifest):
            floors[pair.run].append(oracle.run)
    return [
        _of_run(run)
        | {
            "status": "complete" if is_complete(run, runs) else "partial",
            "keeps": [word for word, kind in KEPT.items() if (name, kind) in kinds],
            "noise_floor_of": floors[name],
        }
        for name, run in runs.items()
    ]
