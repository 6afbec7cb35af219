"""The records of one file: it is opened, decoded and handed to its format's reader."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO

from tailwh.ingest.corpus import arrow, delimited, json_values, plain, sheets
from tailwh.ingest.corpus.fields import Fields
from tailwh.ingest.corpus.locate import split_name
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.records import Record
from tailwh.ingest.corpus.streams import DECOMPRESSORS, File, Slice, read_errors
from tailwh.warehouse.errors import Notices, TailwhError

_STARTS_LIKE_JSON = re.compile(r'\s*(?:[\[{][ \t]*(?:\n|$)|\{ *"|\[ *\{ *"|\[")')


class FileReader:
    """Reads one file in the format that its name or its content shows."""

    def __init__(self, file: File, options: ReadOptions, notices: Notices) -> None:
        self.file, self.name, self.options, self._notices = file, file.name, options, notices
        _, kind, self.compression = split_name(file.path)
        self.kind = kind or self.kind_by_content("csv")
        self.short_name: str | None = None  # for `meta`, where several texts form the corpus
        self.position = 0  # in the file as it is stored
        self._dialect: delimited.Dialect | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._open_both() as (_, data):
            yield data

    @contextmanager
    def _open_both(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Opens the file twice over: as it is stored, which tells progress, and decompressed."""
        try:
            with read_errors(self.name), self.file.open() as raw:
                yield raw, DECOMPRESSORS[self.compression](raw) if self.compression else raw
        except UnicodeError as error:
            raise TailwhError(
                f"{self.name} is not {self.options.encoding or 'UTF-8'} text "
                f"({getattr(error, 'reason', error)}).\nName its encoding with --encoding, such as "
                "latin-1, cp1252 or utf-16. If it is not text, give it its usual extension."
            ) from None

    def encoding(self, data: IO[bytes]) -> str:
        if self.options.encoding:
            name = codecs.lookup(self.options.encoding).name
            return "utf-8-sig" if name == "utf-8" else name
        data.seek(0)
        return json.detect_encoding(data.read(3))  # of three bytes: UTF-8, or what a BOM declares

    def text(self, data: IO[bytes], span: range | None = None) -> IO[str]:
        """A span is of a UTF-8 file, and begins a line."""
        if span is not None:
            sliced = io.BufferedReader(Slice(data, span), 2**18)
            return io.TextIOWrapper(sliced, "utf-8" if span.start else "utf-8-sig")
        encoding = self.encoding(data)
        data.seek(0)
        return io.TextIOWrapper(data, encoding)

    def kind_by_content(self, table: str) -> str:
        """Guesses the format of standard input, or of a file whose extension does not tell it."""
        if self.options.lines:
            return "text"
        with self.open() as data:
            if _STARTS_LIKE_JSON.match(self.text(data).read(2**16)):
                return "json"
        return table if self.options.describes_table else "text"

    @cached_property
    def is_one_array(self) -> bool:
        with self.open() as data:
            return json_values.is_one_array(self.text(data))

    def _table(self, data: IO[bytes]) -> Iterator[Record]:
        name, options, notices = self.name, self.options, self._notices
        stream = io.TextIOWrapper(data, self.encoding(data), newline="")
        if self._dialect is None:
            tabs = self.kind == "tsv"
            self._dialect = delimited.find_dialect(stream, name, options, notices, tabs=tabs)
        return delimited.read_delimited(stream, name, self._dialect, options, notices)

    def _listed(self, values: Iterator[Record]) -> Iterator[Record]:
        """Gives the items of each value's --records-field, or else the values themselves."""
        wanted, flag = self.options.records_field, "--records-field"
        if wanted is None:
            yield from values
            return
        for where, value in values:
            items = Fields(where, value, "", self._notices).take_list(wanted, flag, "records")
            for number, item in enumerate(items):
                yield f"{where}, item {number} of {wanted!r}", item

    def _records(self, data: IO[bytes], span: range | None, before: int) -> Iterator[Record]:
        name = self.name
        match self.kind:
            case "parquet":
                return arrow.read_parquet(data, name, span, before)
            case "arrow":
                return arrow.read_arrow(data, name)
            case "xlsx":
                return sheets.read_sheet(data, name, self.options, self._notices)
            case "json" if self.is_one_array:
                return self._listed(json_values.read_array(self.text(data), name))
            case "json":
                return self._listed(
                    json_values.read_values(self.text(data, span), name, before + 1)
                )
            case "text" if self.options.lines:
                return plain.read_lines(self.text(data, span), name, before + 1)
            case "text":
                return plain.read_whole(self.text(data), name)
        return self._table(data)

    def records(self, span: range | None = None, before: int = 0) -> Iterator[Record]:
        """Gives all records, or a span of bytes or row groups after `before` lines or rows."""
        field = self.options.scored_fields()[0]
        with self._open_both() as (raw, data):
            for where, record in self._records(data, span, before):
                self.file.require_unchanged()
                self.position = self.file.size if raw.closed else raw.tell()
                if self.short_name:
                    record = {field: record, "file": self.short_name}
                yield where, record
            self.file.require_unchanged()
