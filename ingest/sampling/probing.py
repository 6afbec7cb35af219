"""Tries a user's logits processors on fixed logits, before any sample is drawn."""

import torch
from torch import Tensor

from tailwh.ingest.fingerprint import Describer
from tailwh.ingest.sampling.chain import Chain, Context
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError

_POSITIONS = 3


def _trace(sampler: Sampler, prompt: Ints, width: int, length: int) -> Tensor:
    """Summarises what becomes, at each step, of two samples that get the same logits."""
    chain, ids, found = Chain(sampler), torch.tensor(prompt), []
    random = torch.Generator().manual_seed(0)
    weights = torch.randn(width, generator=random, dtype=torch.float64)
    with torch.random.fork_rng([]), torch.inference_mode():
        for _ in range(length):
            logits = 3 * torch.randn(1, width, generator=random)
            context = Context([0], [ids, ids].__getitem__, logits, width, torch.Tensor)
            results = []
            for sample in range(2):
                torch.default_generator.manual_seed(0)
                results.append(chain(logits, context._replace(samples=[sample])))
            found.append(torch.cat(results).double().log_softmax(1).clamp(min=-100) @ weights)
            ids = torch.cat([ids, results[0].argmax(1)])
    return torch.stack(found, 1)


def require_own_state(sampler: Sampler, prompt: Ints, width: int, new_tokens: int) -> None:
    """Passes a sampler that adds noise, or that cannot run on the CPU."""
    own, describe = sampler.only_processors(), Describer()
    before = describe([step.processor for step in own.steps])
    if describe.met_random:
        return
    try:
        early = _trace(own, prompt, width, _POSITIONS)
        if Describer()([step.processor for step in own.steps]) == before:
            return
        whole = _trace(own, prompt, width, max(new_tokens, _POSITIONS))
    except Exception:  # the real samples will meet any error that matters
        return
    if not (torch.allclose(*whole) and torch.allclose(whole[:, :_POSITIONS], early)):
        raise TailwhError(
            f"The sampler {sampler.label} keeps state outside itself, which would run on from "
            "sample to sample.\nKeep it in a LogitsProcessor's attributes: each sample gets a copy."
        )
