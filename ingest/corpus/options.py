"""How a corpus is read. Those that are set are part of its identity."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from tailwh.ingest.options import Option, Options

CorpusLike = str | os.PathLike[str] | Iterable[Any]
Name = str | None


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    text_field: Annotated[Name, Option("Corpus", "F", "The field to score: text.")] = None
    prompt_field: Annotated[
        Name, Option("Corpus", "F", "A field that is context only and gets no rows.")
    ] = None
    lines: Annotated[bool, Option("Corpus", None, "Each non-empty line of text is a document.")] = (
        False
    )
    encoding: Annotated[Name, Option("Corpus", "E", "The files' encoding: UTF-8.")] = None
    config: Annotated[Name, Option("Corpus", "NAME", "A data set's configuration.")] = None
    split: Annotated[Name, Option("Corpus", "NAME", "A data set's split.")] = None

    def given(self) -> dict[str, object]:
        names = ReadOptions.__dataclass_fields__
        return {name: getattr(self, name) for name in names if getattr(self, name)}
