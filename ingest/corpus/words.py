"""Tables with one word per row. Consecutive rows of one group are joined into a document."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from numbers import Real
from typing import Any, NamedTuple

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.fields import Fields, checked_text, is_null, joined, jsonable, to_json
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.spacing import join_words, read_space
from tailwh.ingest.types import Document, Word
from tailwh.warehouse.errors import Notices, TailwhError

_SAMPLE = 1000  # documents that show whether a corpus is a list of words
_FEWEST = 4
_LONGEST_WORD = 30  # in bytes, since a sentence in Chinese has no spaces either


class _WordRow(NamedTuple):
    """One word of the table, with its group and its other fields."""

    where: str
    word: str
    space: bool | None  # whether one follows it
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


def _records_of_words(table: Iterable[Fields], field: str) -> Iterator[tuple[int, Fields]]:
    """With a * in its path, each record is a document and has a list of words."""
    listed, star, _ = field.partition(".*")
    for number, fields in enumerate(table):
        if star and not fields.matches(field):
            fields.require(field, "--word-field")
            yield from ((number, item) for item in fields.each(listed + star))
        else:
            yield 0, fields


def _rows(table: Iterable[Fields], options: ReadOptions) -> Iterator[_WordRow]:
    field, groups = str(options.word_field), options.groups
    for number, fields in _records_of_words(table, field):
        where = fields.where
        if not (word := _take_word(fields, field)):
            fields.notices.once(
                "empty word",
                f"{where}: {field!r} is empty. Such rows get no scores, and the words on "
                "either side are joined.",
            )
        meta = fields.meta()
        group = [jsonable(fields.peek(g, "--group-field"), where) for g in groups]
        if "" in group or None in group:
            fields.notices.once(
                "empty group",
                f"{where} has an empty --group-field, which counts as a value of its own. "
                "If the row belongs to the group above, fill it in.",
            )
        asked = (fields.take(name, "--prompt-field") for name in options.prompt_fields)
        texts = (value for value in asked if not is_null(value))
        prompt = joined(fields.as_text(value, "its prompt", "--prompt-field") for value in texts)
        space = None
        if name := options.space_field:
            space = read_space(fields.peek(name, "--space-field"), where, name)
        group = [number, *group] if number else group
        yield _WordRow(where, word, space, group, prompt, jsonable(fields.rest, where), meta)


def _join(rows: Iterator[_WordRow], has_prompt: bool, notices: Notices) -> Document:
    first = next(rows)
    spaced = [(first.word, first.space)]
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
        spaced.append((row.word, row.space))
        shared = {k: v for k, v in shared.items() if k in row.shared and row.shared[k] == v}
    text = join_words(spaced, first.where, notices)
    prompt = first.prompt if has_prompt else None
    return Document(text, prompt, to_json(shared, first.where), first.where, words=words)


def read_words(
    table: Iterable[Fields], options: ReadOptions, notices: Notices
) -> Iterator[Document]:
    if not options.groups and ".*" not in str(options.word_field):
        notices.once(
            "no groups",
            "Without --group-field all the words form one document, so each has all earlier "
            "rows as its context.",
        )
    seen = set()
    for group, rows in groupby(_rows(table, options), lambda row: row.group):
        document = _join(rows, bool(options.prompt_fields), notices)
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
