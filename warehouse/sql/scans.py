"""The SQL that reads parts. It lists committed files, so a reader never sees half a part."""

import glob
import string
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tailwh.warehouse.columns import Column
from tailwh.warehouse.relations import Manifest, has_choices, has_rollouts, has_words, made_from
from tailwh.warehouse.sql.clusters import FEWEST_PROMPTS, prompts_of
from tailwh.warehouse.sql.quoting import identifier, literal
from tailwh.warehouse.storage.outputs import Output

# A scan of its own runs a little faster, but takes milliseconds to plan. Smaller outputs share one.
_OWN_SCANS = 6
_ROWS_FOR_OWN_SCAN = 250_000
_ID_FIELDS = frozenset({"messages_field", "ids_field"})
_FROM_MANIFEST = ("run", "oracle_run", "model", "corpus", "support_floor")


class StoredTable(NamedTuple):
    """One table in the parts of some outputs."""

    table: str
    stored: list[Column]  # as declared, so with the columns that are derived from those
    schema: list[Column]  # the view's: also what is the same for a whole output
    outputs: list[Output]
    runs: Mapping[str, Manifest]
    with_spectra: frozenset[str] = frozenset()  # runs


def view_type(column: Column) -> str:
    # Widened, so that users' arithmetic adds no float32 rounding of its own.
    return column.type.replace("FLOAT", "DOUBLE")


def _files(output: Output, table: str) -> list[str]:
    live = (commit for commit in output.ledger.live if table in commit.summary["files"])
    return [glob.escape(output.store.url(commit.key(table))) for commit in live]


def _samples(source: StoredTable, output: Output) -> int:
    return int(source.runs[output.run].get("samples") or 1)


def _prompts(source: StoredTable, output: Output) -> int | None:
    """A prompt's rollouts or choices are told by their documents, so the ledger cannot count."""
    if has_rollouts(source.runs[output.run]) or has_choices(source.runs[output.run]):
        return None
    return prompts_of(output, _samples(source, output))


def knows_clusters(source: StoredTable) -> bool:
    """Says whether the view's column `cluster` holds for all of these outputs."""
    return all(_prompts(source, output) is not None for output in source.outputs)


def _prompts_corpus(run: Manifest, runs: Mapping[str, Manifest]) -> str | None:
    """Gives what the prompts were taken from, for samples and for any run that scores them."""
    own = run.get("prompts_corpus_id") or run.get("prompts_id")
    origin = runs.get(made_from(run) or "")
    return own or (_prompts_corpus(origin, runs) if origin and origin is not run else None)


def _separator(run: Manifest, runs: Mapping[str, Manifest]) -> str:
    """Gives what was put before each text that has a prompt. A run on stored tokens inherits it."""
    own = (run.get("variations") or {}).get("prompt_separator", "")
    origin = runs.get(made_from(run) or "")
    return own or (_separator(origin, runs) if origin and origin is not run else "")


def _of_contents(
    source: StoredTable, runs: list[Manifest], of_output: Callable[[list[Any]], str]
) -> dict[str, str]:
    """Gives the columns by which a text is recognised after another prompt."""
    separator = of_output([_separator(run, source.runs) for run in runs])
    unseparated = f"if(prompt <> '' AND {separator} <> '', text[1 + len({separator}):], text)"
    content = f"ltrim({unseparated}, {literal(string.whitespace)})"
    special = [(run.get("variations") or {}).get("special_tokens") for run in runs]
    readers = [f"{run.get('tokenizer_id')} {one}" for run, one in zip(runs, special, strict=True)]
    reader = of_output(readers)
    scored = "[ids[intervals[_i] + 1 : intervals[_i + 1]] FOR _i IN range(1, len(intervals), 2)]"
    # Plain text is known by its content, which spares reading the ids.
    with_ids = of_output([not _ID_FIELDS.isdisjoint(r.get("corpus_options") or {}) for r in runs])
    lacks_start = of_output([run.get("start_token_id") is None for run in runs])
    skips_first = f"{lacks_start} AND ifnull(prompt, '') = '' AND source IS NULL"
    return {
        "lead_bytes": f"strlen(text) - strlen({content})",
        "content_id": f"md5({content})",
        "reader_id": f"hash({reader})",
        "reading_id": f"hash({reader}, prompt, source)",
        "tokens_id": f"if({with_ids} AND len(intervals) > 0, hash({reader}, {scored}), NULL)",
        "positions": f"all_rows + ({skips_first})::INTEGER",
    }


def _of_documents(
    source: StoredTable, runs: list[Manifest], samples: str, of_output: Callable[[list[Any]], str]
) -> dict[str, str]:
    prompt_id = f"doc // {samples}"
    corpus = of_output([_prompts_corpus(run, source.runs) for run in runs])
    # Two chat templates write one conversation differently.
    chats = of_output(["messages_field" in (run.get("corpus_options") or {}) for run in runs])
    contents = _of_contents(source, runs, of_output)
    own = f"if({chats}, md5(source), {contents['content_id']})"
    record_id = f"coalesce({corpus} || ' ' || ({prompt_id}), {own})"
    if any(rollouts := list(map(has_rollouts, runs))):
        is_grouped = f"{of_output(rollouts)} AND prompt <> ''"
        first = f"min(doc) OVER (PARTITION BY {of_output([run['run'] for run in runs])}, prompt)"
        prompt_id = f"if({is_grouped}, {first}, {prompt_id})"
        record_id = f"if({is_grouped}, md5(prompt), {record_id})"
    if any(map(has_choices, runs)):
        prompt_id = f"coalesce(doc - choice, {prompt_id})"
        record_id = f"coalesce(question_id, {record_id})"
    return contents | {
        "prompt_id": prompt_id,
        "record_id": record_id,
        "is_cut": "_stored_rows(first_row, all_rows, ranges) < all_rows",
    }


def _scan(source: StoredTable, outputs: list[Output]) -> str:
    """The outputs have the same `_prompts`."""
    shared, prompts = len(outputs) > 1, _prompts(source, outputs[0])
    runs = [source.runs[output.run] for output in outputs]

    def of_output(values: list[Any]) -> str:
        is_constant = all(value == values[0] for value in values)
        return literal(values[0]) if is_constant else f"{literal(values)}[_output]"

    given = {name: of_output([o.manifest.get(name) for o in outputs]) for name in _FROM_MANIFEST}
    given["samples"] = of_output([_samples(source, output) for output in outputs])
    prompt = "doc" if given["samples"] == "1" else f"doc // {given['samples']}"
    given["cluster"] = f"_cluster({prompt}, doc, pos, {literal(prompts)})"
    given["in_blocks"] = f"{literal(prompts)} < {FEWEST_PROMPTS}"
    given["output_rows"] = of_output([output.ledger.rows for output in outputs])
    given["has_spectra"] = of_output([output.run in source.with_spectra for output in outputs])
    given["generated"] = of_output(["prompts_id" in run for run in runs])
    given["has_words"] = of_output(list(map(has_words, runs)))
    given["has_choices"] = of_output(list(map(has_choices, runs)))
    if source.table == "documents":
        given |= _of_documents(source, runs, given["samples"], of_output)
    given |= {column.name: column.derived or identifier(column.name) for column in source.stored}
    selected = ", ".join(given.get(column.name) or str(column.derived) for column in source.schema)

    # A declared schema spares reading every footer, and shows NULL for a column that a part lacks.
    types = {literal(c.name): literal(view_type(c)) for c in source.stored if c.derived is None}
    declared = ", ".join(
        f"{name}: {{name: {name}, type: {type}, default_value: NULL}}"
        for name, type in types.items()
    )
    files = literal([file for output in outputs for file in _files(output, source.table)])
    named = ", filename = '_file'" if shared else ""
    rows = f"read_parquet({files}, schema = MAP {{{declared}}}{named})"
    if shared:
        # Found by the file's name, so that a filter on the run skips the others' files.
        folders = literal([output.folder.split("/")[-2] for output in outputs])
        rows = f"(SELECT *, list_position({folders}, parse_path(_file)[-3]) AS _output FROM {rows})"
    if source.table == "documents":
        ranges = of_output([output.ledger.covered for output in outputs])
        rows = f"(SELECT *, {ranges} AS ranges FROM {rows})"
    return f"SELECT {selected} FROM {rows}"


def _scans(source: StoredTable) -> Iterator[str]:
    filled = [output for output in source.outputs if _files(output, source.table)]
    large = [output for output in filled if output.ledger.rows >= _ROWS_FOR_OWN_SCAN]
    own = {o.key for o in sorted(large, key=lambda output: -output.ledger.rows)[:_OWN_SCANS]}
    yield from (_scan(source, [output]) for output in filled if output.key in own)
    alike: dict[int | None, list[Output]] = {}
    for output in (output for output in filled if output.key not in own):
        alike.setdefault(_prompts(source, output), []).append(output)
    yield from (_scan(source, outputs) for outputs in alike.values())


def select(source: StoredTable, *, empty: bool = False) -> str:
    typed = ", ".join(f"NULL::{view_type(c)} AS {identifier(c.name)}" for c in source.schema)
    return "\nUNION ALL ".join([f"SELECT {typed} WHERE false", *([] if empty else _scans(source))])
