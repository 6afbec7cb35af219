"""How tokens are coloured. Lightness carries the order, and blue against orange a sign.

Both survive the common kinds of colour blindness.
"""

from typing import NamedTuple

_WARM = ["#ffffff", "#fff1d6", "#ffdca3", "#fdbd6e", "#f7964a", "#e96a3a"]
_SIGNED = ["#f7964a", "#fdbd6e", "#fff1d6", "#ffffff", "#e1eefa", "#a6cdee", "#64a8e0"]
CUT_COLOUR = _WARM[-2]


class Shading(NamedTuple):
    """A colour for each stretch between edges."""

    words: str
    edges: list[float]
    colours: list[str]

    def labels(self) -> list[str]:
        return [f"< {self.edges[0]:,}", *(f"≥ {edge:,}" for edge in self.edges)]


SHADINGS = {
    "surprisal": Shading("surprisal in nats", [1, 2, 4, 7, 10], _WARM),
    "rank": Shading("rank", [2, 6, 51, 501, 5001], _WARM),
    "entropy": Shading("entropy in nats", [1, 2, 3, 4, 6], _WARM),
    "kl": Shading("KL in nats", [0.003, 0.01, 0.1, 0.3, 1], _WARM),
    "difference": Shading(
        "ln p of the second run less the first's", [-2, -0.5, -0.05, 0.05, 0.5, 2], _SIGNED
    ),
}
