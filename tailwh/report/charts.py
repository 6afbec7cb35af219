"""What the picture of each analysis shows. plots.py draws these."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Panel:
    y: str
    y_label: str
    x: str | Callable[[Row], Any] | None = None  # None draws one dot per run
    x_label: str = ""
    interval: str | None = ""  # the prefix of ci_low and ci_high; None for no interval
    control: str | None = None
    control_label: str = "sampled control"
    null: float | None = None
    log_x: bool = False
    log_y: bool = False
    bounds: bool = False
    per: Callable[[Row], float] | None = None  # divides the estimate and its interval
    facet: tuple[str, ...] = ()  # columns whose values each get a copy of this panel


def _decade(row: Row) -> float:
    return float(row["prob_high"]) / math.sqrt(10)


def _middle(name: str) -> Callable[[Row], float]:
    return lambda row: math.sqrt(row[f"{name}_low"] * row[f"{name}_high"])


def _mass_left(row: Row) -> float:
    return float(1 - (row["mass_low"] + row["mass_high"]) / 2)


def _calibration(x: Callable[[Row], float], label: str) -> list[Panel]:
    shares = Panel("gold_share", "share of gold tokens", x, label, None, "model_share", log_x=True)
    return [
        replace(shares, log_y=True),
        Panel(
            "gap",
            "(model − gold) / their mean\n(above 0: too much mass)",
            x,
            label,
            null=0,
            log_x=True,
            per=lambda row: (row["gold_share"] + row["model_share"]) / 2,
        ),
    ]


_GAP = "gold − expected probability"
_BINNED = Panel("gap", _GAP, "expected_prob", "expected probability, Σp²", null=0)
_BY_DECADE = Panel("", "", _decade, "the model's probability", log_x=True)
_BY_CONTEXT = Panel("", "", _middle("context"), "context length", log_x=True)

CHARTS: dict[str, list[Panel]] = {
    "summary": [
        Panel("bits_per_byte", "bits per byte", interval="bits_per_byte_"),
        Panel("accuracy", "top-token accuracy", interval="accuracy_"),
    ],
    "gold_vs_expected": [
        Panel(
            "gap", "gap (above 0: heavier-tailed)", control="control_gap", null=0, facet=("metric",)
        )
    ],
    "binned_gold_vs_expected": [
        replace(_BINNED, bounds=True),
        replace(_BINNED, control="control_gap", y_label="the same, magnified"),
    ],
    "hill_numbers": [Panel("diversity", "Hill number", "hill_order", "order", log_y=True)],
    "distances": [Panel("distance", "mean distance", facet=("reference", "metric"))],
    "kurtosis": [
        Panel("gap", "expected − observed", control="control_gap", null=0, facet=("moment",))
    ],
    "true_diversity": [
        Panel(
            "max_diversity",
            "upper bound on true diversity",
            control="control_max_diversity",
            facet=("hill_order",),
        )
    ],
    "tail_calibration": _calibration(_decade, "the token's probability"),
    "rank_calibration": _calibration(_middle("rank"), "the token's rank"),
    "mass_calibration": _calibration(_mass_left, "the model's mass below the token"),
    "truncation_sweep": [
        Panel(
            "gap",
            "model cut − gold cut",
            "threshold",
            "threshold",
            null=0,
            log_x=True,
            facet=("rule",),
        )
    ],
    "uniform_mixing": [
        Panel("mixing", "fitted uniform mixing, λ", control="control_mixing", null=0)
    ],
    "temperature": [
        Panel("temperature", "best temperature", control="control_temperature", null=1)
    ],
    "confidence": [
        Panel(
            "gap",
            "confidence − accuracy",
            "confidence",
            "confidence",
            control="control_gap",
            null=0,
        )
    ],
    "by_context": [
        replace(_BY_CONTEXT, y="gap", y_label=_GAP, control="control_gap", null=0),
        replace(_BY_CONTEXT, y="loss", y_label="loss (nats)", interval="loss_"),
    ],
    "by_document": [Panel("gap", _GAP, "loss", "the document's loss (nats)", null=0)],
    "compare_models": [Panel("diff", "second run − first run", null=0, facet=("metric",))],
    "divergence": [Panel("mean", "mean", facet=("metric",))],
    "diversity_vs_oracle": [
        Panel("diff", "ln (oracle's / model's Hill number)", "hill_order", "order", null=0)
    ],
    "crossover": [
        Panel(
            "crossover",
            "crossover",
            interval="crossover_",
            control="crossover_reverse",
            control_label="roles swapped",
            null=1,
        ),
        Panel("order_kept", "order kept in the top ten", interval="order_kept_", null=1),
    ],
    "smoothing": [
        Panel("scale", "scale", interval="scale_", null=1),
        Panel("cosine", "cosine", interval="cosine_", null=1),
        Panel(
            "mixing", "mixing, λ", control="ceiling_median", control_label="median ceiling", null=0
        ),
    ],
    "safe_zone": [
        Panel("safe_mass", "mass in the safe zone"),
        Panel("mistake_mass", "mass on mistakes", interval="mistake_mass_"),
    ],
    "mistakes_by_probability": [
        replace(
            _BY_DECADE,
            y="gap",
            y_label="(model − oracle mass) / their mean",
            null=0,
            per=lambda row: (row["model_mass"] + row["oracle_mass"]) / 2,
        ),
        replace(
            _BY_DECADE,
            y="mistake_share",
            y_label="share of that mass on mistakes",
            interval="mistake_share_",
        ),
    ],
    "support_recovery": [
        Panel("lost_mass", "oracle mass lost"),
        Panel("impossible_share", "positions beyond un-mixing", interval="impossible_share_"),
    ],
}
