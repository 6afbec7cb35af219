"""The macros in queries/macros, which every analysis may call."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tailwh import queries
from tailwh.warehouse import spectra
from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.sql import clusters, parsing
from tailwh.warehouse.sql.parameters import SHARED
from tailwh.warehouse.sql.quoting import identifier, literal

# Their callers give every argument themselves, as the manual has always shown.
_FOR_THE_SHELL = ("records", "spectra_at", "spectrum_levels")
_OF_A_DOCUMENT = ("run", "model", "corpus", "doc")
_OF_THE_OUTCOME = ("token_id", "token", "byte_end", "word_pos")
_TOKENS = [column.name for column in VIEWS["tokens"]]
_CONSTANTS = {
    "TOKEN_COLUMNS": [name for name in _TOKENS if name not in _OF_A_DOCUMENT],
    # The control is compared with the gold token, so picking by it biases a test just as much.
    "OUTCOME_COLUMNS": [
        name for name in _TOKENS if name in _OF_THE_OUTCOME or name.startswith(("gold_", "sample_"))
    ],
    "SLICED_COLUMNS": [
        "stratum",
        "subset",
        "cluster_id",
        "prompt_id",
        "counterpart",
        "in_blocks",
        "warning",
    ],
    "FEWEST_PROMPTS": clusters.FEWEST_PROMPTS,
    "MOST_CLUSTERS": clusters.MOST_CLUSTERS,
    "HEAD_TOKENS": spectra.HEAD_TOKENS,
    "BIN_WIDTH": 1 / spectra.BINS_PER_NAT,
    "DOC_STEP": spectra.DOC_STEP,
    "POS_STEP": spectra.POS_STEP,
}


class Entry(NamedTuple):
    """One macro, with the title of its file and the comment above it."""

    macro: parsing.Macro
    topic: str
    meaning: str


@cache
def entries() -> dict[str, Entry]:
    found = {}
    for path in sorted((Path(queries.__file__).parent / "macros").glob("*.sql")):
        source = path.read_text("utf-8")
        topic = source.partition("\n")[0].removeprefix("-- Title: ")
        above = {
            n: text for text, n in re.findall(r"((?:^--.*\n)*)CREATE MACRO (\w+)", source, re.M)
        }
        for macro in parsing.macros(source):
            meaning = re.sub(r"^-- ?", "", above[macro.name], flags=re.M).strip()
            found[macro.name] = Entry(macro, topic, meaning)
    return found


@cache
def signatures() -> dict[str, list[str]]:
    """Gives the parameters of each macro that a call may leave to the loader."""
    takers = (entry.macro for name, entry in entries().items() if name not in _FOR_THE_SHELL)
    return {macro.name: list(macro.parameters) for macro in takers}


@cache
def definitions() -> dict[str, list[str]]:
    """Gives what follows CREATE.

    A macro hands the shared parameters that it has on to its callees.
    """
    found = {}
    for name, (macro, _, _) in entries().items():
        own = {p: identifier(p) for p in macro.parameters if p in SHARED}
        sql = parsing.handed_on(macro.rest, signatures(), own | {"cluster_id": "cluster_id"})[0]
        sql = parsing.with_parameters(sql, lambda constant: literal(_CONSTANTS[constant]))[0]
        found[name] = [f"MACRO {name}{sql}"]
    return found
