"""A record with a prompt and several continuations becomes one document for each of them."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tailwh.ingest.corpus.conversations import as_messages, with_reply
from tailwh.ingest.corpus.fields import Fields, checked_text, is_array, is_null, jsonable, to_json
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.templating import RecordTemplate
from tailwh.ingest.types import Choice, Document
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest

_FLAG = "--choices-field"
_TEXT_KEYS = ("text", "choices")
_LABEL_KEYS = ("label", "labels")
_WITH_SEMICOLONS = ("correct answers", "incorrect answers")  # the lists of TruthfulQA.csv
# pandas writes a list into a cell as Python prints it, and an array without the commas.
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?(?![\d.])|True|False"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM})\s*,?\s*)*+\]", re.DOTALL)


class Listed(NamedTuple):
    """A record's choices, with any labels that the record gives them."""

    texts: list[str]
    labels: list[str] | None = None
    flags: list[Any] | None = None  # a 0 or 1 for each choice, where the record marks the right


def letter(number: int) -> str:
    """Names a choice as a spreadsheet names its columns: A to Z, and then AA."""
    return (letter(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def are_flags(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and value in (0, 1) for value in values)


def unpacked(value: Any, name: str) -> Any:
    """Gives the list or the record that a table's cell spells, and any other value as it is."""
    if is_array(value) or isinstance(value, tuple):
        return list(value.tolist() if is_array(value) else value)
    if not isinstance(value, str):
        return value
    if name.strip().casefold() in _WITH_SEMICOLONS:
        return [part.strip() for part in value.split(";") if part.strip()]
    if value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError, RecursionError, TypeError):
            if _PRINTED_LIST.fullmatch(value.strip()):
                return [ast.literal_eval(item) for item in re.findall(_ITEM, value, re.DOTALL)]
            if value.lstrip().startswith("{"):
                return ast.literal_eval(value.strip())
    return value


def _text(value: Any, fields: Fields, name: str) -> str:
    if isinstance(value, int | float) and not is_null(value):
        return str(value)
    if not isinstance(value, str) and not is_null(value):
        parts = value.items() if isinstance(value, Mapping) else ()
        paths = [f"'{name}.*.{key}'" for key, part in parts if isinstance(part, str)]
        advice = f" Name the part that is the choice: {_FLAG} {' or '.join(paths)}." * bool(paths)
        raise TailwhError(
            f"{fields.where}: a choice in {name!r} is a {type(value).__name__}, not text.{advice}"
        )
    return "" if is_null(value) else checked_text(value, fields.where, name)


def _entry(record: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((unpacked(record[key], "") for key in keys if key in record), None)


def _labelled(texts: list[str], labels: Any) -> Listed:
    if not isinstance(labels, list) or len(labels) != len(texts) or None in labels:
        return Listed(texts)
    if are_flags(labels) and sorted(labels) != list(range(len(labels))):
        return Listed(texts, flags=labels)
    if are_flags(labels):  # 0 and 1 for two choices may be their labels or their flags
        return Listed(texts, list(map(str, labels)), labels)
    return Listed(texts, list(map(str, labels)))


def _of_mapping(value: Mapping[str, Any], fields: Fields, name: str) -> Listed:
    """The mapping has a list of texts, or a text for each label, or a flag for each text."""
    if isinstance(texts := _entry(value, _TEXT_KEYS), list):
        return _labelled([_text(t, fields, name) for t in texts], _entry(value, _LABEL_KEYS))
    filled = {key: item for key, item in value.items() if not is_null(item)}
    if are_flags(list(filled.values())):
        return Listed([_text(key, fields, name) for key in filled], flags=list(filled.values()))
    return Listed([_text(text, fields, name) for text in filled.values()], list(map(str, filled)))


def _of_one_field(fields: Fields, name: str) -> Listed:
    value = unpacked(fields.peek(name, _FLAG), name)
    if isinstance(value, Mapping):
        return _of_mapping(value, fields, name)
    if not isinstance(value, list) and not is_null(value):
        raise TailwhError(
            f"{fields.where}: {name!r} holds {str(value)[:40]!r}, which is no list of choices. "
            f"Where each choice has a column, repeat {_FLAG} for each."
        )
    items = value or []
    if items and all(isinstance(item, Mapping) and "text" in item for item in items):
        texts = [_text(item["text"], fields, name) for item in items]
        return _labelled(texts, [item.get("label") for item in items])
    parent = name.rpartition(".")[0]
    beside = [f"{parent}.{key}" for key in _LABEL_KEYS if parent and fields.has(f"{parent}.{key}")]
    labels = unpacked(fields.peek(beside[0]), "") if beside else None
    return _labelled([_text(item, fields, name) for item in items], labels)


def _of_columns(fields: Fields, names: list[str]) -> Listed:
    """A cell is one choice, even if it looks like a list. Empty cells at the end are none."""
    cells = [(name, fields.peek(name, _FLAG)) for name in names]
    while cells and (is_null(last := cells[-1][1]) or (isinstance(last, str) and not last)):
        cells.pop()
    texts, labels = [], []
    for name, cell in cells:
        is_one = isinstance(cell, str) and name.strip().casefold() not in _WITH_SEMICOLONS
        items = cell if is_one else unpacked(cell, name)
        for item in items if isinstance(items, list) else [items]:
            texts.append(_text(item, fields, name))
            labels.append(name)
    return Listed(texts, labels if len(set(labels)) == len(labels) else None)


def read_choices(fields: Fields, names: list[str]) -> Listed:
    listed = _of_one_field(fields, names[0]) if len(names) == 1 else _of_columns(fields, names)
    if not listed.texts:
        raise TailwhError(f"{fields.where} has no choices in {names[0]!r}. Repair that record.")
    return listed


class ChoiceReader:
    """Makes the documents of one record after another."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._end = options, options.choice_end or ""
        source = options.choice_template
        self._template = RecordTemplate(source, "--choice-template") if source else None

    def _shown(self, fields: Fields, texts: list[str]) -> list[str]:
        if self._template:
            texts = [
                self._template.render(
                    fields.rest, fields.where, choice=text, number=number, letter=letter(number)
                )
                for number, text in enumerate(texts)
            ]
        if not all(text.strip() for text in texts):
            said = (
                "has an empty choice. Such a choice is scored as the space that stands before it."
            )
            fields.notices.once("empty choice", f"{fields.where} {said}")
        return texts

    def _continued(self, prompt: str, text: str) -> Document:
        # Tokenizers join a space to the next word, but not to a digit. Scoring the prompt's last
        # spaces with each choice treats both alike.
        bare = prompt.rstrip(" ")
        needs_space = prompt and not prompt[-1].isspace() and not text[:1].isspace()
        space = " " if needs_space else prompt[len(bare) :]
        return Document(space + text + self._end, bare if self._options.prompt_fields else None, "")

    def documents(self, fields: Fields, right: frozenset[int] | None) -> Iterator[Document]:
        names, prompts = self._options.choices_fields, self._options.prompt_fields
        listed = read_choices(fields, names)
        shown = self._shown(fields, listed.texts)
        record_id = digest([fields.identity(), listed.texts])[:16]

        if any(as_messages(fields.peek(name, "--prompt-field")) for name in prompts):
            documents = [with_reply(fields, self._options, text + self._end) for text in shown]
        else:
            prompt = fields.take_prompt(prompts) or ""
            documents = [self._continued(prompt, text) for text in shown]
        for name in names:  # each document would otherwise repeat all the choices
            if fields.has(name) and name != self._options.answer_field:
                fields.take(name, _FLAG)
        others = jsonable(fields.rest, fields.where)
        if "choice" in others:
            others["own_choice"] = others.pop("choice")
            said = "the record's own field 'choice' is kept as 'own_choice'."
            fields.notices.once("own choice", f"{fields.where}: {said}")

        for number, (document, text) in enumerate(zip(documents, shown, strict=True)):
            is_right = None if right is None else number in right
            yield document._replace(
                meta=to_json(others | {"choice": number}, fields.where),
                where=f"{fields.where}, choice {number}",
                choice=Choice(number, len(shown), text, is_right, record_id),
            )
