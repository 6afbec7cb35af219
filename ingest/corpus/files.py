"""A corpus of files, which are read one after another."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from tailwh.ingest.corpus import hub
from tailwh.ingest.corpus.cutting import cut
from tailwh.ingest.corpus.formats import FileReader
from tailwh.ingest.corpus.locate import locate, split_name
from tailwh.ingest.corpus.options import FIELD_OPTIONS, ReadOptions
from tailwh.ingest.corpus.records import Record, Section, Source, valid_text
from tailwh.warehouse.errors import Notices

_TABLE_OPTIONS = FIELD_OPTIONS | {"encoding", "delimiter", "quoting", "header_row"}
_ACCEPTS = {
    "text": {"encoding", "lines"},
    "json": FIELD_OPTIONS | {"encoding", "records_field"},
    "csv": _TABLE_OPTIONS,
    "tsv": _TABLE_OPTIONS,
    "xlsx": FIELD_OPTIONS | {"header_row", "sheet"},
    "parquet": FIELD_OPTIONS,
    "arrow": FIELD_OPTIONS,
}


class _Files:
    """Reads files in turn, and knows how far it has come."""

    def __init__(self, readers: list[FileReader]) -> None:
        self._readers, self._position = readers, 0

    def records(self) -> Iterator[Record]:
        finished = 0
        for reader in self._readers:
            for record in reader.records():
                self._position = finished + reader.position
                yield record
            finished += reader.file.size

    def position(self) -> int:
        return self._position

    def sections(self) -> list[Section]:
        return [section for reader in self._readers for section in cut(reader)]


def _short_names(readers: list[FileReader]) -> list[str]:
    paths = [posixpath.normpath(reader.file.path) for reader in readers]
    folder = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    return [path.removeprefix(f"{folder}/") for path in paths]


def open_files(spec: str, options: ReadOptions, notices: Notices) -> Source:
    if hub.is_saved_dataset(Path(spec).expanduser()):
        return hub.open_saved_dataset(spec, options)
    readers = [FileReader(file, options, notices) for file in locate(spec, notices)]
    if options.describes_table and all(reader.kind == "text" for reader in readers):
        for reader in readers:  # Excel saves its tab-separated tables as .txt
            reader.kind = reader.kind_by_content("tsv")
    kinds = [reader.kind for reader in readers]
    # Names count only where they reach `meta`, so a renamed file is the same corpus.
    names = _short_names(readers) if "text" in kinds and len(readers) > 1 else None
    for reader, name in zip(readers, names or [], strict=False):
        reader.short_name = valid_text(name) if reader.kind == "text" else None
    files = _Files(readers)
    last = os.path.basename(os.path.abspath(spec.split("*")[0]))
    return Source(
        label="stdin" if spec == "-" else spec,
        stem="stdin" if spec == "-" else split_name(last)[0],
        content_id=[[reader.file.content_id for reader in readers], kinds, names],
        records=files.records,
        accepts=frozenset().union(*(_ACCEPTS[kind] for kind in set(kinds))),
        size=sum(reader.file.size for reader in readers),
        position=files.position,
        sections=files.sections,
    )
