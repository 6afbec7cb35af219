"""Each column straight from its definition, a row at a time, in numpy's float64."""

import numpy as np


def logsumexp(x, axis=-1):
    top = np.nan_to_num(np.max(x, axis, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return (top + np.log(np.exp(x - top).sum(axis, keepdims=True))).squeeze(axis)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    # The largest term is left out of the sum, so that a near-certain token keeps its tiny deficit.
    others = np.sort(np.exp(shifted))[..., :-1].sum(-1, keepdims=True)
    return shifted - np.log1p(others)


def rel_entr(p, q):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(p > 0, p * (np.log(p) - np.log(q)), 0)


def token_record(logits, gold, sample):
    finite = np.isfinite(logits)
    everywhere = log_softmax(logits.astype(np.float64))
    logprob = everywhere[finite]
    p, size = np.exp(logprob), finite.sum()
    entropy = -(p * logprob).sum()
    variance = (p * (logprob + entropy) ** 2).sum()
    varies = variance > 1e-26
    descending = np.sort(p)[::-1]
    record = {
        "entropy": entropy,
        "simpson": (p**2).sum(),
        "power_half": np.sqrt(p).sum(),
        "power3": (p**3).sum(),
        "varentropy": variance,
        "surprisal_kurtosis": (p * (logprob + entropy) ** 4).sum() / variance**2
        if varies
        else np.nan,
        "top1_id": logits.argmax(),
        **{f"top{k}_mass": descending[:k].sum() for k in (1, 5, 10, 50, 100)},
        "support_size": size,
        "min_logprob": logprob.min(),
        "mean_logprob": logprob.mean(),
        "logprob_sd": logprob.std(ddof=1) if size > 1 else 0,
        "uniform_tv": np.abs(p - 1 / size).sum() / 2,
    }
    for who, token in (("gold", gold), ("sample", sample)):
        own = everywhere[token]
        record[f"{who}_logprob"] = own
        record[f"{who}_rank"] = 1 + (logprob > own).sum()
        record[f"{who}_mass_above"] = p[logprob > own].sum()
        record[f"{who}_typical_mass"] = p[np.abs(logprob + entropy) < abs(own + entropy)].sum()
    return record


def pair_record(model, oracle, gold, floor):
    log_p, log_q = log_softmax(model.astype(np.float64)), log_softmax(oracle.astype(np.float64))
    p, q = np.exp(log_p), np.exp(log_q)
    possible = np.isfinite(log_p) | np.isfinite(log_q)
    edges = [np.inf, *(10.0**-k for k in range(1, 10)), 0]
    decades = [(p < edges[k]) & (p >= edges[k + 1]) for k in range(10)]
    top = [token for token in np.argsort(-q, kind="stable")[:10] if q[token] > 0]
    kept = [(np.sign(p[i] - p[j]) + 1) / 2 for i in top for j in top if q[i] > q[j]]
    outside = q < floor
    threshold = p[outside].max(initial=0)
    cut = p <= threshold
    record = {
        "dot": p @ q,
        "tv": np.abs(p - q).sum() / 2,
        "kl": rel_entr(q, p).sum(),
        "kl_reverse": rel_entr(p, q).sum(),
        "max_log_ratio": np.abs(log_p[possible] - log_q[possible]).max(),
        "top1_agrees": p.argmax() == q.argmax(),
        "order_kept": np.mean(kept) if kept else 1,
        "crossover_mass": max(0, *((q - p)[q >= 2.0**-k].sum() for k in range(32))),
        "crossover_mass_reverse": max(0, *((p - q)[p >= 2.0**-k].sum() for k in range(32))),
        "model_mass_by_decade": [p[decade].sum() for decade in decades],
        "oracle_mass_by_decade": [q[decade].sum() for decade in decades],
        "impossible_mass": p[np.isneginf(oracle)].sum(),
        "impossible_mass_by_decade": [p[d & np.isneginf(oracle)].sum() for d in decades],
        "outside_mass": p[outside].sum(),
        "support_threshold": threshold,
        "support_cut_mass": p[cut].sum(),
        "support_lost_mass": q[cut].sum(),
        "support_size": possible.sum(),
        "min_logprob": log_p[possible].min(),
    }
    record["oracle_logprob_of_top1"] = log_q[p.argmax()]
    record["kl_reverse_by_decade"] = [rel_entr(p, q)[decade].sum() for decade in decades]
    for ratio, suffix in ((4, "_c4"), (10, ""), (100, "_c100")):
        mistake = p > ratio * q
        safe = p > p[mistake].max(initial=0)
        record[f"mistake_mass{suffix}"] = p[mistake].sum()
        record[f"safe_size{suffix}"] = safe.sum()
        record[f"safe_mass{suffix}"] = p[safe].sum()
        record[f"mistake_mass_by_decade{suffix}"] = [p[mistake & d].sum() for d in decades]
    for prefix, logits in (("", model), ("oracle_", oracle)):
        alone = token_record(logits, gold, gold)
        for name in ("gold_logprob", "entropy", "simpson", "power_half", "power3", "top1_mass"):
            record[prefix + name] = alone[name]
    return record
