"""Corpora: anything that a user names or passes becomes a stream of documents."""

import os

from tailwh.ingest.corpus import files, hub, memory
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.corpus.options import FIELD_OPTIONS, CorpusLike, ReadOptions
from tailwh.ingest.corpus.records import Source
from tailwh.ingest.options import flag_of
from tailwh.warehouse.errors import Notices, Notify, TailwhError


def open_corpus(corpus: CorpusLike, options: ReadOptions, notify: Notify) -> Corpus:
    if isinstance(corpus, Corpus):
        return corpus
    notices, options = Notices(notify), options.with_templates()
    return Corpus(open_source(corpus, options, notices), options, notices)


def open_source(corpus: CorpusLike, options: ReadOptions, notices: Notices) -> Source:
    if isinstance(corpus, os.PathLike):
        source = files.open_files(os.fspath(corpus), options, notices)
    elif not isinstance(corpus, str):
        source = memory.from_memory(corpus, options)
    elif corpus == "demo":
        source = memory.demo(options)
    elif corpus in hub.BUILT_IN or corpus.startswith("hf:"):
        source = hub.open_dataset(corpus, options, notices)
    else:
        source = files.open_files(corpus, options, notices)
    for name in options.given():
        if options.lines and name in FIELD_OPTIONS - source.accepts:
            raise TailwhError(f"{flag_of(name)} reads a table, and --lines does not. Give one.")
        if name not in source.accepts:
            raise TailwhError(f"{flag_of(name)} does not apply to {source.label}. Leave it out.")
    return source
