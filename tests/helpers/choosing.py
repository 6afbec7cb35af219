"""A bigram model whose table a test sets, and what samplers do to it, in float64."""

from dataclasses import dataclass

import numpy as np
import transformers
from scipy.special import entr, softmax
from tokenizers import Tokenizer, models, pre_tokenizers


def word(number):
    return f"w{number:03}"


def tokenizer(width):
    backend = Tokenizer(models.WordLevel({f"▁{word(n)}": n for n in range(width)}, f"▁{word(1)}"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=f"▁{word(0)}")


@dataclass
class Table:
    logits: np.ndarray  # of the next word, after each word

    def __call__(self, ids):
        return self.logits[ids.numpy()]


def _kept(rule, threshold, p, logits):
    order = np.argsort(-p)
    ranks, entropy = np.argsort(order), entr(p).sum()
    if rule in ("top_p", "typical"):
        order = order if rule == "top_p" else np.argsort(np.abs(np.log(p) + entropy))
        return (np.cumsum(p[order]) - p[order] < threshold)[np.argsort(order)]
    if rule == "top_h":
        terms = entr(p[order[:100]] / p[order[:100]].sum())
        return ranks < max(1, (np.cumsum(terms) <= threshold * terms.sum()).sum())
    if rule == "top_n_sigma":
        return logits >= logits.max() - threshold * logits.std()
    if rule == "top_k":
        return ranks < threshold
    least = {
        "epsilon": lambda: threshold,
        "eta": lambda: min(threshold, threshold**0.5 * np.exp(-entropy)),
        "min_p": lambda: threshold * p.max(),
        "top_a": lambda: threshold * p.max() ** 2,
        "p_less": lambda: (p**2).sum(),
    }
    return (p >= least[rule]()) | (ranks == 0)


def cut_by(rule, threshold, temperature):
    def sampler(logits, _allowed):
        if rule == "temperature":
            return softmax(logits / threshold)
        p = softmax(logits / temperature)
        p *= _kept(rule, threshold, p, logits / temperature)
        return p / p.sum()

    return sampler


def brute_force(model, valid, sampler):
    """The mean precision and the mean entropy among the valid answers, over the prompts."""
    results = []
    for prompt, paths in valid.items():
        after = {}
        for start in {path[:n] for path in paths for n in range(len(path))}:
            allowed = [path[len(start)] for path in paths if path[: len(start)] == start]
            after[start] = sampler(model.logits[(prompt, *start)[-1]], allowed)
        q = np.array([np.prod([after[p[:n]][t] for n, t in enumerate(p)]) for p in paths])
        results.append((q.sum(), entr(q / q.sum()).sum() if q.any() else 0))
    return np.mean(results, axis=0)
