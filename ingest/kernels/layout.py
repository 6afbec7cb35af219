"""What a reducer returns: one float32 row per position. Ids and counts are exact below 2²⁴."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tailwh.warehouse.columns import DECADES, STORED, Column

if TYPE_CHECKING:
    from torch import Tensor

# Smaller variances are lost in float32, and their kurtosis would overflow it.
ZERO_VARENTROPY = 1e-30

_FROM_THE_TEXT = {"doc", "pos", "context", "token_id", "byte_start", "byte_end", "word_pos"}


class Layout:
    def __init__(self, columns: list[Column]) -> None:
        self.columns = [c for c in columns if c.name not in _FROM_THE_TEXT and c.type != "VARCHAR"]
        self.index: dict[str, int] = {}
        self.width = 0
        for column in self.columns:
            self.index[column.name] = self.width
            self.width += DECADES if column.type == "FLOAT[]" else 1


TOKEN_LAYOUT = Layout(STORED["tokens"])
PAIR_LAYOUT = Layout(STORED["pairs"])


class Reducer(NamedTuple):
    """Logits are float32 (rows, vocabulary). A row with NaN or +inf gets NaN for its entropy."""

    name: str
    tokens: Callable[["Tensor", "Tensor", "Tensor"], "Tensor"]  # logits, gold ids, uniforms
    pairs: Callable[
        ["Tensor", "Tensor", "Tensor", int, float], "Tensor"
    ]  # p, q, gold, width, floor
