"""Corpora that need no file: the demo, and what a Python caller passes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

from tailwh.ingest.corpus.documents import Record, Source
from tailwh.ingest.corpus.formats import read_batches
from tailwh.warehouse.errors import TailwhError

_DEMO_CHARACTERS = 3000


def demo() -> Source:
    from pydoc_data.topics import topics

    first_names = {text: name for name, text in reversed(topics.items())}
    records = [
        {"text": text, "topic": name}
        for name, text in topics.items()
        if first_names[text] == name and len(text) < _DEMO_CHARACTERS
    ]
    return from_memory(records, label="demo")


def from_memory(corpus: Any, label: str = "memory") -> Source:
    if isinstance(corpus, Mapping) or not isinstance(corpus, Iterable):
        raise TailwhError(
            f"A {type(corpus).__name__} is not a corpus. Pass a path, a list of strings or "
            "records, or one split of a data set."
        )
    is_dataset = hasattr(corpus, "with_format") and hasattr(corpus, "__len__")
    if not is_dataset and hasattr(corpus, "columns"):  # iterating a frame gives its columns
        raise TailwhError("Pass a data frame's text column, or its rows as a list of dicts.")
    items: Any = corpus if is_dataset else list(corpus)

    def records() -> Iterator[Record]:
        if is_dataset:
            return read_batches(items.with_format("arrow").iter(256), label)
        return ((f"Item {index} of the corpus", item) for index, item in enumerate(items))

    hasher = xxhash.xxh3_128()
    for _, record in records():
        hasher.update(ascii(record).encode() + b"\n")
    return Source(label, label, hasher.hexdigest(), records, size=len(items))
