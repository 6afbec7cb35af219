"""What the header of a plain query declares: its parameters, their checks and its output."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.quoting import identifier, literal

_NUMBER = r"(-?[\d.]+(?:e-?\d+)?)"
# A check is written as the end of its own message, "NAME must be …".
_CHECKS = {
    rf"a whole number from {_NUMBER} to {_NUMBER}": "{0} BETWEEN {1} AND {2} AND {0} = floor({0})",
    rf"a whole number from {_NUMBER} up": "{0} >= {1} AND {0} = floor({0})",
    rf"a power of ten from {_NUMBER} to {_NUMBER}": (
        "{0} BETWEEN {1} AND {2} AND abs(log10({0}) - round(log10({0}))) < 1e-9"
    ),
    rf"from {_NUMBER} to {_NUMBER}": "{0} BETWEEN {1} AND {2}",
    rf"above {_NUMBER} and under {_NUMBER}": "{0} > {1} AND {0} < {2}",
    rf"above {_NUMBER} and at most {_NUMBER}": "{0} > {1} AND {0} <= {2}",
}
_COLUMN = re.compile(r"(\w+)\s*(?:(±|\+-)\s*(se)?)?")


class Column(NamedTuple):
    """One output column. An estimate's interval takes three more, whose names have a prefix."""

    name: str
    prefix: str | None = None

    @property
    def names(self) -> list[str]:
        parts = () if self.prefix is None else ("se", "ci_low", "ci_high")
        return [self.name, *(f"{self.prefix}{part}" for part in parts)]


def listed(header: Mapping[str, str], field: str) -> list[str]:
    return [item.strip() for item in header.get(field, "").split(",") if item.strip()]


def output_columns(header: Mapping[str, str]) -> Iterator[Column]:
    for item in listed(header, "Output columns"):
        if not (match := _COLUMN.fullmatch(item)):
            raise TailwhError(f"an output column is NAME, NAME ± or NAME ± se, and not {item!r}")
        name, is_estimate, is_main = match.groups()
        yield Column(name, None if not is_estimate else "" if is_main else f"{name}_")


def subtracted(header: Mapping[str, str]) -> list[str]:
    """Gives the columns from which a baseline's values are taken away."""
    estimates = [column.name for column in output_columns(header) if column.prefix is not None]
    paired = [name for name in estimates if name not in listed(header, "Not subtracted")]
    return [*paired, *listed(header, "Subtracted too")]


def _condition(name: str, text: str) -> str:
    value = identifier(name)
    for pattern, condition in _CHECKS.items():
        if match := re.fullmatch(pattern, text):
            return condition.format(f"{value}::DOUBLE", *match.groups())
    if match := re.fullmatch(rf"numbers from {_NUMBER} up", text):
        return f"list_min({value}::DOUBLE[]) >= {match[1]}"
    if match := re.fullmatch(r"(one|some) of (.+)", text):
        choices = re.split(r",\s*|\s+or\s+", match[2])
        if match[1] == "some":
            return f"list_has_all({literal(choices)}, _listed({value}, true))"
        if all(re.fullmatch(_NUMBER, choice) for choice in choices):
            return f"TRY_CAST({value} AS DOUBLE) IN ({', '.join(choices)}) OR {value} IS NULL"
        return f"list_contains({literal(choices)}, {value}::VARCHAR)"
    raise TailwhError(f"the check of {name} has no form that tailwh knows: {text}")


def checks(header: Mapping[str, str], defaults: Mapping[str, str | None]) -> Iterator[str]:
    """Gives WHEN clauses that raise an error. NULL passes only where it is the default."""
    for name, default in defaults.items():
        if text := header.get(f"Check {name}", "").rstrip("."):
            fails = "IS FALSE" if default == "NULL" else "IS NOT TRUE"
            message = literal(f"{name} must be {text}.")
            yield f"WHEN ({_condition(name, text)}) {fails} THEN error({message})"
