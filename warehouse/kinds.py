"""The kinds of output. Each output has a ledger of its own, so any can be filled in later."""

from tailwh.warehouse import columns

# The tables in a part of each kind. The first has one row per run, document and position.
KINDS = {
    "tokens": {"tokens": columns.TOKENS, "documents": columns.DOCUMENTS},
    "pairs": {"pairs": columns.PAIRS},
}

STORED = {
    table: [column for column in schema if column.derived is None]
    for tables in KINDS.values()
    for table, schema in tables.items()
}
