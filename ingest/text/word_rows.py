"""Documents that came as one word per row. Every row can be given back, scored or not."""

import json

import numpy as np
import pyarrow as pa

from tailwh.ingest.text.rows import Stretches, WordEnds
from tailwh.ingest.types import Columns, Document


def given_ends(documents: list[Document], stretches: Stretches) -> WordEnds:
    """A row's word is a word, even with a space in it."""
    ends: list[int] = []
    before = []
    for index, end in zip(stretches.document.tolist(), stretches.origin.tolist(), strict=True):
        before.append(len(ends))
        document, done = documents[index], 0
        for word in (document.words or [])[:-1]:
            reached = document.text.index(word.text, done) + len(word.text)
            end += len(document.text[done:reached].encode())
            done = reached
            ends.append(end)
    return WordEnds(np.array(ends, np.int64), np.array(before, np.int64))


def attach(documents: list[Document], stretches: Stretches, columns: Columns) -> list[Document]:
    """Puts each word's fields on its last token. A word with no surprisal goes to its document."""
    owners = np.repeat(stretches.document, stretches.last - stretches.first)
    places = columns["word_pos"]
    lasts = (places != np.append(places[1:], -1)) | (owners != np.append(owners[1:], -1))
    spelt = columns["word"].to_pylist()
    metas: list[str | None] = [None] * len(places)
    scored: list[set[int]] = [set() for _ in documents]
    found = np.stack([np.flatnonzero(lasts), owners[lasts], places[lasts]], axis=1)
    for row, owner, place in found.tolist():
        word = (documents[owner].words or [])[place]
        is_whole = bool(spelt[row]) and spelt[row] == word.text.strip()
        spelt[row], metas[row] = word.text if is_whole else None, word.meta
        if is_whole:
            scored[owner].add(place)
    columns["word"] = pa.array(spelt, pa.large_string())
    columns["word_meta"] = pa.array(metas, pa.large_string())
    return list(map(_with_unscored, documents, scored))


def _with_unscored(document: Document, scored: set[int]) -> Document:
    unscored = [
        {"word_pos": place, "word": word.text, "meta": json.loads(word.meta)}
        for place, word in enumerate(document.words or [])
        if place not in scored
    ]
    if not unscored:
        return document
    meta = json.loads(document.meta) | {"unscored_words": unscored}
    return document._replace(meta=json.dumps(meta, ensure_ascii=False))
