"""The Triton reducers against eager torch, and a whole ingest, on random weights and text.

`make gpu` runs this. `--device cpu --tokens 4096` only tries the script out.
"""

import argparse
import tempfile
import time
from functools import partial

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.job import Job
from tailwh.ingest.kernels import reference
from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.model.devices import choose_chunk_rows, describe
from tailwh.ingest.request import Request
from tailwh.warehouse.storage.store import LocalStore

WIDTH = 50_257
NEO_125M = {"hidden_size": 768, "num_layers": 12, "num_heads": 12}


class Notices:
    notice = staticmethod(print)

    def stage(self, description):
        pass

    def progress(self, label, done, total):
        pass


def best_seconds(function):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        function().cpu()
        times.append(time.perf_counter() - began)
    return min(times)


def reducers(device, width):
    rows = choose_chunk_rows(device, width)
    p, noise = torch.randn(2, rows, width, device=device)
    p, q = 3 * p, 3 * p + noise
    gold, uniform = torch.randint(width, (rows,), device=device), torch.rand(rows, device=device)
    kernel = choose_reducer(device, width, print, pairs=True)
    for name, arguments in [
        ("tokens", (p, gold, uniform.double())),
        ("pairs", (p, q, gold, width, 1e-7)),
    ]:
        ours = best_seconds(partial(getattr(kernel, name), *arguments))
        eager = best_seconds(
            partial(getattr(reference, f"reduce_{name}"), *arguments, torch.float32)
        )
        print(
            f"{kernel.name} {name}, V={width}: {rows / ours:,.0f} rows/s, {eager / ours:.1f}x eager"
        )


def ingest(device, dtype, tokens):
    words = np.array([f"w{index}" for index in range(WIDTH)], object)
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "w1"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=words[-1])
    config = transformers.GPTNeoConfig(**NEO_125M, attention_types=[[["global", "local"], 6]])
    model = transformers.GPTNeoForCausalLM(config).to(device, dtype)
    ids = np.random.default_rng(0).integers(WIDTH - 1, size=(tokens // 2000, 2000))
    request = Request([model], [" ".join(words[row]) for row in ids], tokenizer=tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        corpus = open_corpus(request.corpus, request, print)
        outcome = Job(LocalStore(folder), request, corpus, Notices()).run()
    print(f"gpt-neo-125m, {dtype}: {outcome.rows_scored / outcome.scoring_seconds:,.0f} tokens/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", type=torch.device)
    parser.add_argument("--tokens", default=10_000_000, type=int)
    options = parser.parse_args()
    print(describe(options.device))
    for width in (WIDTH, 262_144):
        reducers(options.device, width)
    ingest(options.device, torch.float32, max(2000, options.tokens // 5))
    if options.device.type == "cuda":
        ingest(options.device, torch.bfloat16, options.tokens)
