"""What a reader should know about the runs behind an answer."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tailwh.warehouse.commands import floor_command, refill_command, stale_warning
from tailwh.warehouse.relations import is_noise_floor, is_version_of, role
from tailwh.warehouse.sql.clusters import FEWEST_PROMPTS
from tailwh.warehouse.storage.coverage import lags_behind
from tailwh.warehouse.storage.outputs import Inventory, Output

_IN_FULL = 4
IN_BLOCKS = (
    f"Where there are under {FEWEST_PROMPTS} documents or prompts (column in_blocks), "
    "intervals rest on blocks of 512 tokens. They then describe those documents only, and not "
    "others like them. With under three blocks there is no interval."
)


def _briefly(found: Iterable[tuple[Output, str | None]], likewise: str) -> list[str]:
    """Reports a few in full, and the rest only by name."""
    notices = [(output.label, notice) for output, notice in found if notice]
    if len(notices) <= _IN_FULL + 1:
        return [notice for _, notice in notices]
    names = [label for label, _ in notices[_IN_FULL:]]
    rest = ", ".join(names) if len(names) <= _IN_FULL else f"{names[0]} and {len(names) - 1} more"
    return [*(notice for _, notice in notices[:_IN_FULL]), f"{likewise}: {rest}."]


def shortfall(output: Output, inventory: Inventory) -> str | None:
    ledger = output.ledger
    maker = {"derived": "wh.derive", "pairs": "ingest or pair command"}.get(output.kind, "ingest")
    if output.kind == "steps" or "prompts_id" in output.manifest:
        maker = "tailwh generate"
    if ledger.losses:
        return (
            f"{output.label} is partial: damaged parts are left out ({ledger.losses[0].damage}). "
            f"Run its {maker} again to repair it."
        )
    if ledger.complete and (source := lags_behind(output, inventory.runs)):
        return f"{output.label} is partial, since {source.run} has grown. Its {maker} extends it."
    if ledger.complete:
        return None
    return f"{output.label} is partial, with {ledger.rows:,} tokens so far. Its {maker} resumes it."


def _zeros(run: Output) -> str | None:
    if not (count := run.ledger.total("impossible")):
        return None
    return (
        f"{count:,} of the {run.ledger.rows:,} tokens of {run.run} are impossible under its model. "
        "Their surprisal is infinite, and so is any mean of it."
    )


def _tempered(run: Output) -> str | None:
    temperature = (run.manifest.get("variations") or {}).get("temperature")
    return temperature and (
        f"{run.run} has values from after temperature {temperature:g}. Only mismatch and "
        "worst_positions bring another run to that temperature."
    )


def about(inventory: Inventory, outputs: list[Output]) -> list[str]:
    unreadable = map(inventory.store.url, inventory.unreadable)
    # A pair or a spectrum is as wrong as the runs that it comes from.
    named = {name for output in outputs for name in (output.run, output.oracle_run)}
    runs = [run for name, run in inventory.runs.items() if name in named]
    return [
        *(f"{url} is unreadable, so its run is left out." for url in unreadable),
        *_briefly(((run, stale_warning(run)) for run in runs), "Also to be scored again"),
        *_briefly(((output, shortfall(output, inventory)) for output in outputs), "Also partial"),
        *_briefly(((run, _zeros(run)) for run in runs), "Also with impossible tokens"),
        *_briefly(((run, _tempered(run)) for run in runs), "Also after a temperature"),
    ]


def _lacking(inventory: Inventory, runs: list[Output], kind: str, effect: str) -> list[str]:
    def notice(run: Output) -> str | None:
        found = inventory.companions(run.run)
        if role(run.manifest) == "imported":
            return None
        if not run.ledger.rows or not inventory.lacks(run.run, kind):
            return None
        if kind in found and not (found[kind].ledger.complete or run.ledger.complete):
            return None  # both are being written, and are reported as partial
        amount = "some of its" if kind in found and found[kind].ledger.rows else "its"
        command = refill_command(run, "spectrum")
        aim = "make a new run with them" if run.is_old else "fill them in"
        return f"{run.run} lacks {amount} {kind}, so {effect}. To {aim}:\n  {command}"

    return _briefly(((run, notice(run)) for run in runs), f"Also without {kind}")


def about_gaps(inventory: Inventory, runs: list[Output], views: Collection[str]) -> list[str]:
    """Gives notices for the runs that lack what these views show."""
    found = []
    if {"spectra", "_spectra", "vocabulary"} & {*views}:
        effect = "results that need them are left out, NULL or estimated from sampled tokens"
        found += _lacking(inventory, runs, "spectra", effect)
    if "words" in views:
        found += _lacking(inventory, runs, "boundaries", "corrected_surprisal is NULL")
    return found


def about_floors(inventory: Inventory, outputs: list[Output]) -> list[str]:
    """Gives a notice for each oracle that has a version of itself here, but no noise floor."""
    runs, found = inventory.runs, {}
    for pair in (o for o in outputs if o.run in runs and o.oracle_run in runs):
        run, oracle = runs[pair.run], runs[str(pair.oracle_run)]
        paired = (o.run for o in inventory.outputs if o.oracle_run == oracle.run and o.run in runs)
        floors = [name for name in paired if is_noise_floor(runs[name].manifest, oracle.manifest)]
        if not is_version_of(run.manifest, oracle.manifest) or {*floors} & {
            output.run for output in outputs
        }:
            continue
        if floors:
            found[oracle.run] = f"For the noise floor of {oracle.run}, add --run {floors[0]}."
        elif oracle.manifest.get("model_source") and "prefix" in oracle.manifest:
            found[oracle.run] = (
                f"To see what half precision alone costs {oracle.run}, as a noise floor:\n"
                f"  {floor_command(oracle)}"
            )
    return list(found.values())


def remarks(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Gives what an analysis's result says about itself, to be said aloud."""
    said: dict[str, None] = {}
    in_blocks = False
    for row in rows if {"warning", "in_blocks"} & set(columns) else ():
        record = dict(zip(columns, row, strict=True))
        in_blocks |= record.get("in_blocks") is True
        if record.get("warning"):
            said[f"Warning: {record['warning']}"] = None
    if in_blocks:
        said[IN_BLOCKS] = None
    return list(said)
