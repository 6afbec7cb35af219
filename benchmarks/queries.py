"""Queries on large synthetic warehouses, under a 4 GiB memory limit.

python benchmarks/queries.py FOLDER {scale,labelled,parts,many}

`scale` times the analyses of scored text on 100 million token rows: two runs, and pairs for one of
them. It leaves out those that would return all the rows. Of the spectra it writes only the tiers
that a thinned query reads, which saves 25 GB. `labelled` times a million short documents of two
classes. `parts` times a run of 10,000 parts before and after compaction, and `many` two commands on
200 runs. FOLDER keeps the warehouses.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from tailwh import upkeep
from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.layout import PAIR_LAYOUT, SPECTRUM_LAYOUT, TOKEN_LAYOUT
from tailwh.service import Service
from tailwh.warehouse.spectra import tiers
from tailwh.warehouse.sql import analyses
from tailwh.warehouse.sql.session import Session
from tailwh.warehouse.storage.outputs import Inventory, Output, initialise
from tailwh.warehouse.storage.parts import commit_part, to_table

DOCUMENT = 1000
POOL = 100_000
BARE = "SELECT sum(gold_logprob), sum(sample_logprob), sum(simpson), sum(doc) FROM tokens"
LEFT_OUT = ("words", "training", "choices", "detection")
SUBSETS = ["\"by\" := 'label'", "\"where\" := 'context > 256'", "baseline := 'oracle'"]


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
    # About as many levels as a real model has.
    spectra = SPECTRUM_LAYOUT.to_columns(CPU.spectra(torch.randn(POOL // 50, 20_000) * 3).numpy())
    return [pa.table(columns) for columns in (model, oracle, pairs, spectra)]


def documents(docs, length):
    same = {"text": "word " * (4 * length // 5), "prompt": None, "bytes": 4 * length}
    same |= {"source": None, "ids": None, "intervals": None, "all_rows": length}
    columns = {key: [value] * len(docs) for key, value in same.items()}
    columns["text_id"] = [str(doc) for doc in docs]
    columns["meta"] = [f'{{"label": {doc % 2}}}' for doc in docs]
    return to_table("documents", columns | {"doc": docs, "first_row": docs * length})


def fill(output, pool, rows, part_rows, seed=0, length=DOCUMENT):
    rng, kind = np.random.default_rng(seed), output.kind
    for start in range(0, rows, part_rows):
        row = np.arange(start, start + part_rows)
        if kind == "spectra" and rows > 10**7:
            row = row[tiers(*np.divmod(row, length)) >= 2]
        doc, pos = np.divmod(row, length)
        drawn = pool.take(rng.integers(len(pool), size=len(row)))
        columns = dict(zip(drawn.column_names, drawn.columns, strict=True))
        columns |= {"doc": doc, "pos": pos, "context": pos + 1, "word_pos": pos, "row": row}
        columns |= {"byte_start": 4 * pos, "byte_end": 4 * pos + 4, "tier": tiers(doc, pos)}
        tables, docs = {kind: to_table(kind, columns)}, np.unique(doc)
        if kind == "tokens":
            tables["documents"] = documents(docs, length)
        record = {"start": start, "end": start + part_rows, "devices": [], "batch_tokens": 1}
        record |= {"documents": len(docs), "scored_documents": len(docs)}
        commit_part(output.store, output.folder, tables, record)
    output.ledger.set_end(rows)


def claim(service, **names):
    shared = {"format": 2, "id": "0", "tokenizer_id": "t", "corpus_id": "c", "support_floor": 1e-7}
    shared |= {"model": "m", "corpus": "c", "context": 1024, "stride": 1024, "parameters": 1}
    initialise(service.store)
    return Output(service.store, shared | names).claim()


def build(service, rows, part_rows, alone=False):
    if Inventory(service.store).runs:
        return
    model, oracle, pairs, spectra = pools()
    for name, pool in [("model", model), ("oracle", oracle)][: 1 if alone else 2]:
        run = claim(service, run=name)
        fill(run, pool, rows, part_rows)
        if not alone:
            fill(run.companion("spectra").claim(), spectra, rows, part_rows)
    if not alone:
        fill(claim(service, run="model", oracle_run="oracle"), pairs, rows, part_rows)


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


def measure(service, calls):
    for call in calls:
        repeats = 3 if call in (BARE, "FROM binned_gold_vs_expected()") else 1
        print(f"{seconds(service, call, repeats):7.2f} s  {call}", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


def scale(folder, names):
    service = Service(folder / "100m", lambda _: None)
    build(service, 50_000_000, 1_000_000)
    of_text = [name for name, one in analyses.built_in().items() if one.group not in LEFT_OUT]
    calls = [f"FROM {name}()" for name in names or of_text]
    measure(service, [BARE, *calls, *(f"FROM summary({option})" for option in SUBSETS)])


def labelled(folder, _):
    service = Service(folder / "labelled", lambda _: None)
    if not Inventory(service.store).runs:
        fill(claim(service, run="model"), pools()[0], 40_000_000, 1_000_000, length=40)
    measure(service, ["FROM separation()", "FROM summary(\"by\" := 'label')"])


def parts(folder, _):
    shutil.rmtree(folder / "parts", ignore_errors=True)
    scattered = Service(folder / "parts", print)
    build(scattered, 10_000_000, 1000, alone=True)
    sql = "FROM binned_gold_vs_expected()"
    print(f"10M rows in 10,000 parts: {seconds(scattered, sql, 2):.2f} s")
    began = time.perf_counter()
    after = upkeep.compact(scattered)[1]
    print(f"Compacted to {after} parts in {time.perf_counter() - began:.0f} s")
    print(f"10M rows after compaction: {seconds(scattered, sql, 3):.2f} s")


def many(folder, _):
    service = Service(folder / "many", print)
    if not Inventory(service.store).runs:
        model, _, _, spectra = pools()
        for number in range(200):
            run = claim(service, run=f"run {number}", parameters=number + 1)
            fill(run, model, 3000, 3000, number)
            fill(run.companion("spectra").claim(), spectra, 3000, 3000, number)
    service.refresh_catalog()  # as each ingest would have done
    for command in (["runs"], ["report", "-o", folder / "report.html"]):
        began, program = time.perf_counter(), [sys.executable, "-m", "tailwh"]
        subprocess.run(
            [*program, *command, "--warehouse", folder / "many"], check=True, capture_output=True
        )
        print(f"tailwh {command[0]}: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("benchmark", choices=["scale", "labelled", "parts", "many"])
    parser.add_argument("analyses", nargs="*")
    options = parser.parse_args()
    benchmarks = {"scale": scale, "labelled": labelled, "parts": parts, "many": many}
    benchmarks[options.benchmark](options.folder, options.analyses)
