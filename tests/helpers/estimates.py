"""A plain jackknife, and what each analysis should estimate, in polars."""

import numpy as np
import polars as pl
import pytest
from scipy import stats


def jackknife(frame, statistic, clusters="doc"):
    ids = frame[clusters].unique()
    left_out = [statistic(frame.filter(pl.col(clusters) != i)) for i in ids]
    estimate, se = statistic(frame), np.sqrt((len(ids) - 1) * np.var(left_out))
    half = stats.t.ppf(0.975, len(ids) - 1) * se
    return pytest.approx([estimate, se, estimate - half, estimate + half], rel=1e-4, abs=1e-9)


def interval(row, name, prefix=""):
    return [row[name], *(row[prefix + part] for part in ("se", "ci_low", "ci_high"))]


def mean(expression):
    return lambda frame: frame.select(expression.mean()).item()


c = pl.col
GAP, SURPRISE = c("gold_prob") - c("simpson"), -c("gold_logprob") - c("entropy")
U = 1 / 300


def in_slice(column, low, high):
    sampled, gold = (
        c(f"{who}_{column}").is_between(low, high, "left") for who in ("sample", "gold")
    )
    return mean(sampled.cast(int) - gold.cast(int))


def pooled_kurtosis(frame):
    own = (
        mean(c("surprisal_kurtosis") * c("varentropy") ** 2)(frame)
        / frame["varentropy"].mean() ** 2
    )
    return own - mean(SURPRISE**4)(frame) / mean(SURPRISE**2)(frame) ** 2


def cosine(frame):
    return (frame["dot"].mean() - U) / np.sqrt(
        (frame["simpson"].mean() - U) * (frame["oracle_simpson"].mean() - U)
    )


def decade_mass(column, index):
    return mean(c(column).list.get(index))


def commonest(frame):
    return (
        frame.group_by("token_id").agg(c("gold_logprob").sum()).sort("gold_logprob")["token_id"][0]
    )


# analysis, its row, estimate, the prefix of its interval, which rows it rests on, statistic
ONE_MODEL = [
    ("summary", {}, "loss", "", True, mean(-c("gold_logprob"))),
    ("summary", {}, "bits_per_byte", "bits_per_byte_", True, mean(-c("gold_logprob") / np.log(2))),
    ("summary", {}, "accuracy", "accuracy_", True, mean(c("gold_rank") == 1)),
    ("gold_vs_expected", {"metric": "simpson"}, "gap", "", True, mean(GAP)),
    ("gold_vs_expected", {"metric": "entropy"}, "gap", "", True, mean(-SURPRISE)),
    (
        "gold_vs_expected",
        {"metric": "simpson"},
        "control_gap",
        "control_gap_",
        True,
        mean(c("sample_prob") - c("simpson")),
    ),
    (
        "binned_gold_vs_expected",
        {"bin_low": 0.2},
        "gap",
        "",
        c("simpson").is_between(0.2, 0.3),
        mean(GAP),
    ),
    (
        "hill_numbers",
        {"hill_order": "3"},
        "mean_diversity",
        "mean_diversity_",
        True,
        mean(c("power3") ** -0.5),
    ),
    ("kurtosis", {"moment": "variance"}, "gap", "", True, mean(c("varentropy") - SURPRISE**2)),
    (
        "true_diversity",
        {"hill_order": "2"},
        "max_diversity",
        "",
        True,
        lambda f: 1 / (U + (f["gold_prob"].mean() - U) ** 2 / (f["simpson"].mean() - U)),
    ),
    ("tail_calibration", {"prob_low": 1e-4}, "gap", "", True, in_slice("prob", 1e-4, 1e-3)),
    ("rank_calibration", {"rank_low": 5, "rank_high": 8}, "gap", "", True, in_slice("rank", 5, 9)),
    (
        "truncation_sweep",
        {"rule": "top_k", "usual": True},
        "gap",
        "",
        True,
        in_slice("rank", 51, 999),
    ),
    (
        "uniform_mixing",
        {},
        "mixing",
        "",
        True,
        lambda f: 1 - (f["simpson"].mean() - U) / (f["gold_prob"].mean() - U),
    ),
    (
        "confidence",
        {"bin_low": 0.4},
        "gap",
        "",
        c("top1_mass").is_between(0.4, 0.5),
        mean(c("top1_mass") - (c("gold_rank") == 1)),
    ),
    ("by_context", {"context_low": 33}, "gap", "", c("context").is_between(33, 64), mean(GAP)),
]
PAIRED = [
    ("divergence", {"metric": "kl_reverse"}, "mean", "", True, mean(c("kl_reverse"))),
    (
        "diversity_vs_oracle",
        {"hill_order": "2"},
        "diff",
        "",
        True,
        mean((c("simpson") / c("oracle_simpson")).log()),
    ),
    (
        "crossover",
        {},
        "crossover",
        "crossover_",
        True,
        lambda f: f["crossover_mass"].sum() / f["tv"].sum(),
    ),
    ("smoothing", {}, "cosine", "cosine_", True, cosine),
    (
        "smoothing",
        {},
        "mixing",
        "",
        True,
        lambda f: 1 - (f["dot"].mean() - U) / (f["oracle_simpson"].mean() - U),
    ),
    ("safe_zone", {}, "safe_mass", "", True, mean(c("safe_mass"))),
    (
        "mistakes_by_probability",
        {"prob_low": 1e-3},
        "mistake_share",
        "mistake_share_",
        True,
        lambda f: (
            decade_mass("mistake_mass_by_decade", 2)(f) / decade_mass("model_mass_by_decade", 2)(f)
        ),
    ),
    ("support_recovery", {}, "lost_mass", "", True, mean(c("support_lost_mass"))),
]
