"""How a corpus is read. Those that are set are part of its identity."""

import codecs
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from tailwh.ingest.corpus.templating import RecordTemplate, template_source, with_line_breaks
from tailwh.ingest.options import Option, Options, flag_of, must, one_of
from tailwh.warehouse.errors import TailwhError

CorpusLike = str | os.PathLike[str] | Iterable[Any]
Name = str | None

SCORED_OPTIONS = ("text_field", "messages_field", "ids_field", "word_field", "choices_field")
_OF_CHOICES = ("answer_field", "answer_file", "answer_as", "choice_end", "choice_template")
FIELD_OPTIONS = frozenset(
    {*SCORED_OPTIONS, "prompt_field", "prompt_ids_field", "group_field", "space_field"}
    | {"position_field", "logprobs_field", "prompt_template", *_OF_CHOICES}
)
UNASKED_FIELDS = ("text", "messages", "conversations")
RENDERED = "rendered_prompt"  # the field that --prompt-template adds to each record

_NEEDS = {"prompt_ids_field": "ids_field"}
_NEEDS |= dict.fromkeys(["group_field", "space_field", "position_field"], "word_field")
_NEEDS |= dict.fromkeys(_OF_CHOICES, "choices_field")
_NAME = must("a field's name", lambda name: isinstance(name, str))
_NAMES = must(
    "a field's name, or a list of names",
    lambda names: isinstance(names, Sequence) and all(isinstance(name, str) for name in names),
)
_PROMPT = "A field that is read but not scored: text, or earlier messages. Repeatable."
_TEMPLATE = "The prompt, as Jinja over the record's fields, or a file with that."
_CHOICES = "A list of continuations of the prompt. Repeat it where each has a column."
_ANSWER = "The right choice, or a list of them: its number from 0, letter, label or text."
_READINGS = ("number", "number-from-1", "letter", "label", "text", "flags")
_CHOICE = "What is scored for a choice, as Jinja over choice, letter, number and the fields."
_END = "Text that closes each choice and is scored with it, such as a line break."
_TEXT = must("text", lambda text: isinstance(text, str | os.PathLike))
_GROUP = "Consecutive words that agree in this field form a document. Repeatable."
_SPELT_DELIMITERS = {"tab": "\t", "\\t": "\t"}
_DELIMITER = must(
    "one character, or tab",
    lambda d: d in _SPELT_DELIMITERS or (isinstance(d, str) and len(d) == 1 and d not in '"\r\n'),
)
_HEADER = "The line that names a table's columns, from 1. With 0 they are column_1 and so on."
_LINE = must("a whole number from 0 up", lambda line: isinstance(line, int) and 0 <= line < 2**62)
_QUOTING = "csv: quotation marks enclose cells. none: they are text."


def _check_encoding(_: str, encoding: Any) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), codecs.lookup(encoding or "utf-8").name)
    except (LookupError, TypeError, ValueError):
        raise TailwhError(
            f"Unknown encoding {encoding!r}. Try utf-8, latin-1, cp1252 or utf-16."
        ) from None


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) and names else names or ()))


def _field(help: str) -> Option:
    return Option("Corpus", "F", help, _NAME)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """The options that say how records are read."""

    text_field: Annotated[Name, _field("The field to score. Default: text.")] = None
    prompt_field: Annotated[
        str | Sequence[str] | None, Option("Corpus", "F", _PROMPT, _NAMES, list[str])
    ] = None
    prompt_template: Annotated[Any, Option("Corpus", "T", _TEMPLATE, _TEXT, str)] = None
    choices_field: Annotated[
        str | Sequence[str] | None, Option("Choices", "F", _CHOICES, _NAMES, list[str])
    ] = None
    answer_field: Annotated[Name, Option("Choices", "F", _ANSWER, _NAME)] = None
    answer_file: Annotated[
        Any, Option("Choices", "FILE", "The same, from a line for each record.", _TEXT, str)
    ] = None
    answer_as: Annotated[
        Name,
        Option(
            "Choices",
            "HOW",
            f"How answers name their choices: {', '.join(_READINGS)}.",
            one_of("--answer-as", *_READINGS),
        ),
    ] = None
    choice_end: Annotated[Name, Option("Choices", "S", _END, _TEXT)] = None
    choice_template: Annotated[Any, Option("Choices", "T", _CHOICE, _TEXT, str)] = None
    messages_field: Annotated[
        Name, _field("A field of conversations. The assistant's tokens are scored.")
    ] = None
    ids_field: Annotated[Name, _field("A field of token ids, scored as they are.")] = None
    prompt_ids_field: Annotated[Name, _field("A field of token ids that are context only.")] = None
    logprobs_field: Name = None  # only for an import
    word_field: Annotated[Name, _field("The field of a table with one word per row.")] = None
    group_field: Annotated[
        str | Sequence[str] | None, Option("Corpus", "G", _GROUP, _NAMES, list[str])
    ] = None
    position_field: Annotated[
        Name, _field("A word's place in its text. Rows may repeat it, and come in any order.")
    ] = None
    space_field: Annotated[Name, _field("The field that says if a space follows a word.")] = None
    lines: Annotated[bool, Option("Corpus", None, "Each non-empty line of text is a document.")] = (
        False
    )
    encoding: Annotated[
        Name, Option("Corpus", "E", "The files' encoding. Default: UTF-8.", _check_encoding)
    ] = None
    delimiter: Annotated[
        Name, Option("Corpus", "D", "What separates a table's cells, such as ; or tab.", _DELIMITER)
    ] = None
    quoting: Annotated[
        Name, Option("Corpus", "Q", _QUOTING, one_of("--quoting", "csv", "none"))
    ] = None
    header_row: Annotated[int | None, Option("Corpus", "N", _HEADER, _LINE)] = None
    records_field: Annotated[Name, _field("The list in a JSON file that holds its records.")] = None
    sheet: Annotated[Name, Option("Corpus", "NAME", "A workbook's sheet.")] = None
    config: Annotated[Name, Option("Corpus", "NAME", "A data set's configuration.")] = None
    split: Annotated[Name, Option("Corpus", "NAME", "A data set's split.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.given()
        scored = [flag_of(name) for name in SCORED_OPTIONS if name in given]
        if len(scored) > 1:
            raise TailwhError(f"{' and '.join(scored)} each name what to score. Give one of them.")
        for name, needed in _NEEDS.items():
            if name in given and needed not in given:
                raise TailwhError(f"{flag_of(name)} needs {flag_of(needed)}.")
        if self.prompt_field and self.ids_field:
            raise TailwhError("--ids-field takes --prompt-ids-field, not --prompt-field.")
        if self.prompt_template and (self.prompt_field or self.ids_field or self.word_field):
            raise TailwhError(
                "--prompt-template writes the whole prompt as text, so it does not go with "
                "--prompt-field, --ids-field or --word-field."
            )
        if self.answer_field and self.answer_file:
            raise TailwhError("--answer-field and --answer-file both give answers. Give one.")
        names = [name.strip() for name in self.named_fields()]
        if len(set(names)) < len(names):
            raise TailwhError(f"Two options name the field {max(names, key=names.count)!r}.")

    @property
    def groups(self) -> list[str]:
        return _listed(self.group_field)

    @property
    def prompt_fields(self) -> list[str]:
        return [RENDERED] if self.prompt_template else _listed(self.prompt_field)

    @property
    def choices_fields(self) -> list[str]:
        return _listed(self.choices_field)

    @property
    def template(self) -> RecordTemplate | None:
        source = self.prompt_template
        return RecordTemplate(source, "--prompt-template") if source else None

    def with_templates(self) -> Self:
        """Gives the same options with each template's own text, where a file was named."""
        changed: dict[str, Any] = {
            name: template_source(given, flag_of(name))
            for name in ("prompt_template", "choice_template")
            if (given := getattr(self, name))
        }
        end = self.choice_end and with_line_breaks(self.choice_end)
        return replace(self, **changed, choice_end=end)

    @property
    def delimiter_character(self) -> str | None:
        return self.delimiter and _SPELT_DELIMITERS.get(self.delimiter, self.delimiter)

    @property
    def describes_table(self) -> bool:
        is_laid_out = self.delimiter or self.quoting or self.header_row is not None
        return bool(self.named_fields() or is_laid_out)

    def scored_fields(self) -> tuple[str, ...]:
        """Gives the field that is scored or, if none is named, those that are taken unasked."""
        named = [field for name in SCORED_OPTIONS for field in _listed(getattr(self, name))]
        return tuple(named) or UNASKED_FIELDS

    def scored_flag(self) -> str:
        return flag_of(next((n for n in SCORED_OPTIONS if getattr(self, n)), "text_field"))

    def named_fields(self) -> list[str]:
        """Gives the fields that hold what the model reads."""
        named = (getattr(self, name) for name in (*SCORED_OPTIONS, "prompt_ids_field"))
        return [*(field for fields in named for field in _listed(fields)), *self.prompt_fields]

    def given(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ReadOptions.__dataclass_fields__}
        values |= {"group_field": self.groups, "delimiter": self.delimiter_character}
        for name in ("prompt_field", "choices_field"):
            fields = _listed(values[name])
            values[name] = fields[0] if len(fields) == 1 else fields
        values["answer_file"] = self.answer_file and os.fspath(self.answer_file)
        given = {name: value for name, value in values.items() if value}
        return given | ({"header_row": 0} if self.header_row == 0 else {})


@dataclass(frozen=True, kw_only=True)
class PromptOptions(ReadOptions):
    """These options are for generating, where a prompt in its own field needs no text beside it."""

    # Choices are scored, and never drawn, so these are no options here.
    choices_field: None = None
    answer_field: None = None
    answer_file: None = None
    answer_as: None = None
    choice_end: None = None
    choice_template: None = None

    def scored_fields(self) -> tuple[str, ...]:
        if not self._prompt_suffices:
            return super().scored_fields()
        return tuple(self.template.fields if self.template else self.prompt_fields[:1]) or ("text",)

    def scored_flag(self) -> str:
        flag = "--prompt-template" if self.prompt_template else "--prompt-field"
        return flag if self._prompt_suffices else super().scored_flag()

    @property
    def _prompt_suffices(self) -> bool:
        return bool(self.prompt_fields) and not self.text_field
