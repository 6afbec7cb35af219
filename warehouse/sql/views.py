"""The SQL of the views. Each is made only on demand, since it lists its outputs' ledgers."""

from collections.abc import Collection, Sequence

from tailwh.warehouse import columns
from tailwh.warehouse.declaring import DOC, POS, Column
from tailwh.warehouse.kinds import KINDS
from tailwh.warehouse.sql import clusters, facts, scans
from tailwh.warehouse.sql.quoting import identifier, literal, words
from tailwh.warehouse.sql.scans import StoredTable
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.words import WORDS_QUERY

__all__ = ["identifier", "literal"]

_STORED_ROWS = """_stored_rows(first_row, all_rows, ranges) AS list_sum(list_transform(ranges,
    lambda r: greatest(0, least(r[2], first_row + all_rows) - greatest(r[1], first_row))
))::BIGINT"""
_WORD_FIELDS = """SELECT run, doc, word_pos, word_meta::JSON AS fields
FROM _tokens WHERE has_words AND word_meta IS NOT NULL"""
# All but the cluster are constants, so that a filter on them skips whole runs.
_OF_A_RUN = [
    Column("generated", "BOOLEAN", "Whether its text is samples, or their real continuations"),
    Column("samples", "INTEGER", "The documents for each prompt"),
    Column("has_words", "BOOLEAN", "Whether its corpus is a table of words"),
    Column("has_choices", "BOOLEAN", "Whether its documents are the choices of their records"),
]
_OF_A_DOCUMENT = [
    Column("is_cut", "BOOLEAN", "Whether a token limit or a gap has left some of its rows out"),
    Column("reading_id", "UBIGINT", "Where this is equal too, one text has the same tokens"),
    Column("lead_bytes", "BIGINT", "The length of the separator and white space that begin it"),
    Column("content_id", "VARCHAR", "A hash of its text after those bytes"),
    Column("reader_id", "UBIGINT", "Equal where text is cut into tokens in the same way"),
    Column("tokens_id", "UBIGINT", "For conversations and ids, a hash of the scored tokens"),
    Column("positions", "BIGINT", "1 + the `pos` of its last token, without a token limit"),
]
_OF_ROWS = [
    Column("cluster", "BIGINT", "The row's cluster, when all of its output is used"),
    Column("in_blocks", "BOOLEAN", "Whether those are blocks"),
    Column("output_rows", "BIGINT", "The rows of its output"),
    Column("has_spectra", "BOOLEAN", "Whether its run has any"),
]
FURTHER = {
    "every view": _OF_A_RUN,
    "`documents`": [*_OF_A_DOCUMENT, *columns.OF_A_CHOICE],
    "the other views": _OF_ROWS,
}


def sources(outputs: list[Output]) -> dict[str, list[StoredTable]]:
    """Gives the views that read parts. A stored table's is private, with its hidden columns too."""
    found = {}
    spectral = frozenset(output.run for output in outputs if output.kind == "spectra")
    runs = {output.run: output.manifest for output in outputs if output.kind == "tokens"}
    for kind, tables in KINDS.items():
        for table, stored in tables.items() if kind != "states" else ():
            public = columns.VIEWS.get(table) or [columns.RUN, *stored]
            hidden = [column for column in stored if column.hidden and column not in public]
            schema = [*public, *hidden, *_OF_A_RUN, *_OF_ROWS * (table == kind)]
            schema += _OF_A_DOCUMENT * (table == "documents")
            own = [output for output in outputs if output.kind == kind]
            found[f"_{table}"] = [StoredTable(table, stored, schema, own, runs, spectral)]
    for output in (output for output in outputs if output.view):
        derived = [Column(name, type, "") for name, type in output.manifest["columns"].items()]
        stored = [DOC, POS, *derived]
        alike = found.setdefault(str(output.view).lower(), [])
        if not any(source.stored == stored for source in alike):
            alike.append(StoredTable("derived", stored, [columns.RUN, *stored], [], runs))
        next(source for source in alike if source.stored == stored).outputs.append(output)
    return found


def composed() -> dict[str, str]:
    """Gives the views that read only those above."""
    found = {}
    for table in (table for tables in KINDS.values() for table in tables if table in columns.VIEWS):
        names = ", ".join(identifier(column.name) for column in columns.VIEWS[table])
        # Each part of a run repeats the tokens that it shares with others.
        found[table] = f"SELECT {'DISTINCT ' * (table == 'vocabulary')}{names} FROM _{table}"
    return found | {"words": WORDS_QUERY, "_word_fields": _WORD_FIELDS}


def _runs(outputs: list[Output]) -> str:
    runs = facts.of_runs(outputs)
    # A list for each column binds far more quickly than a SELECT for each run.
    return "SELECT " + ", ".join(
        f"unnest({literal([run.get(c.name) for run in runs])}::{c.type}[]) AS {identifier(c.name)}"
        for c in columns.RUNS
    )


def _reached(wanted: Collection[str] | None, name: str) -> bool:
    if wanted is None or name in wanted:
        return True
    users = (
        view for view, sql in composed().items() if name.startswith("_") and name in words(sql)
    )
    return any(view in wanted for view in users)


def macros(outputs: Sequence[Output] = (), wanted: Collection[str] | None = None) -> list[str]:
    """Gives what follows CREATE for each macro that the views need, or that tells of their rows."""
    found = sources(list(outputs))
    read = (found[name][0] for name in ("_tokens", "_pairs") if _reached(wanted, name))
    known = all(map(scans.knows_clusters, read))
    knowing = f"_views_know_clusters() AS {known}"
    return [f"MACRO {macro}" for macro in (clusters.CLUSTER, _STORED_ROWS, knowing)]


def selects(
    outputs: list[Output],
    wanted: Collection[str] | None = None,
    *,
    empty: bool = False,
    oracles: Sequence[Output] = (),
) -> dict[str, str]:
    """Gives each view's query, in order.

    `wanted` has lower-case names, and `empty` leaves out rows.
    """
    found = (
        {"runs": _runs([] if empty else [*outputs, *oracles])} if _reached(wanted, "runs") else {}
    )
    for name, parts in sources(outputs).items():
        if _reached(wanted, name):
            queries = (f"({scans.select(source, empty=empty)})" for source in parts)
            found[name] = "\nUNION ALL BY NAME ".join(queries)
    return found | {name: sql for name, sql in composed().items() if _reached(wanted, name)}


def definitions(
    outputs: list[Output],
    wanted: Collection[str] | None = None,
    *,
    empty: bool = False,
    oracles: Sequence[Output] = (),
) -> list[str]:
    """Gives what follows CREATE for each view and the macros that it needs, in order."""
    found = selects(outputs, wanted, empty=empty, oracles=oracles)
    views = [f"VIEW {identifier(name)} AS {sql}" for name, sql in found.items()]
    return [*macros(() if empty else outputs, wanted), *views]


def outputs_read(outputs: list[Output], wanted: Collection[str] | None) -> list[Output]:
    """Gives the outputs whose ledgers the wanted views list."""
    if wanted is None:
        return outputs
    reached = (parts for name, parts in sources(outputs).items() if _reached(wanted, name))
    keys = {output.key for parts in reached for source in parts for output in source.outputs}
    return [o for o in outputs if o.key in keys or (o.kind == "tokens" and "runs" in wanted)]


def comments(names: Collection[str] | None = None) -> list[str]:
    return [
        f"COMMENT ON COLUMN {view}.{identifier(column.name)} IS {literal(column.meaning)}"
        for view, schema in columns.VIEWS.items()
        for column in schema
        if names is None or view in names
    ]
