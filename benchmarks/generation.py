"""Tokens per second of `wh.generate`, with every column written, against transformers' `generate`.

    python benchmarks/generation.py [--models gpt2 gpt-neo-125m] [--batch-sizes 8 32]

Both sample with top-p 0.9 from the same prompts in float32, at the same batch size, and the best of
the repeats counts. "whole call" is all that `wh.generate` does with a model that is in memory:
hashing it, checking it and updating the catalog. "drawing" is from
the first prompt until the last sample is written.
"""

import argparse
import tempfile
import time

import torch
import transformers

from tailwh import generating
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.jobs.generate.request import GenerationRequest
from tailwh.ingest.model.files import find_model
from tailwh.service import Service

PROMPT_TOKENS, TOP_P = 32, 0.9


class Watch:
    """An observer that notes when the drawing began and when it was last heard of."""

    def __init__(self, clock):
        self.clock, self.times = clock, []

    def progress(self, label, done, total):
        if label == "Generating":
            self.times.append(self.clock())

    def notice(self, message):
        print(message)

    def stage(self, description):
        pass


def theirs(model, prompts, size, options):
    tokens, began = 0, options.clock()
    for ids in prompts.split(size):
        made = model.generate(
            ids.to(model.device),
            attention_mask=torch.ones_like(ids, device=model.device),
            do_sample=True,
            top_p=TOP_P,
            top_k=0,
            max_new_tokens=options.new_tokens,
            pad_token_id=model.config.eos_token_id,
        )[:, ids.shape[1] :].cpu()
        ended = (made == model.config.eos_token_id).int()
        tokens += int((ended.cumsum(1) - ended == 0).sum())
    return tokens / (options.clock() - began)


def ours(model, tokenizer, prompts, size, options):
    """The prompts come without continuations, so there is no real text to score."""
    request = GenerationRequest(
        model,
        [{"ids": ids[1:].tolist()} for ids in prompts],
        ids_field="ids",
        tokenizer=tokenizer,
        sampler=f"top_p={TOP_P}",
        new_tokens=options.new_tokens,
        batch_size=size,
    )
    with tempfile.TemporaryDirectory() as folder:
        watch, began = Watch(options.clock), options.clock()
        tokens = generating.generate(Service(folder, print), request, watch).drawn
        return tokens / (watch.times[-1] - watch.times[0]), tokens / (options.clock() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=["gpt2", "gpt-neo-125m"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[8, 32])
    parser.add_argument("--batches", type=int, default=2)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is shared")
    options = parser.parse_args()
    options.clock = time.process_time if options.cpu_time else time.perf_counter
    texts = [document.text for document in open_corpus("demo", ReadOptions(), print)]

    print(f"{options.device}, {torch.get_num_threads()} threads; tokens per second")
    print("| model | batch | transformers | drawing | ratio | whole call | ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in options.models:
        source = find_model(name).source
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        model, tokenizer = (
            model.to(options.device),
            transformers.AutoTokenizer.from_pretrained(source),
        )
        pieces = torch.tensor(
            tokenizer.backend_tokenizer.encode(" ".join(" ".join(texts).split())).ids
        )
        pieces = pieces.unfold(0, PROMPT_TOKENS, 7)
        for size in options.batch_sizes:
            prompts = pieces[torch.arange(size * options.batches) % len(pieces)]
            prompts = torch.nn.functional.pad(prompts, (1, 0), value=tokenizer.bos_token_id)
            peer = drawing = whole = 0
            for _ in range(options.repeats):
                peer = max(peer, theirs(model, prompts, size, options))
                rates = ours(model, tokenizer, prompts, size, options)
                drawing, whole = max(drawing, rates[0]), max(whole, rates[1])
            figures = [f"{rate:.0f} | {rate / peer:.2f}" for rate in (drawing, whole)]
            print(f"| {name} | {size} | {peer:.0f} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
