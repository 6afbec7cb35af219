"""Records, from any source, to documents: what the model reads, and the other fields."""

import json
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import repeat

from tailwh.ingest.corpus import layouts, treebanks
from tailwh.ingest.corpus.answers import Right, right_choices
from tailwh.ingest.corpus.choices import ChoiceReader
from tailwh.ingest.corpus.conversations import read_conversation
from tailwh.ingest.corpus.fields import Fields, checked_text
from tailwh.ingest.corpus.ids import read_ids
from tailwh.ingest.corpus.options import RENDERED, PromptOptions, ReadOptions
from tailwh.ingest.corpus.partitions import Partition, Totals, gather
from tailwh.ingest.corpus.records import Record, Source, valid_text
from tailwh.ingest.corpus.words import has_unwritten, notice_single_words, read_words
from tailwh.ingest.types import Document
from tailwh.warehouse.errors import Notices
from tailwh.warehouse.hashing import digest

_CHECKED_WORDS = 20_000


class Corpus:
    """A source's records, read as documents."""

    def __init__(self, source: Source, options: ReadOptions, notices: Notices) -> None:
        self.source = replace(source, label=valid_text(source.label), stem=valid_text(source.stem))
        self.label, self.notices = self.source.label, notices
        self.fields: list[str] = []  # of the first record, in order
        kind = PromptOptions if isinstance(options, PromptOptions) else ReadOptions
        self.options = kind(**options.given())
        self._scored = self.options.scored_fields()[0]
        self._settle()
        self._scored = self.options.scored_fields()[0]
        self.settings = self.options.given()
        if self.settings.get("text_field") == "text":
            del self.settings["text_field"]
        if source.revision:
            self.settings["revision"] = source.revision
        self.id = digest([source.content_id, self.settings])
        self._records_read = 0
        self._sorted: list[Document] | None = None
        self._right: list[Right] | None = None
        if self.options.answer_field or self.options.answer_file:
            self._right = right_choices(self._fields(self.source.records()), self.options)
            # The answers count, and not the name of the file that has them.
            reading = {key: value for key, value in self.settings.items() if key != "answer_file"}
            self.id = digest([source.content_id, reading, list(map(sorted, self._right))])
        if self.options.word_field:
            self._read_ahead()
            if self._is_treebank() and any(map(has_unwritten, self)):
                self.id = digest([self.id, "without unwritten words"])

    def _is_treebank(self) -> bool:
        words = next((document.words for document in self), None) or []
        own = json.loads(words[0].meta) if words else {}
        return treebanks.id_field([*own, self.options.word_field]) is not None

    def _read_ahead(self) -> None:
        """Reads ahead, so that a word table in the wrong order is refused before it is scored."""
        if self.options.position_field:  # it takes every row to make the first document
            self._sorted = list(self)
            return
        for _ in self:
            if self._records_read > _CHECKED_WORDS:
                break

    def _settle(self) -> None:
        """Reads the first record, so that a wrong field is refused before any model is loaded."""
        for where, record in self.source.records():
            first = self.fields_of(where, record)
            self.fields = [str(name) for name in first.rest if name != RENDERED]
            self.options = replace(self.options, **layouts.implied(self.options, first, record))
            if isinstance(record, Mapping) and not self._only_template:
                first.require(self.options.scored_fields()[0], self.options.scored_flag())
            break

    @property
    def _only_template(self) -> bool:
        return self.options.scored_flag() == "--prompt-template"

    def __iter__(self) -> Iterator[Document]:
        self._records_read = 0
        if self._sorted is not None:
            return self._counting(self._sorted)
        return self._documents(self.source.records())

    def _counting(self, documents: list[Document]) -> Iterator[Document]:
        for document in documents:
            self._records_read += 1
            yield document

    @cached_property
    def partitions(self) -> list[Partition]:
        """Cuts count records, so there are none unless each record is one document."""
        partitions = gather(self.source.sections()) if self._has_record_each else []
        if not partitions:
            partitions.append(Partition(Totals(), 1, self.source.records, self._count))
        return partitions

    def part(self, index: int) -> "Corpus":
        """Gives one partition as a corpus of its own, light enough to send to another process."""
        part = copy(self)
        del part.partitions
        part.source = Source(self.label, self.source.stem, None, self.partitions[index].records)
        return part

    def _count(self) -> int:
        return sum(1 for _ in (self.source.records() if self._has_record_each else self))

    @property
    def _has_record_each(self) -> bool:
        return not (self.options.word_field or self.options.choices_field)

    def fraction_read(self) -> float | None:
        """Gives the share that has been read, while the corpus is read as a whole."""
        if self._sorted:
            return self._records_read / len(self._sorted)
        if not self.source.size:
            return None
        position = self.source.position() if self.source.position else self._records_read
        return position / self.source.size

    def fields_of(self, where: str, record: object) -> Fields:
        fields = Fields(where, record, self._scored, self.notices)
        if template := self.options.template:
            rendered = template.render(fields.rest, where)
            fields.rest[RENDERED] = checked_text(rendered, where, RENDERED)
        return fields

    def _fields(self, records: Iterable[Record]) -> Iterator[Fields]:
        for where, record in records:
            self._records_read += 1
            yield self.fields_of(where, record)

    def _documents(self, records: Iterable[Record]) -> Iterator[Document]:
        options, table = self.options, self._fields(records)
        if options.word_field:
            return read_words(table, options, self.notices)
        if options.choices_field:
            return self._choices(table)
        if options.messages_field:
            return map(self._conversation, table)
        if options.ids_field:
            return map(self._ids, table)
        texts = map(self._text, table)
        return texts if options.prompt_fields else notice_single_words(texts, self.notices)

    def _choices(self, table: Iterable[Fields]) -> Iterator[Document]:
        reader = ChoiceReader(self.options)
        for fields, right in zip(table, self._right or repeat(None), strict=False):
            yield from reader.documents(fields, right)

    def _ids(self, fields: Fields) -> Document:
        return read_ids(fields, str(self.options.ids_field), self.options.prompt_ids_field)

    def _conversation(self, fields: Fields) -> Document:
        document = read_conversation(fields, self.options)
        if not any(message["role"] == "user" for message in document.messages or ()):
            name = str(self.options.messages_field)
            layouts.notice_unread(fields, name, self.options.prompt_fields)
        return document

    def _text(self, fields: Fields) -> Document:
        names, text_field = self.options.prompt_fields, self.options.text_field or "text"
        text = ""
        layouts.refuse_alternatives(fields, text_field)
        is_named = text_field in self.options.scored_fields()
        # Where only a prompt is asked for, a text that the template does not use is the real one.
        if (fields.has(text_field) and not is_named) or (is_named and not self._only_template):
            text = fields.take_text(text_field, "--text-field")
        layouts.notice_unread(fields, text_field, names)
        prompt = fields.take_prompt(names)
        return Document(text, prompt, fields.meta(), fields.where)
