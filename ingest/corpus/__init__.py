"""Corpora: anything that a user names or passes becomes a stream of documents."""

import os
from collections.abc import Iterable
from typing import Any

from tailwh.ingest.corpus import files, hub, memory
from tailwh.ingest.corpus.documents import Corpus, ReadOptions
from tailwh.warehouse.errors import Notify, TailwhError

CorpusLike = str | os.PathLike[str] | Iterable[Any]


def open_corpus(corpus: CorpusLike, options: ReadOptions, notify: Notify) -> Corpus:
    if isinstance(corpus, os.PathLike):
        source = files.open_files(os.fspath(corpus), options, notify)
    elif not isinstance(corpus, str):
        source = memory.from_memory(corpus)
    elif corpus == "demo":
        source = memory.demo()
    elif corpus in hub.BUILT_IN or corpus.startswith("hf:"):
        source = hub.open_dataset(corpus, options)
    else:
        source = files.open_files(corpus, options, notify)
    for name, value in vars(options).items():
        if value and name not in source.accepts:
            flag = "--" + name.replace("_", "-")
            raise TailwhError(f"{flag} does not apply to {source.label}. Leave it out.")
    return Corpus(source, options, notify)
