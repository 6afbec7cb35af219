"""A corpus of files: each is opened, decompressed, decoded and handed to its format's reader."""

import codecs
import io
import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from tailwh.ingest.corpus import arrow, delimited, hub, json_values, plain
from tailwh.ingest.corpus.locate import File, locate, split_name
from tailwh.ingest.corpus.options import FIELD_OPTIONS, ReadOptions
from tailwh.ingest.corpus.records import Record, Source
from tailwh.warehouse.errors import Notify, TailwhError, first_line


def _path(file: File) -> str:
    return posixpath.normpath(file.name)


class _Reader:
    def __init__(self, files: list[File], options: ReadOptions) -> None:
        self.files, self.options = files, options
        try:
            encoding = codecs.lookup(options.encoding or "utf-8").name
        except LookupError:
            raise TailwhError(
                f"Unknown encoding {options.encoding!r}. Try utf-8, latin-1, cp1252 or utf-16."
            ) from None
        self.encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        self.kinds = [split_name(file.name)[1] or self._kind_by_content(file) for file in files]
        folder = posixpath.commonpath([posixpath.dirname(_path(file)) for file in files])
        self.short_names = [_path(file).removeprefix(f"{folder}/") for file in files]
        self.position = 0

    @contextmanager
    def _open(self, file: File) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The file as stored, which tells progress, and decompressed."""
        compression = split_name(file.name)[2]
        try:
            with ExitStack() as stack:
                raw = stack.enter_context(file.open())
                yield raw, pa.CompressedInputStream(raw, compression) if compression else raw
        except UnicodeError as error:
            raise TailwhError(
                f"{file.name} is not {self.options.encoding or 'UTF-8'} text "
                f"({getattr(error, 'reason', error)}).\n"
                "Name its encoding with --encoding, such as latin-1, cp1252 or utf-16."
            ) from None
        except (OSError, pa.ArrowException) as error:
            raise TailwhError(f"Cannot read {file.name}: {first_line(error)}") from None

    def _kind_by_content(self, file: File) -> str:
        """For standard input and unknown extensions."""
        if self.options.lines:
            return "text"
        with self._open(file) as (_, data):
            stream = io.TextIOWrapper(data, self.encoding)
            lines = plain.bounded_lines(stream, file.name, json_values.MAX_RECORD_CHARACTERS)
            first = next((line.strip() for line in lines if line.strip()), "")
        if first in ("[", "{") or first.startswith(('{"', '[{"', '["')):
            return "json"
        return "csv" if self.options.named_fields() else "text"

    def _records(self, file: File, kind: str, data: IO[bytes]) -> Iterator[Record]:
        if kind == "parquet":
            return arrow.read_parquet(data, file.name)
        if kind == "arrow":
            return arrow.read_arrow(data, file.name)
        if kind == "json":
            with self._open(file) as (_, again):
                one = json_values.is_one_array(io.TextIOWrapper(again, self.encoding))
            return (json_values.read_array if one else json_values.read_values)(
                io.TextIOWrapper(data, self.encoding), file.name
            )
        if kind == "text":
            stream = io.TextIOWrapper(data, self.encoding)
            return (plain.read_lines if self.options.lines else plain.read_whole)(stream, file.name)
        quoted = True
        if kind == "tsv":
            with self._open(file) as (_, again):
                quoted = delimited.follows_quoting(
                    io.TextIOWrapper(again, self.encoding, newline="")
                )
        return delimited.read_delimited(
            io.TextIOWrapper(data, self.encoding, newline=""),
            file.name,
            self.options.scored_fields()[0],
            tabs=kind == "tsv",
            quoted=quoted,
        )

    def records(self) -> Iterator[Record]:
        finished = 0
        for file, kind, short_name in zip(self.files, self.kinds, self.short_names, strict=True):
            with self._open(file) as (raw, data):
                for where, record in self._records(file, kind, data):
                    _require_unchanged(file)
                    self.position = finished + (file.size if raw.closed else raw.tell())
                    if kind == "text" and len(self.files) > 1:
                        record = {self.options.text_field or "text": record, "file": short_name}
                    yield where, record
                _require_unchanged(file)
            finished += file.size


def _require_unchanged(file: File) -> None:
    if not file.unchanged():
        raise TailwhError(
            f"{file.name} changed while it was being read. Stored rows come from its old "
            "contents; ingest again to score the new ones as another run."
        )


def open_files(spec: str, options: ReadOptions, notify: Notify) -> Source:
    if hub.is_saved_dataset(Path(spec).expanduser()):
        return hub.open_saved_dataset(spec, options)
    reader = _Reader(locate(spec, notify), options)
    files, kinds = reader.files, set(reader.kinds)
    accepts = {"encoding"} if kinds - {"parquet", "arrow"} else set()
    accepts |= {"lines"} if "text" in kinds else set()
    accepts |= FIELD_OPTIONS if kinds != {"text"} else set()
    # Names count only where they reach `meta`, so a renamed file is the same corpus.
    names = reader.short_names if "text" in kinds and len(files) > 1 else None
    last = os.path.basename(os.path.abspath(spec.split("*")[0]))
    return Source(
        label="stdin" if spec == "-" else spec,
        stem="stdin" if spec == "-" else split_name(last)[0],
        content_id=[[file.content_id for file in files], reader.kinds, names],
        records=reader.records,
        accepts=frozenset(accepts),
        size=sum(file.size for file in files),
        position=lambda: reader.position,
    )
