"""What reading, tokenising and writing cost, and how well shards and workers divide that.

python benchmarks/scale.py FOLDER [--megabytes 1000] [--only writer|shard|workers|documents]

`writer` is one process on one core and on more. `shard` compares shard 63 of 64 with the whole
corpus, whose cost is extrapolated from a part. `workers` compares one worker on one core with two
on two. In all three, random scores stand in for the model. `documents` scores 200,000 one-word
documents with a tiny model. FOLDER keeps the corpora.
It needs Linux, two idle cores and no network.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from pydoc_data.topics import topics

SHARDS = 64
PART_MEGABYTES = 33  # four partitions
DOCUMENTS = 200_000
WORDS = " ".join(topics.values()).split()
CORES = sorted(os.sched_getaffinity(0))


def random_spectra(rng, rows):
    """With about 120 levels in the tail, as gpt-neo-125m's have."""
    import numpy as np

    from tailwh.ingest.kernels.layout import SPECTRUM_LAYOUT as layout

    values, levels = rng.random((rows, layout.width), np.float32), np.arange(160)
    centre, spread = rng.normal(55, 8, (rows, 1)), rng.normal(17, 2, (rows, 1))
    counts = rng.poisson(20_000 / spread * np.exp(-(((levels - centre) / spread) ** 2) / 2))
    layout.of(values, "tail_counts")[:] = np.pad(counts, [(0, 0), (0, 512 - len(levels))])
    layout.of(values, "tail_depths")[:] = np.arange(512) / 4
    layout.of(values, "head_depths").sort()
    layout.of(values, "top_ids")[:] *= 400
    return values


class StandIn:
    """A scorer that answers with random numbers, packed as a GPU hands them over."""

    def __init__(self):
        import numpy as np
        import pyarrow as pa

        from tailwh.ingest.kernels.layout import LAYOUTS

        rng, self._tables = np.random.default_rng(0), {}
        for kind, rows in {"tokens": 2**18, "boundaries": 2**18, "spectra": 2**14}.items():
            layout = LAYOUTS[kind]
            values = rng.random((rows, layout.width), np.float32)
            for column in layout.columns:
                layout.of(values, column.name)[:] *= -1 if column.bounds[1] == 0 else 1
            values = random_spectra(rng, rows) if kind == "spectra" else values
            copies = [pa.table(layout.to_columns(values))] * (2**18 // rows)
            self._tables[kind] = pa.concat_tables(copies)

    def score(self, task):
        import numpy as np

        from tailwh.ingest.stages import Result, Scores

        rows = np.arange(task.windows[0].row, task.windows[-1].row + len(task.windows[-1].scored))
        results = {m: Result(rows, self._tables[m.kind][: len(rows)]) for m in task.wanted}
        return Scores("", 1, {0: "float32"}, lambda: results)


def leave_out_the_model():
    from tailwh.ingest.score import engines, processes, workers

    engines.open_scorer = workers.open_scorer = contextmanager(lambda *_: (yield StandIn()))
    processes.WORKER_MODULE = Path(__file__).stem


class Clock:
    """An observer that notes when the work begins."""

    began = cpu_before = None

    def notice(self, message):
        pass

    def stage(self, description):
        pass

    def progress(self, label, done, total):
        if self.began is None:
            self.began, self.cpu_before = time.monotonic(), time.process_time()


def ingest(settings):
    """In a process of its own, as a user's command is."""
    os.sched_setaffinity(0, CORES[: settings.pop("cores")])
    from tailwh import ingesting
    from tailwh.ingest.allocator import tune_memory
    from tailwh.ingest.request import Request
    from tailwh.service import Service

    tune_memory()
    if settings.pop("stand_in"):
        leave_out_the_model()
    service, clock = Service(settings.pop("warehouse"), print), Clock()
    settings["shard"] = tuple(settings.get("shard", (0, 1)))
    outcome = ingesting.ingest(service, Request(device="cpu", **settings), clock)
    stored = sum(stat.size for stat in service.store.listing("parts").values())
    own = resource.getrusage(resource.RUSAGE_SELF)
    measured = {"rows": outcome.rows_scored, "working": time.monotonic() - clock.began}
    measured["working_cpu"] = time.process_time() - clock.cpu_before
    print(json.dumps(measured | {"stored": stored, "driver_cpu": own.ru_utime + own.ru_stime}))


def measure(folder, corpus, *, cores=1, stand_in=True, **options):
    shutil.rmtree(warehouse := folder / "warehouse", ignore_errors=True)
    model = folder / ("wide" if stand_in else "tiny")
    settings = {"warehouse": str(warehouse), "model": str(model), "corpus": str(corpus)}
    settings |= {"cores": cores, "stand_in": stand_in, **options}
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, __file__, "--ingest", json.dumps(settings)]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    shutil.rmtree(warehouse)
    return result | {"cpu": cpu, "wall": time.monotonic() - began}


def make_models(folder):
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    for name, size in (("wide", 32_000), ("tiny", 400)):
        if (folder / name).exists():
            continue
        backend = ByteLevelBPETokenizer()
        backend.train_from_iterator([" ".join(WORDS)], size, 1, False, ["<|endoftext|>"])
        shape = {"n_embd": 32, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
        config = transformers.GPT2Config(vocab_size=backend.get_vocab_size(), **shape)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder / name)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend._tokenizer, eos_token="<|endoftext|>"
        ).save_pretrained(folder / name)


def prose(folder, megabytes):
    """JSON Lines of documents of about 4,000 bytes."""
    if not (path := folder / f"prose-{megabytes}.jsonl").exists():
        starts = range(0, len(WORDS) - 1200, 13)
        texts = (" ".join(WORDS[start : start + 50 + start * 7 % 1150]) for start in starts)
        lines = cycle(json.dumps({"text": text}).encode() + b"\n" for text in texts)
        with path.with_suffix(".tmp").open("wb") as file:
            while file.tell() < megabytes * 10**6:
                file.write(next(lines))
        path.with_suffix(".tmp").rename(path)
    return path


def shard(folder, megabytes):
    from tailwh.ingest.corpus.options import ReadOptions
    from tailwh.ingest.corpus.sources import open_corpus

    path, began = prose(folder, megabytes), time.process_time()
    corpus = open_corpus(path, ReadOptions(), print)
    hashed = time.process_time()
    documents = corpus.partitions[-1].first_doc
    counted = time.process_time()
    print(f"{megabytes:,} MB in {len(corpus.partitions)} partitions, {documents:,} documents")
    print(f"  hashing   {megabytes / (hashed - began):9,.0f} MB per CPU-second")
    print(f"  counting  {megabytes / (counted - hashed):9,.0f} MB per CPU-second")

    start = measure(folder, prose(folder, PART_MEGABYTES), max_tokens=1)["cpu"]
    part = measure(folder, prose(folder, PART_MEGABYTES))
    work = part["cpu"] - start
    whole = start + work * megabytes / PART_MEGABYTES
    last = measure(folder, path, shard=[SHARDS - 1, SHARDS])
    print(f"  start-up  {start:9,.1f} CPU-seconds")
    print(
        f"  working   {part['rows'] / work:9,.0f} tokens per CPU-second, at "
        f"{PART_MEGABYTES * 1e6 / part['rows']:.1f} bytes of text and "
        f"{part['stored'] / part['rows']:.0f} stored bytes per token"
    )
    print(f"  whole     {whole:9,.1f} CPU-seconds, extrapolated from {PART_MEGABYTES} MB")
    print(f"  shard {SHARDS - 1}/{SHARDS} {last['cpu']:7,.1f} CPU-seconds", end=", ")
    print(f"{last['cpu'] / whole:.1%} of the whole (target: under 10%)")


def writer(folder, _):
    for keep in ("spectrum", "none"):
        for cores in sorted({1, 2, len(CORES)}):
            result = measure(folder, prose(folder, PART_MEGABYTES), cores=cores, keep=keep)
            rows = result["rows"]
            print(
                f"--keep {keep}, {cores} cores: {rows / result['working']:,.0f} tokens/s, "
                f"{rows / result['working_cpu']:,.0f} per CPU-second, "
                f"{result['stored'] / rows:.0f} bytes each"
            )


def workers(folder, _):
    """Each worker gets as much text in both, so that its start and its end weigh the same."""
    rates = []
    for count in (1, 2):
        result = measure(folder, prose(folder, count * PART_MEGABYTES), cores=count, workers=count)
        rates.append(result["rows"] / result["working"])
        print(
            f"--workers {count}: {rates[-1]:,.0f} tokens/s once started; the driver took "
            f"{result['driver_cpu']:.1f} of {result['cpu']:.1f} CPU-seconds"
        )
    print(f"  two give {rates[1] / rates[0]:.2f} times one (target: 1.7)")


def documents(folder, _):
    path = folder / "words.jsonl"
    words = (WORDS[n % len(WORDS)] for n in range(DOCUMENTS))
    path.write_text("".join(json.dumps({"text": word}) + "\n" for word in words))
    result = measure(folder, path, cores=2, stand_in=False)
    print(
        f"{DOCUMENTS:,} one-word documents, {result['rows']:,} tokens: {result['wall']:.1f} s, "
        f"{result['cpu']:.1f} CPU-seconds (target: 30 s)"
    )


def main():
    cases = {case.__name__: case for case in (writer, shard, workers, documents)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--only", choices=cases)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    make_models(arguments.folder)
    for name in [arguments.only] if arguments.only else cases:
        cases[name](arguments.folder, arguments.megabytes)


if __name__ == "__main__":
    if len(sys.argv) == 1 and __spec__:  # started by an ingest, as its worker
        from tailwh.ingest.score import processes

        leave_out_the_model()
        processes.main()
    elif sys.argv[1:2] == ["--ingest"]:
        ingest(json.loads(sys.argv[2]))
    else:
        main()
