"""What a reducer returns: float32 values for each row. Ids and counts are exact below 2²⁴."""

from collections import namedtuple
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwh.warehouse.columns import DECADES, Column
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.kinds import STORED

if TYPE_CHECKING:
    from torch import Tensor

# Smaller variances are lost in float32, and their kurtosis would overflow it.
ZERO_VARENTROPY = 1e-30


class Layout:
    def __init__(self, columns: list[Column]) -> None:
        self.columns = [c for c in columns if not c.from_text and c.type != "VARCHAR"]
        self.index: dict[str, int] = {}
        self.width = 0
        for column in self.columns:
            self.index[column.name] = self.width
            self.width += DECADES if column.type == "FLOAT[]" else 1
        # The same for the kernels, which cannot read a dict.
        self.at: Any = namedtuple("At", self.index)(**self.index)  # type: ignore[misc]

    def to_columns(self, values: NDArray[np.float32]) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for column in self.columns:
            index = self.index[column.name]
            if column.type == "FLOAT[]":
                flat = values[:, index : index + DECADES].clip(*column.bounds).ravel()
                offsets = np.arange(0, len(flat) + 1, DECADES, dtype=np.int32)
                columns[column.name] = pa.ListArray.from_arrays(offsets, flat)
            elif column.type == "FLOAT":
                flat = values[:, index].clip(*column.bounds)
                columns[column.name] = pa.array(flat, mask=np.isnan(flat))
            else:
                columns[column.name] = values[:, index].astype(
                    bool if column.type == "BOOLEAN" else np.int32
                )
        return columns


TOKEN_LAYOUT = Layout(STORED["tokens"])
PAIR_LAYOUT = Layout(STORED["pairs"])
LAYOUTS = {"tokens": TOKEN_LAYOUT, "pairs": PAIR_LAYOUT}


def broken_logits(label: str, dtype: str, where: str) -> TailwhError:
    fix = "Check its weights." if dtype == "float32" else "Try --dtype float32."
    return TailwhError(f"{label} gave NaN or infinite logits {where}. {fix}")


class Reducer(NamedTuple):
    """Logits are float32 (rows, vocabulary). A row with NaN or +inf gets NaN for its entropy."""

    name: str
    tokens: Callable[["Tensor", "Tensor", "Tensor"], "Tensor"]  # logits, gold ids, uniforms
    pairs: Callable[
        ["Tensor", "Tensor", "Tensor", int, float], "Tensor"
    ]  # p, q, gold, width, floor
