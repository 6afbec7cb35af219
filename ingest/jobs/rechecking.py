"""Before a user's code reuses stored rows, some of those very rows are computed again.

Code can depend on what no fingerprint sees, such as a file. Each way in which the same code has
acted is a variant, which joins the identity of its runs. The first variant is None.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from tailwh.ingest.jobs.stored import StoredSequences, row_numbers
from tailwh.ingest.model.engine import Model
from tailwh.ingest.model.function import Function
from tailwh.ingest.model.hf.checkpoint import Checkpoint
from tailwh.ingest.readers import Reader
from tailwh.ingest.score.scorer import Scoring
from tailwh.ingest.text.planner import windows_of
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Measure, Scores, Task, TokenSequence, Window
from tailwh.warehouse.errors import ignore
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.identity import model_id
from tailwh.warehouse.storage.ledger import Commit
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.store import Store

Values = NDArray[np.float64]  # a line for each row

_TOKENS = Measure("tokens", (0,))
# The last four move with tokens that are too improbable to move the others.
_COMPARED = ["gold_logprob", "entropy", "support_size", "min_logprob", "mean_logprob", "logprob_sd"]
_PICKED_ROWS = 128  # in each of a run's first, middle and last parts
_READ_TOKENS, _FEWEST_TOKENS = 8192, 1024  # for all runs of a variant, and for each of them
_GOLDEN = (5**0.5 - 1) / 2


class Tolerance(NamedTuple):
    """A tolerance says how far rounding may move a log-probability."""

    nats: float
    is_same_device: bool

    @classmethod
    def of(cls, dtype: str, commit: Commit, scores: Scores) -> "Tolerance":
        is_same = commit.summary["devices"] == [scores.device]
        if dtype == "float32":
            return cls(1e-3 if is_same else 2e-3, is_same)
        return cls(0.05 if is_same else 0.25, is_same)

    def agree(self, ours: Values, theirs: Values) -> NDArray[np.bool_]:
        """Says for each row whether the two values agree."""
        return np.asarray(np.isclose(ours, theirs, 1e-5, self.nats, equal_nan=True).all(1))


def values_of(table: pa.Table, names: list[str]) -> Values:
    return np.column_stack([table[name].to_numpy().astype(np.float64) for name in names])


def choose_variant(
    stored: Mapping[str | None, list[Output]], holds: Callable[[list[Output]], bool]
) -> str | None:
    """Gives the first variant whose runs still hold, or a free name.

    All shards of a command find the same.
    """
    with torch.random.fork_rng([]):
        for variant, runs in stored.items():
            if holds(runs):
                return variant
    names = (digest(number)[:8] if number else None for number in count())
    return next(name for name in names if name not in stored)


def _windowing_of(run: Output, ours: Windowing) -> Windowing:
    manifest = run.manifest
    return replace(
        ours,
        context=manifest["context"],
        stride=manifest["stride"],
        prefix=tuple(manifest["prefix"]),
        prefix_every_window=manifest["start_every_window"],
    )


def _window_of(row: int, sequence: TokenSequence, windowing: Windowing, *, drawn: bool) -> Window:
    """Rebuilds the very input that gave this row.

    For a drawn token, the model had seen no later one.
    """
    if drawn:
        step = row - sequence.first_row
        end = sequence.intervals[0][0] + step + 1
        window = Window(sequence.ids[:end], np.array([end - 2]), True, sequence.doc, step, row)
    else:
        window = next(w for w in windows_of(sequence, windowing) if row < w.row + len(w.scored))
    tokens, prefix = window.tokens.copy(), windowing.prefix if window.prefixed else ()
    tokens[: len(prefix)] = prefix
    return window._replace(tokens=tokens, prefixed=False)


def _picks(commit: Commit, table: pa.Table) -> Iterator[tuple[int, int]]:
    """Picks rows, each with the first row of its document. Any number of them are spread evenly."""
    rows, docs = row_numbers(commit, table), table["doc"].to_numpy()
    spread = (np.arange(_PICKED_ROWS) * _GOLDEN % 1 * len(rows)).astype(np.int64)
    for index in dict.fromkeys([len(rows) - 1, *spread.tolist()]):
        first = int(np.searchsorted(docs, docs[index]))
        yield int(rows[index]), int(rows[first] if first else commit.summary["first_doc_row"])


class _Rescoring:
    """Scores stored rows again with one model, which is loaded only if there are any."""

    def __init__(self, reader: Reader, inventory: Inventory, device: str, stack: ExitStack) -> None:
        self._reader, self._inventory = reader, inventory
        self._load = cache(partial(self._scorer, device, stack))

    def _scorer(self, device: str, stack: ExitStack, context: int) -> Callable[[Task], Scores]:
        reader = self._reader._replace(windowing=replace(self._reader.windowing, context=context))
        return Scoring([reader], [_TOKENS], device).load(stack, ignore, lambda _: None)

    def _was_drawn(self, run: Output) -> bool:
        """An oracle goes along with the drawing. Judges read whole samples."""
        name, *_ = (run.manifest.get("variations") or {}).get("oracle_of", [run.run])
        return bool(self._inventory.runs.get(name, run).manifest.get("sampler"))

    def _windows(self, run: Output, commit: Commit, table: pa.Table, tokens: int) -> list[Window]:
        sequences, drawn = StoredSequences(run), self._was_drawn(run)
        windowing, windows = _windowing_of(run, self._reader.windowing), list[Window]()
        for row, first_row in _picks(commit, table):
            if any(window.row <= row < window.row + len(window.scored) for window in windows):
                continue
            for sequence in sequences.within(first_row, first_row + 1):
                if sequence.rows:
                    windows.append(_window_of(row, sequence, windowing, drawn=drawn))
            if sum(window.length for window in windows) >= tokens:
                break
        return sorted(windows, key=lambda window: window.row)

    def _part_holds(self, run: Output, commit: Commit, tokens: int, context: int) -> bool:
        table = read_part(run.ledger, commit, "tokens", ["row", "doc", *_COMPARED])
        if not (windows := self._windows(run, commit, table, tokens)):
            return True
        task = Task(windows, {_TOKENS: [(commit.start, commit.end)]}, 0)

        def compute() -> tuple[NDArray[np.int64], Values, Tolerance]:
            scores = self._load(context)(task)
            rows, found = scores.result(_TOKENS, commit.start, commit.end)
            tolerance = Tolerance.of(self._reader.model.dtype, commit, scores)
            return rows, values_of(found, _COMPARED), tolerance

        rows, ours, tolerance = compute()
        theirs = values_of(table.take(row_numbers(commit, table).searchsorted(rows)), _COMPARED)
        if tolerance.agree(ours, theirs).all():
            return True
        return not tolerance.agree(ours, compute()[1]).all()  # random code never repeats itself

    def holds(self, runs: list[Output]) -> bool:
        tokens = max(_FEWEST_TOKENS, _READ_TOKENS // len(runs))
        context = max(run.manifest["context"] for run in runs)
        for run in runs:
            if run.manifest["vocab_size"] != self._reader.model.vocab_size:
                return False
            filled = [commit for commit in run.ledger.live if commit.rows]
            chosen = [filled[index] for index in sorted({0, len(filled) // 2, len(filled) - 1})]
            if not all(self._part_holds(run, c, tokens // len(chosen), context) for c in chosen):
                return False
        return True


def _runs_users_code(model: Model) -> bool:
    return isinstance(model, Function) or (isinstance(model, Checkpoint) and model.edits.runs_code)


def _runs_of(model: Model, inventory: Inventory, corpus_id: str) -> dict[str | None, list[Output]]:
    """Gives each variant's runs on this corpus, which come first, or else its latest run."""
    here: dict[str | None, list[Output]] = {}
    elsewhere = {}
    for run in sorted(inventory.runs.values(), key=lambda run: run.manifest.get("created", "")):
        manifest = run.manifest
        variations: dict[str, Any] = dict(manifest.get("variations") or {})
        variant = variations.pop("behaviour", None)
        code_id = model_id(manifest.get("model_revision"), manifest.get("dtype"), variations)
        if code_id == model.id and not run.is_old and run.ledger.rows:
            if corpus_id in (manifest["corpus_id"], manifest.get("prompts_corpus_id")):
                here.setdefault(variant, []).append(run)
            else:
                elsewhere[variant] = [run]
    return here | {variant: runs for variant, runs in elsewhere.items() if variant not in here}


def recognise_behaviour(readers: list[Reader], store: Store, corpus_id: str, device: str) -> None:
    """A model whose code acts otherwise than in a stored run is another model."""
    for reader in (reader for reader in readers if _runs_users_code(reader.model)):
        model, inventory = reader.model, Inventory(store)
        with ExitStack() as stack:
            rescoring = _Rescoring(reader, inventory, device, stack)
            variant = choose_variant(_runs_of(model, inventory, corpus_id), rescoring.holds)
        if variant:
            model.label += f"-{variant[:4]}"
            model.variations["behaviour"] = variant
