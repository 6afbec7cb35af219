"""Names a column, a metric or a label for an axis, and tells which are read in ratios."""

_WORDS = {
    "kl": "KL from the oracle, nats",
    "kl_reverse": "reverse KL, nats",
    "k3": "KL by the k3 estimate, nats",
    "tv": "total variation",
    "max_log_ratio": "largest log ratio, nats",
    "top1_agreement": "share with the same top token",
    "perplexity_ratio": "perplexity over the oracle's",
    "gold_prob_change": "change in the real token's probability",
    "gold_prob_rms": "RMS change in the real token's probability",
    "loss": "loss, nats per token",
    "judge_loss": "judge's loss, nats per token",
    "excess": "excess loss, nats per token",
    "entropy": "entropy, nats",
    "accuracy": "top-token accuracy",
    "expected_prob": "expected probability, Σp²",
    "gold_prob": "the real token's probability",
    "gap": "gold − expected probability",
    "simpson": "probability",
    "tail_excess": "excess mass under 1e-4",
    "tail_mass": "mass under 1e-4",
    "mistakes": "share of mistakes",
    "impossible": "share of impossible tokens",
    "valid": "share of valid samples",
    "correct": "share of right answers",
    "crossover": "share of positions that cross over",
    "scale": "scale of the model on its oracle",
    "cosine": "cosine to the oracle",
    "step": "training step",
    "size_mb": "file size, MB",
    "mb": "size, MB",
    "gb": "size, GB",
    "bits": "bits per weight",
}
_IN_RATIOS = {"kl", "kl_reverse", "k3", "parameters", "step", "size_mb", "mb", "gb", "size"}


def in_words(name: str) -> str:
    return _WORDS.get(name, name.replace("_", " "))


def is_read_in_ratios(words: str) -> bool:
    return words in map(in_words, _IN_RATIOS)
