"""Chooses the tokens' colours. Lightness carries the order, and blue against orange a sign.

Both survive the common kinds of colour blindness.
"""

import math
from typing import NamedTuple

import numpy as np

from tailwh.report.charts import Row

_WARM = ["#ffffff", "#fff1d6", "#ffdca3", "#fdbd6e", "#f7964a", "#e96a3a"]
_WARM_DARK = ["#1a1a1a", "#37301f", "#564019", "#794b12", "#9e500e", "#c2410c"]
# A token has the colour of the run that finds it likelier.
_SIGNED = ["#64a8e0", "#a6cdee", "#e1eefa", "#ffffff", "#fff1d6", "#fdbd6e", "#f7964a"]
_SIGNED_DARK = ["#1c65a8", "#1f486f", "#202e3d", "#1a1a1a", "#37301f", "#6f4714", "#a9520e"]
CUT_COLOUR = _WARM[-2]
_ROUNDING = 1e-5  # smaller differences get no colour


class Shading(NamedTuple):
    """Gives a colour to each stretch between edges, for a light page and for a dark one."""

    words: str
    edges: list[float]
    colours: list[str] = _WARM
    dark: list[str] = _WARM_DARK

    def labels(self) -> list[str]:
        return [f"< {self.edges[0]:,}", *(f"≥ {edge:,}" for edge in self.edges)]


SHADINGS = {
    "surprisal": Shading("surprisal in nats", [1, 2, 4, 7, 10]),
    "rank": Shading("rank", [2, 6, 51, 501, 5001]),
    "entropy": Shading("entropy in nats", [1, 2, 3, 4, 6]),
    "kl": Shading("KL in nats", [0.003, 0.01, 0.1, 0.3, 1]),
    "difference": Shading(
        "the second run's log-probability minus the first's",
        [-2, -0.5, -0.05, 0.05, 0.5, 2],
        _SIGNED,
        _SIGNED_DARK,
    ),
}


def _edges(tokens: list[Row], by: str, shares: list[float]) -> list[float]:
    """Returns round sizes under which these shares of the tokens lie, or none if those tie."""
    sizes = [abs(t[by]) for t in tokens if t.get(by) is not None and math.isfinite(t[by])]
    quantiles = np.quantile(sizes or [0], shares)
    edges = [float(f"{max(size, _ROUNDING):.2g}") for size in quantiles]
    return edges if len(set(edges)) == len(edges) else []


def fitted(tokens: list[Row]) -> dict[str, Shading]:
    """Fits the scales of two runs' differences to a passage, since pairs differ a millionfold."""
    shadings = dict(SHADINGS)
    if edges := _edges(tokens, "kl", [0.3, 0.55, 0.75, 0.9, 0.97]):
        shadings["kl"] = SHADINGS["kl"]._replace(edges=edges)
    if edges := _edges(tokens, "difference", [0.35, 0.7, 0.92]):
        mirrored = [*(-edge for edge in reversed(edges)), *edges]
        shadings["difference"] = SHADINGS["difference"]._replace(edges=mirrored)
    return shadings
