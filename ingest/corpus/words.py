"""Tables with one word per row. Consecutive rows of one group are joined into a document."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from numbers import Real
from typing import Any, NamedTuple

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.fields import Fields, checked_text, is_null, jsonable, to_json
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.types import Document, Word
from tailwh.warehouse.errors import Notices, TailwhError

_SAMPLE = 1000  # documents that show whether a corpus is a list of words
_FEWEST = 4
_LONGEST_WORD = 30  # in bytes, since a sentence in Chinese has no spaces either


class _WordRow(NamedTuple):
    """One word of the table, with its group and its other fields."""

    where: str
    word: str
    group: list[Any]
    prompt: str
    shared: dict[str, Any]  # the fields that may describe the whole document
    meta: str


def _take_word(fields: Fields, field: str) -> str:
    where, value = fields.where, fields.take(field, "--word-field")
    if is_null(value):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        value = to_json(jsonable(value, where), where).strip('"')
        fields.notices.once(
            "number",
            f"{where}: {field!r} is a number, and is scored as {value!r}. "
            "Store it as text if readers saw it spelt otherwise.",
        )
    if not isinstance(value, str):
        raise TailwhError(f"{where}: {field!r} holds a {type(value).__name__}, not a word.")
    word = checked_text(value, where, field).strip()
    if "\n" in word or "\r" in word:
        raise TailwhError(
            f"{where}: {field!r} holds a line break. "
            "If a quotation mark has joined several rows, pass --quoting none."
        )
    return word


def _rows(table: Iterable[Fields], options: ReadOptions) -> Iterator[_WordRow]:
    field, groups = str(options.word_field), options.groups
    for fields in table:
        where = fields.where
        if not (word := _take_word(fields, field)):
            fields.notices.once(
                "empty word",
                f"{where}: {field!r} is empty. Such rows get no scores, and the words on "
                "either side are joined.",
            )
        meta = fields.meta()
        group = [jsonable(fields.rest[fields.name(g, "--group-field")], where) for g in groups]
        if "" in group or None in group:
            fields.notices.once(
                "empty group",
                f"{where} has an empty --group-field, which counts as a value of its own. "
                "If the row belongs to the group above, fill it in.",
            )
        prompt = ""
        if options.prompt_field:
            name = fields.name(options.prompt_field, "--prompt-field")
            fields.rest[name] = "" if is_null(fields.rest[name]) else fields.rest[name]
            prompt = fields.take_text(options.prompt_field, "--prompt-field")
        yield _WordRow(where, word, group, prompt, jsonable(fields.rest, where), meta)


def _join(rows: Iterator[_WordRow], has_prompt: bool) -> Document:
    first = next(rows)
    words, shared, characters = [Word(first.word, first.meta)], first.shared, len(first.word)
    for row in rows:
        if row.prompt not in ("", first.prompt):
            raise TailwhError(
                f"{row.where} has another prompt than the first row of its document. "
                "Add the prompt's field as a --group-field."
            )
        characters += 1 + len(row.word)
        if characters > records.MAX_CHARACTERS:
            raise TailwhError(
                f"{first.where} begins a document of over {records.MAX_CHARACTERS:,} characters. "
                "Divide it with --group-field."
            )
        words.append(Word(row.word, row.meta))
        shared = {k: v for k, v in shared.items() if k in row.shared and row.shared[k] == v}
    text = " ".join(word.text for word in words if word.text)
    prompt = first.prompt if has_prompt else None
    return Document(text, prompt, to_json(shared, first.where), first.where, words=words)


def read_words(
    table: Iterable[Fields], options: ReadOptions, notices: Notices
) -> Iterator[Document]:
    if not options.groups:
        notices.once(
            "no groups",
            "Without --group-field all the words form one document, so each has all earlier "
            "rows as its context.",
        )
    seen = set()
    for group, rows in groupby(_rows(table, options), lambda row: row.group):
        document = _join(rows, bool(options.prompt_field))
        key = to_json(group, document.where)
        if key in seen:
            notices.once(
                "group again",
                f"{document.where} returns to the group {key[:80]} after other rows, and begins "
                "another document. If they are one text, sort the table.",
            )
        seen.add(key)
        yield document


def notice_single_words(documents: Iterable[Document], notices: Notices) -> Iterator[Document]:
    """Passes plain documents on, and speaks up if they look like the rows of a word table."""
    rest, texts, single = iter(documents), 0, 0
    for document in rest:
        if text := document.text[:100].strip():
            texts += 1
            single += len(text.split()) == 1 and len(text.encode()) <= _LONGEST_WORD
        yield document
        if texts == _SAMPLE:
            break
    if texts >= _FEWEST and single >= 0.9 * texts:
        notices.once(
            "single words",
            "Nearly all documents are single words, so each is scored with no context. "
            "If the rows are running text, use --word-field, with --group-field for each text.",
        )
    yield from rest
