"""Rates on a GPU, with random weights and no network. `make gpu` runs this.

python benchmarks/gpu.py [CASE ...] [--device cpu]

A job's rate covers reading, tokenising, scoring, and committing the default outputs, but not
loading. Each case has a process of its own, so that one failure hides no other result.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

DOCUMENT = 2000  # tokens
NEO = {
    "model_type": "gpt_neo",
    **{"vocab_size": 50_257, "hidden_size": 768, "num_layers": 12, "num_heads": 12},
    **{"attention_types": [[["global", "local"], 6]], "window_size": 256},
}
LLAMA = {
    "model_type": "llama",
    **{"vocab_size": 128_256, "hidden_size": 4096, "num_hidden_layers": 32},
    **{"intermediate_size": 14_336, "num_attention_heads": 32, "num_key_value_heads": 8},
    "max_position_embeddings": 8192,
}
# The shape, the type in which its weights are published, and the tokens to time in each dtype.
MODELS = {
    "gpt-neo-125m": (NEO, "float32", {"float32": 3_000_000, "bfloat16": 12_000_000}),
    "llama-8b": (LLAMA, "bfloat16", {"float32": 200_000, "bfloat16": 400_000}),
}
REHEARSED = {"vocab_size": 4000, "hidden_size": 96, "intermediate_size": 128}
REHEARSED |= {"num_attention_heads": 6, "num_key_value_heads": 2}
PARTS = {
    "reducers": ("reduce_", "_bins"),
    "attention": ("flash", "fmha"),
    "splitting": ("write_parts",),
    "products": ("gemm", "nvjet", "cutlass", "mm"),
    "copies to the host": ("DtoH",),
}


class Observer:
    """Calls `on_start` when the model is loaded and checked."""

    def __init__(self, on_start=None):
        self._on_start = on_start

    def notice(self, message):
        print(f"  {message}")

    def stage(self, description):
        pass

    def progress(self, label, done, total):
        if on_start := vars(self).pop("_on_start", None):
            on_start()


def show(subject, text):
    print(f"  {subject:34}{text}")


def best_seconds(function):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return min(times)


def kernels(device):
    import torch

    from tailwh.ingest.kernels.choice import choose_reducer
    from tailwh.ingest.model.devices import choose_chunk_rows, describe

    print(f"Reducers on {describe(device)}, in rows per second")
    for width in (50_257, 128_256, 262_144) if device.type == "cuda" else (4000,):
        rows, kernel = (
            choose_chunk_rows(device, width),
            choose_reducer(device, width, print, pairs=True),
        )
        p = 3 * torch.randn(rows, width, device=device)
        q, gold = p + torch.randn_like(p), torch.randint(width, (rows,), device=device)
        uniform = torch.rand(rows, device=device, dtype=torch.float64)
        classes = torch.randint(3, (width,), device=device, dtype=torch.int8)

        def rate(function, *arguments, rows=rows, p=p):
            return rows / best_seconds(lambda: (function(*arguments), p[0, 0].item()))

        kinds = ["tokens", "boundaries", "spectra"]
        plain = rate(kernel.of_one_model, kinds[:2], p, gold, uniform, classes)
        usual = rate(kernel.of_one_model, kinds, p, gold, uniform, classes)
        pairs = rate(kernel.pairs, p, q, gold, width, 1e-7)
        rates = f"{plain:,.0f}; with spectra {usual:,.0f}; pairs {pairs:,.0f}"
        show(f"{kernel.name}, {width:,} logits", rates)


@cache
def tokenizer():
    import transformers
    from scale import WORDS
    from tokenizers import ByteLevelBPETokenizer

    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator([" ".join(WORDS)], 4000, 1, False, ["<|endoftext|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, eos_token="<|endoftext|>"
    )


@cache
def passages():
    from scale import WORDS

    ids = tokenizer().backend_tokenizer.encode(" ".join(WORDS)).ids
    return [ids[start : start + DOCUMENT] for start in range(0, len(ids) - DOCUMENT, 499)]


def random_model(shape, published, device):
    """Its logits are as spread out as a real model's, since a spectrum's cost follows that."""
    import torch
    import transformers

    from tailwh.ingest.model.hf import hub_kernels

    config = transformers.AutoConfig.for_model(**shape, bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    with device, torch.no_grad():
        model = hub_kernels.imported_offline("AutoModelForCausalLM", config).from_config(config)
        *_, norm = (m for m in model.modules() if type(m).__name__.endswith("Norm"))
        norm.weight *= 3 / (config.initializer_range * config.hidden_size**0.5)
        for weight in model.parameters():
            weight.copy_(weight.to(getattr(torch, published)))
    return model.eval()


def ingest(model, tokens, observer, **options):
    from tailwh.ingest.corpus.sources import open_corpus
    from tailwh.ingest.jobs.score.command import Ingest
    from tailwh.ingest.request import Request
    from tailwh.warehouse.storage.store import LocalStore

    lines = [json.dumps({"text": text}) + "\n" for text in tokenizer().batch_decode(passages())]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus.jsonl")
        path.write_text("".join(lines[n % len(lines)] for n in range(tokens // DOCUMENT)))
        request = Request(model, path, tokenizer=tokenizer(), **options)
        corpus = open_corpus(path, request, print)
        outcome = Ingest(LocalStore(f"{folder}/warehouse"), request, corpus, observer).run()
    return outcome.scored.rows / outcome.scored.seconds


def plain_loop(model):
    """The loss alone, by transformers, on ids that are ready on the device."""
    import torch

    ids = torch.tensor(passages()[: 4 if model.device.type == "cuda" else 1], device=model.device)
    with torch.inference_mode():
        return ids.numel() / best_seconds(
            lambda: model(ids, labels=ids, use_cache=False).loss.item()
        )


def profile(model, tokens):
    import torch
    from torch.profiler import ProfilerActivity

    on_gpu = model.device.type == "cuda"
    profiler = torch.profiler.profile(
        activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU], acc_events=True
    )
    ingest(model, tokens, Observer(profiler.start))
    profiler.stop()
    times = Counter()
    for event in profiler.key_averages():
        parts = (part for part, words in PARTS.items() if any(w in event.key for w in words))
        spent = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        times[next(parts, "the rest")] += spent / tokens
    shares = ", ".join(f"{part} {spent / times.total():.0%}" for part, spent in times.most_common())
    return f"{times.total():.3g} µs per token: {shares}"


def error(model):
    """The mean total variation from float64: of our logits, and of the model's own in float32."""
    import torch

    from tailwh.ingest.model.engine import load_models
    from tailwh.ingest.model.hf import checkpoint, probes

    ids = torch.tensor([passages()[0][:512]], device=model.device)
    opened = [checkpoint.from_memory(model, tokenizer(), None)]
    with torch.inference_mode():
        truth, own = probes.float64_logits(model, ids)[0], model(ids).logits[0]
        with ExitStack() as undo:
            (engine,) = load_models(opened, str(model.device), 2048, undo, print)
            ours = engine.logits(engine.body(ids)[0])
    ours, own = (probes.distance(logits.double(), truth) for logits in (ours, own))
    return f"{ours:.1e} in {engine.arithmetic}, and {own:.1e} by transformers"


def generate(model):
    from tailwh.ingest.corpus.sources import open_corpus
    from tailwh.ingest.jobs.generate.command import Generation
    from tailwh.ingest.jobs.generate.request import GenerationRequest
    from tailwh.warehouse.storage.store import LocalStore

    on_gpu = model.device.type == "cuda"
    prompts = tokenizer().batch_decode([ids[:32] for ids in passages()[: 128 if on_gpu else 2]])
    options = {"sampler": "top_p=0.9", "samples": 2, "new_tokens": 32 if on_gpu else 4}
    request = GenerationRequest(model, prompts, tokenizer=tokenizer(), **options)
    with tempfile.TemporaryDirectory() as folder:
        corpus = open_corpus(prompts, request, print)
        outcome = Generation(LocalStore(folder), request, corpus, Observer()).run()
    return outcome.drawn.rows / outcome.drawn.seconds


def attempt(subject, measure):
    try:
        result = measure()
    except Exception as failure:
        show(subject, f"FAILED: {failure!r}")
        return False
    show(subject, result if isinstance(result, str) else f"{result:,.0f} tokens/s")
    return True


def jobs(name, device):
    import torch

    from tailwh.ingest.allocator import tune_memory
    from tailwh.ingest.model.hf import in_memory

    tune_memory()
    in_memory.weights_version = lambda *_: "random"  # hashing 32 GB for each job would take minutes
    shape, published, sizes = MODELS[name]
    if device.type != "cuda":
        shape = shape | {key: size for key, size in REHEARSED.items() if key in shape}
        sizes = dict.fromkeys(sizes, DOCUMENT)
    model, passed = random_model(shape, published, device), []
    for dtype, tokens in sizes.items():
        print(f"{name}, {model.num_parameters() / 1e6:,.0f}M parameters, in {dtype}")
        for weight in model.parameters():  # not its buffers, as when it is loaded in that dtype
            weight.data = weight.data.to(getattr(torch, dtype))
        measures = {
            f"ingest of {tokens:,} tokens": partial(ingest, model, tokens, Observer()),
            "a plain loss-only loop": partial(plain_loop, model),
            "the device's time": partial(profile, model, max(DOCUMENT, tokens // 6)),
            "generate, with top-p": partial(generate, model),
        }
        if dtype == "float32":
            measures["total variation from float64"] = partial(error, model)
        passed += [attempt(*measure) for measure in measures.items()]
    return all(passed)


def main():
    cases = ["kernels", *MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of: {', '.join(cases)}")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    if len(options.cases) != 1:
        command = [sys.executable, __file__, "--device", options.device]
        return max(abs(subprocess.call([*command, case])) for case in options.cases or cases)
    import torch

    (case,), device = options.cases, torch.device(options.device)
    return kernels(device) if case == "kernels" else not jobs(case, device)


if __name__ == "__main__":
    sys.exit(main())
