"""An import is an ingest whose scores come with its documents."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.fill import Computation
from tailwh.ingest.jobs.imports.request import ImportRequest
from tailwh.ingest.jobs.outcome import Outcome
from tailwh.ingest.jobs.score.blocks import Outputs
from tailwh.ingest.jobs.score.command import Ingest
from tailwh.ingest.model.devices import Placement
from tailwh.ingest.model.engine import Engine, Model
from tailwh.ingest.model.hf.checkpoint import tokenizer_of
from tailwh.ingest.request import Request
from tailwh.ingest.types import Advance, Observer, Result, Scores, Task
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.store import Store

_LONGEST = 2**26  # more than a document can have, so that each is one window
_PADDING = 4096  # rows that a head may have beyond its tokenizer


@dataclass(kw_only=True)
class _Elsewhere(Model):
    """The model that gave the log-probabilities. Only its tokenizer is known."""

    engine = "imported"

    def load(self, placement: Placement, context: int, stack: ExitStack, notify: Notify) -> Engine:
        raise TailwhError(f"{self.label} was imported, so it has no model to run.")


class _Given:
    """The computation that only hands on what the windows carry."""

    def load(self, stack: ExitStack, notify: Notify, advance: Advance) -> Callable[[Task], Scores]:
        return partial(self._answer, advance)

    def _answer(self, advance: Advance, task: Task) -> Scores:
        rows = [np.arange(len(window.scored)) + window.row for window in task.windows]
        given = [w.given[-len(w.scored) :] for w in task.windows if w.given is not None]
        table = pa.table({"gold_logprob": np.concatenate([np.empty(0, np.float32), *given])})
        result = Result(np.concatenate([np.empty(0, np.int64), *rows]), table)
        advance(task.rows)
        return Scores("elsewhere", 0, {0: "imported"}, lambda: dict.fromkeys(task.wanted, result))


class _Import(Ingest):
    """It keeps nothing beside the tokens."""

    keeps_more = False

    def _computation(self, outputs: Outputs) -> Computation:
        return _Given()


def import_run(store: Store, asked: ImportRequest, corpus: Corpus, observer: Observer) -> Outcome:
    tokenizer = asked.tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = tokenizer_of(os.fspath(tokenizer), asked.trust_remote_code)
    model = _Elsewhere(
        label="imported",
        version=corpus.id,
        tokenizer=tokenizer,
        vocab_size=len(tokenizer) + _PADDING,
        parameters=0,
        variations={"engine": _Elsewhere.engine},
    )
    options = {"bos": False, "context": _LONGEST, "device": "cpu"}
    request = Request(model, name=asked.name, label=asked.label, **options)  # type: ignore[arg-type]
    return _Import(store, request, corpus, observer).run()
