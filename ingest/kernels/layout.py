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
from tailwh.warehouse.spectra import HEAD_TOKENS, TAIL_LEVELS, TOP_IDS

if TYPE_CHECKING:
    from torch import Tensor

# Smaller variances are lost in float32, and their kurtosis would overflow it.
ZERO_VARENTROPY = 1e-30
# A tail that weighs less, beside the head's last token, keeps its levels at the bins' centres.
NO_TAIL_WEIGHT = 1e-20
OPENS_WORD, ENDS_TEXT = 1, 2  # classes of token; all others are 0


class Layout:
    def __init__(self, columns: list[Column], **lengths: int) -> None:
        """A list has an entry for each decade, unless its length is given."""
        self.columns = [c for c in columns if not c.from_text and c.type != "VARCHAR"]
        self.index: dict[str, int] = {}
        self.lengths: dict[str, int] = {}
        self.width = 0
        for column in self.columns:
            self.index[column.name] = self.width
            usual = DECADES if column.type.endswith("[]") else 1
            self.lengths[column.name] = lengths.get(column.name, usual)
            self.width += self.lengths[column.name]
        # The same for the kernels, which cannot read a dict.
        self.at: Any = namedtuple("At", self.index)(**self.index)

    def of(self, values: Any, name: str) -> Any:
        """A view of one column of an array or a tensor: (rows, its length)."""
        return values[:, self.index[name] : self.index[name] + self.lengths[name]]

    def to_columns(self, values: NDArray[np.float32]) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for column in self.columns:
            flat = self.of(values, column.name).clip(*column.bounds).ravel()
            if column.type == "FLOAT[]":
                offsets = np.arange(0, len(flat) + 1, self.lengths[column.name], dtype=np.int32)
                columns[column.name] = pa.ListArray.from_arrays(offsets, flat)
            elif column.type == "FLOAT":
                columns[column.name] = pa.array(flat, mask=np.isnan(flat))
            else:
                columns[column.name] = flat.astype(bool if column.type == "BOOLEAN" else np.int32)
        return columns


class SpectrumLayout(Layout):
    """Lists are padded: the head with infinite depths, the others with zeros."""

    def to_columns(self, values: NDArray[np.float32]) -> dict[str, Any]:
        usable = ~np.isnan(self.of(values, "top_logprob"))
        head = usable & (self.of(values, "head_depths") < np.inf)
        tail = usable & (self.of(values, "tail_counts") > 0)
        kept = {"top_ids": head[:, :TOP_IDS], "head_depths": head}
        kept |= {"tail_depths": tail, "tail_counts": tail}
        columns = {}
        for column in self.columns:
            padded = self.of(values, column.name)
            if column.name in kept:
                flat = padded[kept[column.name]].astype("f4" if column.type == "FLOAT[]" else "i4")
                offsets = np.r_[0, np.count_nonzero(kept[column.name], 1).cumsum()].astype("i4")
                columns[column.name] = pa.ListArray.from_arrays(offsets, flat)
            else:
                columns[column.name] = pa.array(padded[:, 0], mask=~usable[:, 0])
        return columns


TOKEN_LAYOUT = Layout(STORED["tokens"])
PAIR_LAYOUT = Layout(STORED["pairs"])
BOUNDARY_LAYOUT = Layout(STORED["boundaries"])
SPECTRUM_LAYOUT = SpectrumLayout(
    STORED["spectra"],
    top_ids=TOP_IDS,
    head_depths=HEAD_TOKENS,
    tail_depths=TAIL_LEVELS,
    tail_counts=TAIL_LEVELS,
)
LAYOUTS = {
    "tokens": TOKEN_LAYOUT,
    "pairs": PAIR_LAYOUT,
    "spectra": SPECTRUM_LAYOUT,
    "boundaries": BOUNDARY_LAYOUT,
    "steps": Layout(STORED["steps"]),
}


def broken_logits(label: str, dtype: str, where: str) -> TailwhError:
    fix = "Check its weights." if dtype == "float32" else "Try --dtype float32."
    return TailwhError(f"{label} gave NaN or infinite logits {where}. {fix}")


class Reducer(NamedTuple):
    """Logits are float32 (rows, vocabulary).

    A row with NaN or +inf gets NaN for its entropy, its top_logprob and its boundaries.
    """

    name: str
    tokens: Callable[["Tensor", "Tensor", "Tensor"], "Tensor"]  # logits, gold ids, uniforms
    pairs: Callable[
        ["Tensor", "Tensor", "Tensor", int, float], "Tensor"
    ]  # p, q, gold, width, floor
    spectra: Callable[["Tensor"], "Tensor"]
    boundaries: Callable[["Tensor", "Tensor", "Tensor"], "Tensor"]  # logits, gold, each id's class
