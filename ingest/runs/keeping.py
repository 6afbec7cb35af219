"""What a run keeps beside its tokens. None of it is part of the run's identity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from tailwh.ingest.options import Option, Options, key_values
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.kinds import KEPT
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.removal import discard

_KEEP = (
    "What to keep of each distribution: spectrum (its sorted probabilities, the default), states "
    "(enough to rebuild all of it) or none. Repeatable. You can add one to an existing run."
)
_LABEL = "Attach a label such as step=1000, by which scaling can order runs. Repeatable."


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) else list(value or ())


def _check_keep(_: str, keep: Any) -> None:
    words = _listed(keep)
    for word in words:
        if word not in (*KEPT, "none"):
            raise unknown("--keep", str(word), [*KEPT, "none"])
    if "none" in words and len(set(words)) > 1:
        raise TailwhError("--keep none contradicts the other --keep. Give one or the other.")


def _pairs(label: Any) -> Iterator[tuple[str, Any]]:
    given = label if isinstance(label, Mapping) else key_values(_listed(label), "--label")
    for key, value in given.items():
        if not str(key).strip():
            raise TailwhError("A label needs a name, such as step.")
        value = value.item() if hasattr(value, "item") else value
        yield str(key), value if isinstance(value, int) else str(value)


def _check_label(_: str, label: Any) -> None:
    list(_pairs(label))


@dataclass(frozen=True, kw_only=True)
class KeepOptions(Options):
    """The options --keep and --label."""

    keep: Annotated[
        str | Sequence[str] | None, Option("What is kept", "WHAT", _KEEP, _check_keep, list[str])
    ] = None
    label: Annotated[
        Mapping[str, Any] | str | Sequence[str] | None,
        Option("What is kept", "KEY=VALUE", _LABEL, _check_label, list[str]),
    ] = None

    @property
    def labels(self) -> dict[str, Any]:
        return dict(_pairs(self.label))

    def kinds(self, has: set[str], *, new: bool) -> list[str]:
        """Gives the kinds to fill beside tokens. A run that exists gains none unasked."""
        asked = _listed(self.keep) or ["spectrum"] * new
        kinds = {KEPT[word] for word in asked if word != "none"}
        if "none" not in asked:
            kinds |= has & {*KEPT.values()}
        return [*sorted(kinds), "boundaries"]  # a few bytes, and words need them


def add_labels(run: Output, labels: dict[str, Any], *, replacing: bool = True) -> None:
    if labels:
        ledger = run.reloaded().ledger
        known = ledger.notes.get("labels", {})
        ledger.add_notes(labels=known | labels if replacing else labels | known)


def claim_kept(run: Output, options: KeepOptions, eos_id: int | None) -> list[Output]:
    ledger = run.reloaded().ledger
    has = Inventory(run.store).companions(run.run)
    # Boundaries are claimed last, so a run without them was interrupted before it had chosen.
    new = "boundaries" not in has and not ledger.commits
    *kept, boundaries = map(run.companion, options.kinds(set(has), new=new))
    # Only they depend on which token ends a text, so another one renews them and not the run.
    boundaries.manifest["eos_id"] = eos_id
    if "boundaries" in has and has["boundaries"].manifest.get("eos_id", eos_id) != eos_id:
        discard(has["boundaries"])
    return [output.claim() for output in (*kept, boundaries)]


def _readable(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def state_size(run: Output, hidden_size: int, rows: int | None) -> str:
    per_token, dtype = 2 * hidden_size, run.manifest["dtype"]
    head = run.manifest["vocab_size"] * hidden_size * (4 if dtype == "float32" else 2)
    parts = f"{per_token:,} bytes per token, and {_readable(head)} for the head"
    if rows is None:
        return f"The states of {run.run} will take {parts}."
    total = _readable(rows * per_token + head)
    return f"The states of {run.run} will take about {total} of disk: {parts}."
