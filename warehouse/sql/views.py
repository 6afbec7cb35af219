"""The SQL of the views. They list committed files, so a reader never sees half a part."""

import glob
import json
from collections.abc import Iterable
from typing import Any

from tailwh.warehouse import columns
from tailwh.warehouse.columns import Column
from tailwh.warehouse.kinds import KINDS, STORED
from tailwh.warehouse.storage.outputs import Output

FEWEST_DOCUMENTS = 20

# docs/theory.md gives the reasons for these numbers.
_MACROS = {
    "_document_cluster(doc)": "doc & 16383",
    "_block_cluster(doc, pos)": "(doc << 24) + (pos >> 9)",
    "_few_documents(documents)": f"documents < {FEWEST_DOCUMENTS}",
    "_stored_rows(first_row, all_rows, ranges)": """list_sum(list_transform(ranges,
        lambda r: greatest(0, least(r[2], first_row + all_rows) - greatest(r[1], first_row))
    ))::BIGINT""",
}
_CLUSTER = [Column("cluster", "BIGINT", ""), Column("in_blocks", "BOOLEAN", "")]


def literal(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool | int):
        return str(value)
    if isinstance(value, float):
        return f"'{value!r}'::DOUBLE"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    text = json.dumps(value) if isinstance(value, dict) else str(value)
    text = text.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _view_type(column: Column) -> str:
    # Widened, so that users' arithmetic adds no float32 rounding of its own.
    return column.type.replace("FLOAT", "DOUBLE")


def _union(name: str, schema: list[Column], branches: Iterable[str | None]) -> str:
    empty = ", ".join(f"NULL::{_view_type(c)} AS {identifier(c.name)}" for c in schema)
    selects = [f"SELECT {empty} WHERE false", *filter(None, branches)]
    return f"VIEW {name} AS " + "\nUNION ALL ".join(selects)


def _scan(output: Output, table: str, schema: list[Column], given: dict[str, str]) -> str | None:
    files = [
        glob.escape(output.store.url(commit.key(table)))
        for commit in output.ledger.live
        if table in commit.summary["files"]
    ]
    if not files:
        return None
    # A declared schema spares reading every footer, and shows NULL for a column that a part lacks.
    declared = ", ".join(
        f"'{c.name}': {{name: '{c.name}', type: '{_view_type(c)}', default_value: NULL}}"
        for c in STORED[table]
    )
    selected = ", ".join(given.get(c.name) or c.derived or identifier(c.name) for c in schema)
    source = f"read_parquet({literal(files)}, schema = MAP {{{declared}}})"
    extra = f", (SELECT {given['ranges']} AS ranges)" if table == "documents" else ""
    return f"SELECT {selected} FROM {source}{extra}"


def _constants(output: Output) -> dict[str, str]:
    in_blocks = output.ledger.total("scored_documents") < FEWEST_DOCUMENTS
    named = ("run", "oracle_run", "model", "corpus", "support_floor")
    return {
        **{name: literal(output.manifest.get(name)) for name in named},
        "cluster": "_block_cluster(doc, pos)" if in_blocks else "_document_cluster(doc)",
        "in_blocks": literal(in_blocks),
        "ranges": literal(output.ledger.covered),
    }


def _run_row(run: Output) -> str:
    ledger = run.ledger
    summaries = [commit.summary for commit in ledger.live]
    values = {
        **run.manifest,
        "labels": {},
        **ledger.notes,
        "status": "complete" if ledger.complete else "partial",
        "tokens": ledger.rows,
        "documents": ledger.total("documents"),
        "max_tokens": ledger.limit,
        "device": ", ".join(sorted({device for r in summaries for device in r["devices"]})) or None,
        "batch_tokens": max((summary["batch_tokens"] for summary in summaries), default=None),
    }
    return "SELECT " + ", ".join(f"{literal(values.get(c.name))}::{c.type}" for c in columns.RUNS)


def definitions(outputs: list[Output]) -> list[str]:
    """What follows CREATE for each view and the macros that it needs, in order."""
    made = [f"MACRO {signature} AS {body}" for signature, body in _MACROS.items()]
    made.append(_union("runs", columns.RUNS, (_run_row(o) for o in outputs if o.kind == "tokens")))
    for kind, tables in KINDS.items():
        for table, stored in tables.items():
            if kind == "states":
                continue
            public = columns.VIEWS.get(table) or [columns.RUN, *stored]
            schema = [*public, *(c for c in stored if c.hidden), *_CLUSTER * (table == kind)]
            scans = (_scan(o, table, schema, _constants(o)) for o in outputs if o.kind == kind)
            names = ", ".join(identifier(column.name) for column in public)
            made.append(_union(f"_{table}", schema, scans))
            if table in columns.VIEWS:
                made.append(f"VIEW {table} AS SELECT {names} FROM _{table}")
    made.append(
        """VIEW words AS
        SELECT run, doc, word_pos,
            any_value(word) AS word, min(byte_start) AS byte_start, max(byte_end) AS byte_end,
            count(*) AS tokens, -sum(gold_logprob) AS surprisal
        FROM _tokens GROUP BY run, doc, word_pos"""
    )
    return made


def comments() -> list[str]:
    return [
        f"COMMENT ON COLUMN {view}.{identifier(column.name)} IS {literal(column.meaning)}"
        for view, schema in columns.VIEWS.items()
        for column in schema
    ]
