"""The macro around a plain query.

It checks the parameters, takes the run, subset and warnings from each row's stratum, subtracts a
baseline, and spreads each estimate over its four columns.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tailwh.warehouse.sql import declarations
from tailwh.warehouse.sql.declarations import Column, listed
from tailwh.warehouse.sql.quoting import identifier, literal

_KEYS_OF_VIEWS = {
    "runs": None,
    "vocabulary": None,
    "documents": "run, doc",
    "words": "run, doc, word_pos",
}
_OF_THE_STRATUM = {
    "run": "r.stratum.run",
    "subset": "r.stratum.subset",
    "in_blocks": "r.stratum.in_blocks",
    "oracle_run": "r.stratum.partner",
    "judge_run": "r.stratum.partner",
    "verdict": "if(r.stratum.testable, r.verdict, 'not testable')",
}
_NO_ROWS = (
    "the baseline has no such rows on any of this run's documents, so its estimates are NULL."
)
_NO_KEYS = "Two rows of the baseline match one row. Name what tells them apart in Row keys."
# `sort` is a column, with a minus before it or desc after it to reverse.
_SORTED_BY = r"regexp_replace(lower(sort), '^\s*-?\s*|(\s+(asc|desc))?\s*$', '', 'g')"
_SORT_SIGN = r"if(regexp_matches(lower(sort), '^\s*-|\sdesc\s*$'), -1, 1)"
_WITH_BASELINE = (
    "if(runs IS NULL, NULL, list_append(_listed(runs), baseline::VARCHAR))"  # it must be read too
)


class Query(NamedTuple):
    """A plain query, as the private macro `macro`."""

    macro: str
    header: Mapping[str, str]
    parameters: Mapping[str, str | None]  # the wrapper's, with their defaults as SQL
    arguments: list[str]  # those that the query takes
    views: Collection[str]  # that it names
    needs_oracle: bool


def _call(query: Query, runs: str = "runs") -> str:
    given = (runs if name == "runs" else identifier(name) for name in query.arguments)
    return f"{identifier(query.macro)}({', '.join(given)})"


def _picked_views(query: Query) -> Iterator[str]:
    """The query's `tokens` and other views have only the rows that the user chose."""
    for view in query.views:
        keys = literal(_KEYS_OF_VIEWS.get(view, "run, doc, pos"))
        yield f"""{view} AS NOT MATERIALIZED (FROM picked('main.{view}', {keys}, runs, "where"))"""


def _numbered(query: Query, runs: str) -> str:
    """Gives the query's rows, with their order as a column and all their warnings in one."""
    blank = "UNION ALL BY NAME SELECT NULL::VARCHAR AS warning WHERE false"
    rows = f"(SELECT *, row_number() OVER () AS _place FROM {_call(query, runs)} {blank}) r"
    said = "nullif(r.warning, ''), r.stratum.warning"
    if query.needs_oracle:
        said = f"o.doubt, {said}"
        rows += f""" LEFT JOIN doubtful_oracles({runs}) o
            ON o.run = r.stratum.run AND o.oracle_run = r.stratum.partner"""
    return f"SELECT r.* REPLACE (nullif(concat_ws(' ', {said}), '') AS warning) FROM {rows}"


def _less_baseline(query: Query, columns: list[Column]) -> Iterator[str]:
    paired = [c for c in columns if c.name not in listed(query.header, "Not subtracted")]
    estimates = [identifier(column.name) for column in paired if column.prefix is not None]
    values = map(identifier, listed(query.header, "Subtracted too"))
    is_itself = "a.stratum.run = baseline"
    changed = [
        f"paired_difference(a.{n}, b.{n}, may_agree := {is_itself}) AS {n}" for n in estimates
    ]
    changed += [f"a.{name} - b.{name} AS {name}" for name in values]
    changed += ["NULL::VARCHAR AS verdict"] * (Column("verdict") in columns)
    unmatched = f"CASE WHEN b._place IS NULL THEN {literal(_NO_ROWS)} END"
    changed += [f"nullif(concat_ws(' ', a.warning, {unmatched}), '') AS warning"]
    keys = ["stratum.subset", "_match", *map(identifier, listed(query.header, "Row keys"))]
    # Partners match if they are one model, or one corpus as the bad sides of minimal pairs are.
    yield f"""_both AS MATERIALIZED (
        SELECT r.*, if(p.corpus_id <> s.corpus_id, p.corpus_id, p.model_id) AS _match
        FROM ({_numbered(query, _WITH_BASELINE)}) r
        JOIN main.runs s ON s.run = r.stratum.run
        LEFT JOIN main.runs p ON p.run = r.stratum.partner
    )"""
    yield f"""_subtracted AS (
        SELECT a.* REPLACE ({", ".join(changed)})
        FROM _both a LEFT JOIN _both b
            ON b.stratum.run = baseline
            AND coalesce(b.stratum.copy_for, b.stratum.run) = a.stratum.run
            AND {" AND ".join(f"a.{key} IS NOT DISTINCT FROM b.{key}" for key in keys)}
        WHERE a.stratum.copy_for IS NULL
        QUALIFY CASE
            WHEN count(*) OVER (PARTITION BY a._place) > 1 THEN error({literal(_NO_KEYS)})
            ELSE b._place IS NOT NULL OR count(b._place) OVER (PARTITION BY a.stratum.run) = 0
        END
    )"""
    yield "_paired AS (FROM _subtracted r WHERE _selected(r.stratum.run, runs))"


def _shown(columns: list[Column], *, has_strata: bool) -> Iterator[str]:
    for column in columns:
        name = identifier(column.name)
        if column.prefix is None:
            yield f"{(has_strata and _OF_THE_STRATUM.get(column.name)) or f'r.{name}'} AS {name}"
            continue
        for part, shown in zip(("value", "se", "ci_low", "ci_high"), column.names, strict=True):
            yield f"r.{name}.{part} AS {identifier(shown)}"


def _sort_check(names: list[str]) -> str:
    said = f"sort must be one of {', '.join(names)}, with a minus before it for the largest first."
    is_known = f"list_contains({literal(names)}, {_SORTED_BY})"
    return f"WHEN {is_known} IS NOT TRUE THEN error({literal(said)})"


def _sorted(names: list[str]) -> str:
    cases = " ".join(f"WHEN {literal(name)} THEN r.{identifier(name)}::DOUBLE" for name in names)
    key = f"{_SORT_SIGN} * CASE {_SORTED_BY} {cases} END"
    return f"""
        QUALIFY "limit" IS NULL
            OR row_number() OVER (PARTITION BY r.run ORDER BY {key}, r._place) <= "limit"
        ORDER BY r.run, {key}, r._place"""


def _spread(query: Query, columns: list[Column], steps: list[str]) -> str:
    """Adds the steps from the query's rows to the output's, and gives the final SELECT."""
    has_strata, source = Column("subset") in columns, "_own"
    own = f"SELECT *, row_number() OVER () AS _place FROM {_call(query)}"
    steps.append(f"_own AS ({_numbered(query, 'runs') if has_strata else own})")
    if "baseline" in query.parameters:
        steps += _less_baseline(query, columns)
        source = "query_table(if(baseline IS NULL, '_own', '_paired'))"
    if estimates := [identifier(column.name) for column in columns if column.prefix is not None]:
        intervals = ", ".join(f"with_interval(r.{name}) AS {name}" for name in estimates)
        source = f"(SELECT r.* REPLACE ({intervals}) FROM {source} r)"
    shown = ", ".join(_shown(columns, has_strata=has_strata))
    steps.append(f"_shown AS (SELECT {shown}, r._place FROM {source} r)")
    source = "_shown"
    if "baseline" in query.parameters:
        steps.append("_named AS (SELECT *, baseline::VARCHAR AS baseline FROM _shown)")
        source = "query_table(if(baseline IS NULL, '_shown', '_named'))"
    sortable = listed(query.header, "Sortable by")
    order = _sorted(sortable) if sortable else "ORDER BY r._place"
    return f"SELECT * EXCLUDE (_place) FROM {source} r {order}"


def definition(name: str, query: Query) -> str:
    """Gives what follows CREATE."""
    steps, result = list(_picked_views(query)), f"FROM {_call(query)}"
    if columns := list(declarations.output_columns(query.header)):
        result = _spread(query, columns, steps)
    steps.append(f"_result AS NOT MATERIALIZED ({result})")
    # The checks run as the call is bound. Until then nothing else is bound either, which is quick.
    checks = " ".join(declarations.checks(query.header, query.parameters))
    if sortable := listed(query.header, "Sortable by"):
        checks += f" {_sort_check(sortable)}"
    chosen = f"""CASE {checks} WHEN "where" IS NULL THEN '_result' ELSE '_result' END"""
    signature = ", ".join(f"{identifier(p)} := {value}" for p, value in query.parameters.items())
    return (
        f"MACRO {identifier(name)}({signature}) AS TABLE WITH {', '.join(steps)} "
        f"FROM query_table({chosen if columns or checks else literal('_result')})"
    )
