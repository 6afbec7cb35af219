"""The word table: a corpus's own rows and columns, with each word's scores beside them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from tailwh.service import Service
from tailwh.warehouse.errors import Notices, Notify, unknown
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.words import TABLE_ROWS

_UNITS = ("nats", "bits")
_LONGEST_REPEATED = 500  # characters, which few sentences exceed
_SCORES = ("surprisal", "corrected_surprisal", "entropy")
_TYPES = {
    "run": pa.string(),
    "doc": pa.int64(),
    "word_pos": pa.int64(),
    "word": pa.string(),
    **dict.fromkeys(_SCORES, pa.float64()),
}

Fields = dict[str, Any]


class _Row(NamedTuple):
    """One word's fields."""

    own: Fields  # the user's
    added: Fields


class _Layout:
    """A layout says where a run's corpus had what the model read."""

    def __init__(self, run: Output) -> None:
        self._options = run.manifest.get("corpus_options") or {}
        variations = run.manifest.get("variations") or {}
        self.fields: list[str] = run.manifest.get("corpus_fields") or []
        self.word, self.prompt = self._name("word_field"), self._name("prompt_field")
        is_text = not (
            self._options.keys() & {"word_field", "messages_field", "ids_field"}
            or run.manifest.get("prompts_id")
        )
        self.text = self._name("text_field", "text") if is_text else None
        self.has_positions = "position_field" in self._options
        self.separator: str = variations.get("prompt_separator", "")
        self.splits_at_spaces = is_text and "special_tokens" not in variations

    def _name(self, option: str, default: str | None = None) -> str | None:
        """Gives a field's name as the corpus spells it, whose case may differ from the option's."""
        name = self._options.get(option, default)
        if not isinstance(name, str):  # several prompts' fields are still in the metadata
            return None
        if name in self.fields:
            return name
        alike = (f for f in self.fields if f.strip().casefold() == name.strip().casefold())
        return next(alike, name)


def _of_table(layout: _Layout, words: list[Fields]) -> list[_Row]:
    """With positions a word may have several rows, which go back to their places in the table."""
    rows = {}
    for place, word in enumerate(words):
        own = json.loads(word["meta"]) | {layout.word: word["word"]}
        scores = {name: word[name] for name in _SCORES}
        alone: Fields = {"numbers": [place], "fields": {}}
        stored = own.pop(TABLE_ROWS) if layout.has_positions else alone
        for index, number in enumerate(stored["numbers"]):
            varying = {name: values[index] for name, values in stored["fields"].items()}
            rows[number] = _Row(own | varying, scores)
    return [rows[number] for number in sorted(rows)]


def _of_sentence(
    layout: _Layout, document: Fields, words: list[Fields], notify: Notify
) -> Iterator[_Row]:
    text, own = document["text"], json.loads(document["meta"])
    if layout.text:
        own[layout.text] = text.removeprefix(layout.separator) if document["prompt"] else text
    if layout.prompt:
        own[layout.prompt] = document["prompt"]
    if layout.splits_at_spaces and not document["is_cut"]:
        # A word may have no token of its own, as the first has none without a start token.
        scored = {(word["word_pos"], word["word"]): word for word in words}
        spelt = enumerate(text.split())
        words = [scored.get((at, word), {"word_pos": at, "word": word}) for at, word in spelt]
    short = {name: value for name, value in own.items() if len(str(value)) <= _LONGEST_REPEATED}
    if len(short) < len(own) and len(words) > 1:
        notify(
            f"A field of over {_LONGEST_REPEATED} characters is given only in the first row of "
            "its document."
        )
    for index, word in enumerate(words or [{}]):
        added = {name: word.get(name) for name in ("word_pos", "word", *_SCORES)}
        yield _Row(short if index else own, {"doc": document["doc"], **added})


def _rows(
    service: Service, session: Session, run: Output, unit: str, notify: Notify
) -> Iterator[_Row]:
    def fetch(sql: str, analysis: Any = None) -> list[Fields]:
        table = service.execute(session, sql, lambda s: s.relation().to_arrow_table(), analysis)
        return list(table.to_pylist())

    layout, analysis = _Layout(run), service.analysis("word_surprisal")
    words = fetch(analysis.call([run.run], {"unit": unit}), analysis)
    if layout.word:
        yield from _of_table(layout, words)
        return
    by_document = defaultdict(list)
    for word in words:
        by_document[word["doc"]].append(word)
    columns = "doc, text, prompt, meta, tokens < all_rows AS is_cut"
    for document in fetch(f"SELECT {columns} FROM _documents ORDER BY doc"):
        yield from _of_sentence(layout, document, by_document[document["doc"]], notify)


def _column(values: list[Any]) -> pa.Array:
    """Values that no one type holds become text."""
    if any(isinstance(value, float) for value in values):  # meta spells infinities as text
        values = [float(value) if value in ("inf", "-inf") else value for value in values]
    try:
        array = pa.array(values)
        if "struct<>" not in str(array.type):
            return array.cast(pa.string()) if array.type == pa.null() else array
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array([v if isinstance(v, str | None) else json.dumps(v) for v in values])


def require_unit(unit: str) -> None:
    if unit not in _UNITS:
        raise unknown("unit", str(unit), _UNITS)


def word_table(service: Service, runs: list[str], unit: str) -> pa.Table:
    """Several runs follow one another, and get the column `run`."""
    require_unit(unit)
    rows: list[_Row] = []
    order: list[str] = []
    notify = Notices(service.notify)
    for name in runs:
        session = service.session([name])
        (run,) = session.runs
        order += _Layout(run).fields
        label = {"run": name} if len(runs) > 1 else {}
        found = _rows(service, session, run, unit, notify)
        rows += (_Row(own, label | added) for own, added in found)
        if run.ledger.limit is not None and run.ledger.rows >= run.ledger.limit:
            service.notify(f"{name} ends at --max-tokens, so later words are not in the table.")

    present = dict.fromkeys(name for row in rows for name in row.own)
    names = [name for name in dict.fromkeys([*order, *present]) if name in present]
    columns = {name: _column([row.own.get(name) for row in rows]) for name in names}
    for name, kind in _TYPES.items():
        if name in _SCORES or any(name in row.added for row in rows):
            free = name
            while free in (taken.casefold() for taken in columns):
                free = f"tailwh_{free}"
            if free != name:
                service.notify(f"The corpus has its own {name}, which is kept. Ours is {free}.")
            columns[free] = pa.array([row.added.get(name) for row in rows], kind)
    return pa.table(columns)
