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
from itertools import cycle
from pathlib import Path
from pydoc_data.topics import topics

SHARDS = 64
PART_MEGABYTES = 33  # four partitions
DOCUMENTS = 200_000
WORDS = " ".join(topics.values()).split()
CORES = sorted(os.sched_getaffinity(0))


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
    from tailwh import jobs
    from tailwh.ingest.allocator import tune_memory
    from tailwh.ingest.request import Request
    from tailwh.service import Service

    tune_memory()
    if settings.pop("stand_in"):
        from stand_in import StandIn

        from tailwh.ingest.jobs.score import command

        command.Scoring = StandIn
    service, clock = Service(settings.pop("warehouse"), print), Clock()
    settings["shard"] = tuple(settings.get("shard", (0, 1)))
    outcome = jobs.ingest(service, Request(device="cpu", **settings), clock)
    stored = sum(stat.size for stat in service.store.listing("parts").values())
    own = resource.getrusage(resource.RUSAGE_SELF)
    measured = {"rows": outcome.scored.rows, "working": time.monotonic() - clock.began}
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
        corpus = prose(folder, count * PART_MEGABYTES)
        result = measure(folder, corpus, cores=count, workers=count, keep="none")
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
    if sys.argv[1:2] == ["--ingest"]:
        ingest(json.loads(sys.argv[2]))
    else:
        main()
