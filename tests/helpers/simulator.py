"""Warehouses with known contents: given rows, or a simulated truth through the real reducer."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from scipy.special import log_softmax

from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.layout import PAIR_LAYOUT, SPECTRUM_LAYOUT, TOKEN_LAYOUT
from tailwh.ingest.score.batches import uniforms
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.spectra import tiers
from tailwh.warehouse.storage.outputs import Output, initialise
from tailwh.warehouse.storage.parts import SCHEMAS, commit_part
from tailwh.warehouse.storage.store import LocalStore


def _table(kind, columns, rows):
    """Only the given columns: the others read as NULL."""
    arrays = {k: np.full(rows, v) if np.isscalar(v) else v for k, v in columns.items()}
    return pa.table(arrays, schema=pa.schema(SCHEMAS[kind].field(name) for name in arrays))


def write_run(
    path,
    run,
    lengths,
    columns,
    *,
    meta=None,
    texts=None,
    logits=None,
    whole=None,
    ids=None,
    **manifest,
):
    """One complete run, or with `oracle_run` its pairs. With `logits`, it has spectra.

    `whole` has the documents' lengths without a limit. `ids` has their ids, each after a start
    token.
    """
    store, lengths = LocalStore(str(Path(path))), np.asarray(lengths)
    initialise(store)
    defaults = {"format": 1, "run": run, "id": digest(run)[:16], "model": run, "corpus": "given"}
    defaults |= {"tokenizer_id": "t", "corpus_id": "c", "context": 8, "stride": 8}
    output = Output(store, defaults | manifest).claim()
    rows, first_rows = int(lengths.sum()), np.cumsum(lengths) - lengths
    doc = np.repeat(np.arange(len(lengths)), lengths)
    keys = {"doc": doc, "pos": np.arange(rows) - first_rows[doc]}
    keys["pos"] = columns.get("pos", keys["pos"])
    if "oracle_run" in manifest:
        tables = {"pairs": _table("pairs", keys | columns, rows)}
    else:
        spans = {"byte_start": keys["pos"], "byte_end": keys["pos"] + 1, "context": keys["pos"] + 1}
        documents = {"doc": np.arange(len(lengths)), "first_row": first_rows, "all_rows": lengths}
        if whole is not None:  # only the last can be cut, since rows are numbered without holes
            documents["all_rows"] = np.r_[lengths[:-1], whole[-1]]
        documents |= {"text": texts or "", "text_id": texts or "same"}
        if ids:
            documents |= {"ids": ids, "intervals": [[1, len(own)] for own in ids]}
        documents["meta"] = list(map(json.dumps, meta)) if meta else "{}"
        tables = {
            "tokens": _table("tokens", keys | spans | columns, rows),
            "documents": _table("documents", documents, len(lengths)),
        }
    record = {"start": 0, "end": rows, "devices": ["cpu"], "batch_tokens": 1}
    record |= {"documents": len(lengths), "scored_documents": int((lengths > 0).sum())}
    commit_part(store, output.folder, tables, record)
    output.ledger.set_end(rows)
    if logits is not None:
        values = CPU.spectra(torch.from_numpy(logits.astype(np.float32))).numpy()
        columns = keys | SPECTRUM_LAYOUT.to_columns(values) | {"tier": tiers(doc, keys["pos"])}
        spectra = output.companion("spectra").claim()
        commit_part(store, spectra.folder, {"spectra": _table("spectra", columns, rows)}, record)
        spectra.ledger.set_end(rows)


def reduce_tokens(logits, gold, uniform):
    inputs = map(torch.from_numpy, (logits.astype(np.float32), gold, uniform))
    return TOKEN_LAYOUT.to_columns(CPU.tokens(*inputs).numpy()) | {"token_id": gold}


class World:
    """Zipf-like true distributions of varied steepness, and gold drawn from them."""

    def __init__(self, documents=100, length=300, width=300, seed=0):
        self.rng = np.random.default_rng(seed)
        self.lengths, rows = [length] * documents, documents * length
        steepness = self.rng.uniform(1.0, 3.0, (rows, 1))
        logits = -steepness * np.log(np.arange(1, width + 1)) + 0.3 * self.noise((rows, width))
        self.truth = log_softmax(self.rng.permuted(logits, axis=1), axis=1)
        self.gold = (self.truth + self.rng.gumbel(size=self.truth.shape)).argmax(1)
        self.uniform = uniforms(0, *np.divmod(np.arange(rows), length))

    def noise(self, shape):
        return self.rng.normal(size=shape)

    def mixed(self, share):
        return np.log((1 - share) * np.exp(self.truth) + share / self.truth.shape[1])

    def heated(self, temperature):
        return self.truth / temperature

    def disordered(self, below):
        """The truth's own probabilities, with those after rank `below` dealt out at random."""
        order = np.argsort(-self.truth, axis=1)
        shuffled = np.hstack([order[:, :below], self.rng.permuted(order[:, below:], axis=1)])
        logits = np.empty_like(self.truth)
        np.put_along_axis(logits, shuffled, np.take_along_axis(self.truth, order, 1), 1)
        return logits

    def write(self, path, run, logits, oracle_run=None, spectra=False, **facts):
        columns = reduce_tokens(logits, self.gold, self.uniform)
        write_run(path, run, self.lengths, columns, logits=logits if spectra else None, **facts)
        if oracle_run:
            both = [torch.from_numpy(x.astype(np.float32)) for x in (logits, self.truth)]
            records = CPU.pairs(*both, torch.from_numpy(self.gold), logits.shape[1], 1e-5)
            columns = PAIR_LAYOUT.to_columns(records.numpy())
            write_run(path, run, self.lengths, columns, oracle_run=oracle_run, support_floor=1e-5)
