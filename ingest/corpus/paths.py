"""Dotted paths into a record, such as choices.0.message or tokens.*.form."""

from collections.abc import Mapping
from typing import Any


def _as_list(value: Any) -> list[Any] | None:
    """pandas holds a list as an array."""
    if isinstance(value, list | tuple):
        return list(value)
    return list(value) if getattr(value, "ndim", 0) else None


def follow(value: Any, steps: list[str]) -> Any:
    """Gives what lies at these steps, or a list of such for a *.

    Raises LookupError if nothing does.
    """
    if not steps or value is None:
        return value
    (step, *rest), items = steps, _as_list(value)
    if isinstance(value, Mapping):
        return follow(value[step], rest)
    if items is not None and step == "*":
        return [follow(item, rest) for item in items]
    if items is not None and step.removeprefix("-").isdecimal():
        return follow(items[int(step)], rest)
    raise LookupError(step)


def without(value: Any, steps: list[str]) -> Any:
    """Gives a copy that lacks what `follow` gives. An item of a list leaves a null in its place."""
    if not steps or value is None:
        return None
    step, *rest = steps
    if isinstance(value, Mapping):
        kept = {key: item for key, item in value.items() if rest or key != step}
        return kept | {step: without(value[step], rest)} if rest else kept
    items = _as_list(value) or []
    chosen = range(len(items)) if step == "*" else [int(step) % len(items)]
    return [without(item, rest) if n in chosen else item for n, item in enumerate(items)]
