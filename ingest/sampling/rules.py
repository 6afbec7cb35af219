"""The truncation rules: which tokens each keeps. Logits are float32 (rows, vocabulary).

Tied tokens stay or go together, as they do in SQL, and some token always stays.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_TOP_H_TOKENS = 100  # as in transformers


def entropy(logprob: Tensor, prob: Tensor) -> Tensor:
    """Gives each row's entropy, in the shape (rows, 1)."""
    return -(prob * logprob.clamp(min=-1e30)).sum(1, keepdim=True)


def _top(logits: Tensor) -> Tensor:
    return logits.amax(1, keepdim=True)


def _at_least(logits: Tensor, log_threshold: Tensor | float) -> Tensor:
    """Gives the tokens whose probability reaches a threshold, and the most probable in any case."""
    logprob = logits.log_softmax(1)
    return logprob >= _top(logprob).clamp(max=log_threshold)


def _last_within(ordered_prob: Tensor, mass: float) -> Tensor:
    """Gives the last place that has less than this much of the mass before it."""
    cumulative = ordered_prob.cumsum(1, dtype=torch.float64)
    return torch.searchsorted(cumulative, mass * cumulative[:, -1:])


def top_k(logits: Tensor, k: float) -> Tensor:
    return logits >= logits.topk(int(min(k, logits.shape[1]))).values[:, -1:]


def top_p(logits: Tensor, mass: float) -> Tensor:
    if mass == 1:
        return logits > -math.inf
    # Only the values are sorted, which numpy does twenty times as fast as torch on a CPU.
    negated = -logits
    if logits.is_cpu:
        negated.numpy().sort()
    else:
        negated = negated.sort().values
    ordered = negated.neg_()
    return logits >= ordered.gather(1, _last_within(ordered.softmax(1), mass))


def epsilon(logits: Tensor, threshold: float) -> Tensor:
    return _at_least(logits, math.log(threshold))


def eta(logits: Tensor, threshold: float) -> Tensor:
    relative = math.log(threshold) / 2 - entropy(logits.log_softmax(1), logits.softmax(1))
    return _at_least(logits, relative.clamp(max=math.log(threshold)))


def typical(logits: Tensor, mass: float) -> Tensor:
    if mass == 1:
        return logits > -math.inf
    logprob, prob = logits.log_softmax(1), logits.softmax(1)
    distance = (logprob + entropy(logprob, prob)).abs_()
    if logits.is_cpu:  # numpy's fast sort needs finite values
        order = torch.from_numpy(np.argsort(distance.clamp(max=1e30).numpy()))
    else:
        order = distance.argsort()
    last = order.gather(1, _last_within(prob.gather(1, order), mass))
    return distance <= distance.gather(1, last)


def min_p(logits: Tensor, share: float) -> Tensor:
    return logits - _top(logits) >= (math.log(share) if share else -math.inf)


def top_n_sigma(logits: Tensor, sigmas: float) -> Tensor:
    possible = logits > -math.inf
    size = possible.sum(1, keepdim=True)
    below = _top(logits) - logits
    mean = below.where(possible, 0).sum(1, keepdim=True) / size
    squares = (below - mean).where(possible, 0).square_().sum(1, keepdim=True)
    return below <= sigmas * (squares / (size - 1).clamp(min=1)).sqrt()


def top_a(logits: Tensor, share: float) -> Tensor:
    return _at_least(logits, (share * _top(logits.softmax(1)) ** 2).log())


def p_less(logits: Tensor, _: float) -> Tensor:
    return _at_least(logits, logits.softmax(1).square_().sum(1, keepdim=True).log())


def top_h(logits: Tensor, share: float) -> Tensor:
    """Keeps the leading tokens whose terms of the entropy sum to this share of it."""
    leading = logits.topk(min(_TOP_H_TOKENS, logits.shape[1])).values
    cumulative = torch.special.entr(leading.double().softmax(1)).cumsum(1)
    kept = (cumulative <= share * cumulative[:, -1:]).sum(1, keepdim=True)
    return logits >= leading.gather(1, (kept - 1).clamp(min=0))


def greedy(logits: Tensor, _: float) -> Tensor:
    """This is the one rule that breaks ties, which it does for the lowest id."""
    kept = torch.zeros_like(logits, dtype=torch.bool)
    return kept.scatter_(1, logits.argmax(1, keepdim=True), True)


RULES: dict[str, Callable[[Tensor, float], Tensor]] = {
    rule.__name__: rule
    for rule in (
        *(top_k, top_p, epsilon, eta, typical, min_p),
        *(top_n_sigma, top_a, p_less, top_h, greedy),
    )
}
