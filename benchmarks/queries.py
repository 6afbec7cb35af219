"""Queries on large synthetic warehouses, under a 4 GiB memory limit.

python benchmarks/queries.py FOLDER {scale,parts}

`scale` times every analysis on 10 and 100 million token rows: two runs, and pairs for one of them.
`parts` times a run of 10,000 parts before and after compaction. FOLDER keeps the warehouses.
"""

import argparse
import resource
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.layout import PAIR_LAYOUT, TOKEN_LAYOUT
from tailwh.service import Service
from tailwh.warehouse.sql import analyses
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage.outputs import Inventory, Output, initialise
from tailwh.warehouse.storage.parts import commit_part, to_table

DOCUMENT = 1000
POOL = 100_000
BARE = "SELECT sum(gold_logprob), sum(sample_logprob), sum(simpson), sum(doc) FROM tokens"


def pools():
    """Records from the real reducers. Parts draw from them at random, so compress as usual."""
    torch.manual_seed(0)
    q = torch.randn(POOL, 500) * torch.empty(POOL, 1).uniform_(1, 8)
    p, gold = q + torch.randn_like(q), torch.multinomial(q.softmax(1), 1)[:, 0]
    text = {"token_id": gold.numpy(), "token": [f" w{i}" for i in gold.tolist()]}
    text |= {"word": text["token"], "top1_token": text["token"]}
    uniform = torch.rand(POOL, dtype=torch.float64)
    model, oracle = (
        TOKEN_LAYOUT.to_columns(CPU.tokens(x, gold, uniform).numpy()) | text for x in (p, q)
    )
    pairs = PAIR_LAYOUT.to_columns(CPU.pairs(p, q, gold, 500, 1e-7).numpy())
    return [pa.table(columns) for columns in (model, oracle, pairs)]


def build(service, rows, part_rows, outputs=3):
    if Inventory(service.store).runs:
        return
    initialise(service.store)
    names = [{"run": "model"}, {"run": "oracle"}, {"run": "model", "oracle_run": "oracle"}]
    shared = {"format": 1, "id": "0", "tokenizer_id": "t", "corpus_id": "c", "support_floor": 1e-7}
    for name, pool in zip(names[:outputs], pools(), strict=False):
        output, rng = Output(service.store, shared | name).claim(), np.random.default_rng(0)
        kind = "pairs" if output.oracle_run else "tokens"
        for start in range(0, rows, part_rows):
            doc, pos = np.divmod(np.arange(start, start + part_rows), DOCUMENT)
            drawn = pool.take(rng.integers(POOL, size=part_rows))
            columns = dict(zip(drawn.column_names, drawn.columns, strict=True))
            columns |= {"doc": doc, "pos": pos, "context": pos + 1, "word_pos": pos}
            tables = {
                kind: to_table(kind, columns | {"byte_start": 4 * pos, "byte_end": 4 * pos + 4})
            }
            docs = doc[::DOCUMENT]
            if kind == "tokens":
                same = {"text": "word" * DOCUMENT, "prompt": None, "bytes": 4 * DOCUMENT}
                same |= {"meta": "{}", "all_rows": DOCUMENT, "text_id": "t"}
                documents = {key: [value] * len(docs) for key, value in same.items()}
                tables["documents"] = to_table(
                    "documents", documents | {"doc": docs, "first_row": docs * DOCUMENT}
                )
            record = {"start": start, "end": start + part_rows, "devices": [], "batch_tokens": 1}
            record |= {"documents": len(docs), "scored_documents": len(docs)}
            commit_part(service.store, output.folder, tables, record)
        output.ledger.set_corpus_rows(rows)


def seconds(service, sql, repeats=1, runs=None):
    """Everything but Python's start-up: listing the parts, making the views and the query."""

    def fetch(statement):
        statement.connection.execute("SET memory_limit = '4GiB'")
        return statement.cursor().fetchall()

    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        service.execute(Session(Inventory(service.store), runs), sql, fetch)
        times.append(time.perf_counter() - began)
    return min(times)


def scale(folder, names):
    services = [Service(folder / name, print) for name in ("10m", "100m")]
    for service, rows in zip(services, (5_000_000, 50_000_000), strict=True):
        build(service, rows, 1_000_000)
    print(f"{'seconds':26}{'10M':>7}{'100M':>7}{'ratio':>7}")
    cases = {"bare sum": BARE} | {name: f"FROM {name}()" for name in names or analyses.built_in()}
    for name, sql in cases.items():
        repeats = 3 if name in ("bare sum", "binned_gold_vs_expected") else 1
        small, large = (seconds(service, sql, repeats) for service in services)
        print(f"{name:26}{small:7.2f}{large:7.2f}{large / small:7.1f}", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


def parts(folder, _):
    shutil.rmtree(folder / "parts", ignore_errors=True)
    compact, scattered = Service(folder / "10m", print), Service(folder / "parts", print)
    build(compact, 5_000_000, 1_000_000)
    build(scattered, 10_000_000, 1000, outputs=1)
    sql = "FROM binned_gold_vs_expected()"
    print(f"10M rows in 10 parts: {seconds(compact, sql, 3):.2f} s")
    print(f"10M rows in 10,000 parts: {seconds(scattered, sql, 2):.2f} s")
    began = time.perf_counter()
    after = scattered.compact()[1]
    print(f"Compacted to {after} parts in {time.perf_counter() - began:.0f} s")
    print(f"10M rows after compaction: {seconds(scattered, sql, 3):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("benchmark", choices=["scale", "parts"])
    parser.add_argument("analyses", nargs="*")
    options = parser.parse_args()
    {"scale": scale, "parts": parts}[options.benchmark](options.folder, options.analyses)
