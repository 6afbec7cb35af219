"""Reading the file of an import, which needs no torch."""

from dataclasses import replace

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.jobs.imports.request import PROMPT_FIELD, ImportRequest
from tailwh.warehouse.errors import Notify


def open_records(request: ImportRequest, notify: Notify) -> Corpus:
    """Every record is read once, so that a broken one leaves no half-made run."""
    options = ReadOptions(
        ids_field=request.ids_field,
        prompt_ids_field=request.prompt_ids_field,
        logprobs_field=request.logprobs_field,
    )
    corpus = open_corpus(request.file, options, notify)
    if not request.prompt_ids_field and PROMPT_FIELD in corpus.fields:
        options = replace(options, prompt_ids_field=PROMPT_FIELD)
        corpus = Corpus(corpus.source, options, corpus.notices)
    elif not request.prompt_ids_field:
        notify(
            f"{corpus.label} has no {PROMPT_FIELD}, so the ids count as whole sequences, whose "
            "first token gets no row. If there was a prompt, name it with --prompt-ids-field."
        )
    for _ in corpus:
        pass
    return corpus
