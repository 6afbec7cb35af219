"""Tries a user's logits processors on fixed logits, before any sample is drawn."""

import numpy as np
import torch

from tailwh.ingest.behaviour import summarise
from tailwh.ingest.fingerprint import Describer
from tailwh.ingest.sampling.chain import Chain, Context
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError

_POSITIONS = 3


def _trace(
    sampler: Sampler, prompt: Ints, width: int, samples: int, length: int
) -> list[list[float]]:
    """For each of some samples that get the same logits, what becomes of those at each position."""
    chain, ids, found = Chain(sampler), torch.tensor(prompt), []
    random = torch.Generator().manual_seed(0)
    with torch.random.fork_rng([]), torch.inference_mode():
        for _ in range(length):
            logits = 3 * torch.randn(1, width, generator=random)
            context = Context([0], ([ids] * samples).__getitem__, logits, width, torch.Tensor)
            results = []
            for sample in range(samples):
                torch.default_generator.manual_seed(0)
                results.append(chain(logits, context._replace(samples=[sample])))
            found.append(summarise(torch.cat(results)))
            ids = torch.cat([ids, results[0].argmax(1)])
    return list(np.transpose(found).tolist())


def probe(sampler: Sampler, prompt: Ints, width: int, new_tokens: int) -> list[float] | None:
    """None for a sampler that has no processor, that adds noise, or that cannot run on the CPU."""
    own = sampler.only_processors()
    if not own.steps:
        return None
    describe = Describer()
    before = describe([step.processor for step in own.steps])
    if describe.met_random:
        return None
    try:
        one, other = _trace(own, prompt, width, 2, _POSITIONS)
        has_changed = Describer()([step.processor for step in own.steps]) != before
        first, second = _trace(own, prompt, width, 2, new_tokens) if has_changed else (one, other)
    except Exception:  # the real samples will meet any error that matters
        return None
    repeats = np.allclose(one, other) and np.allclose(first, second)
    if has_changed and not (repeats and np.allclose(first[:_POSITIONS], one[: len(first)])):
        raise TailwhError(
            f"The sampler {sampler.label} keeps state outside itself, which would run on from "
            "sample to sample.\nKeep it in a LogitsProcessor's attributes: each sample gets a copy."
        )
    return one if repeats else None
