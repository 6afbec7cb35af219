"""Keeps today's rows out of a run of format 2, whose release read some documents otherwise.

The run's stored ids tell whether it did. If so, the command gets another identity.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.jobs.stored import records
from tailwh.ingest.readers import Reader
from tailwh.ingest.text.planner import Planner
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import Notify
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.store import Store

REREAD = {"reading": 3}


def key_of(ids: Ints | list[int], edges: Iterable[int] = ()) -> int:
    return hash((np.asarray(ids, np.int64).tobytes(), *edges))


def was_misread(run: Output, stored: Iterable[int], today: Iterable[int], notify: Notify) -> bool:
    """Each is a key for every document. Reading stops once all the stored ones are found."""
    if run.manifest["format"] != 2 or not (unmatched := set(stored)):
        return False
    for key in today:
        unmatched.discard(key)
        if not unmatched:
            return False
    notify(f"Release 0.2 gave the model other tokens for {run.run}, so it is not extended.")
    return True


def _misread(run: Output, reader: Reader, corpus: Corpus, notify: Notify) -> bool:
    stored = (key_of(r["ids"], r["intervals"]) for r in records(run, "ids", "intervals"))
    sequences = Planner(reader.tokenizer, reader.windowing, 1).numbered(corpus, 0, 0, 0)
    today = (key_of(s.ids, np.ravel(s.intervals).tolist()) for s in sequences)
    return was_misread(run, stored, today, notify)


def fit_to_old_runs(
    readers: list[Reader],
    corpus: Corpus,
    store: Store,
    run_id: Callable[[Reader], str],
    notify: Notify,
) -> list[Reader]:
    if not (corpus.options.messages_field or corpus.options.word_field):
        return readers
    runs, fitted = Inventory(store).runs.values(), []
    for reader in readers:
        variations = reader.windowing.variations | REREAD
        marked = reader._replace(windowing=replace(reader.windowing, variations=variations))
        plain_id, marked_id = run_id(reader), run_id(marked)
        same = (run for run in runs if run.manifest["id"] == plain_id)
        is_begun = any(run.manifest["id"] == marked_id for run in runs)
        differs = is_begun or any(_misread(run, reader, corpus, notify) for run in same)
        fitted.append(marked if differs else reader)
    return fitted
