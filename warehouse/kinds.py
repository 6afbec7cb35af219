"""The kinds of output. Each output has a ledger of its own, so any can be filled in later."""

from tailwh.warehouse import columns
from tailwh.warehouse.spectra import SPECTRA
from tailwh.warehouse.steps import STEPS

# The tables in a part of each kind. The first has one row per run, document and position.
KINDS = {
    "tokens": {"tokens": columns.TOKENS, "documents": columns.DOCUMENTS},
    "pairs": {"pairs": columns.PAIRS},
    "spectra": {"spectra": SPECTRA, "vocabulary": columns.VOCABULARY},
    "steps": {"steps": STEPS},
    "boundaries": {"boundaries": columns.BOUNDARIES},
    "states": {
        "states": columns.STATES,
        "state_ranges": columns.STATE_RANGES,
        "head": columns.HEAD,
    },
}
# A further kind, "derived", has a user's own columns, which its manifest lists.

KEPT = {"spectrum": "spectra", "states": "states"}  # by the word that follows --keep

STORED = {
    table: [column for column in schema if column.derived is None]
    for tables in KINDS.values()
    for table, schema in tables.items()
}
