"""What a reducer returns: float32 values for each row. Ids and counts are exact below 2²⁴."""

from collections import namedtuple
from collections.abc import Callable, Collection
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

Fetch = Callable[[Any], NDArray[Any]]


class Layout:
    """A layout says where each column stands in a row of values."""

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
        """Gives a view of one column of an array or a tensor: (rows, its length)."""
        return values[:, self.index[name] : self.index[name] + self.lengths[name]]

    def to_columns(self, values: Any, fetch: Fetch = np.asarray) -> dict[str, Any]:
        """`values` is an array, or a tensor on a device from which `fetch` copies."""
        values = np.ascontiguousarray(fetch(values.T)).T  # each column in one piece
        columns: dict[str, Any] = {}
        for column in self.columns:
            flat = self.of(values, column.name).clip(*column.bounds).ravel()
            if column.type == "FLOAT[]":
                offsets = np.arange(0, len(flat) + 1, self.lengths[column.name], dtype=np.int32)
                columns[column.name] = pa.ListArray.from_arrays(offsets, flat)
            elif column.type == "FLOAT":
                columns[column.name] = pa.array(flat, mask=np.isnan(flat))
            else:
                with np.errstate(invalid="ignore"):  # a broken row, which the writer refuses
                    kind = bool if column.type == "BOOLEAN" else np.int32
                    columns[column.name] = flat.astype(kind)
        return columns


class SpectrumLayout(Layout):
    """Lists are padded: the head with infinite depths, the others with zeros."""

    def to_columns(self, values: Any, fetch: Fetch = np.asarray) -> dict[str, Any]:
        """The padding, which is most of a row, is dropped before anything is fetched."""
        usable = self.of(values, "top_logprob") <= np.inf  # not NaN
        head = usable & (self.of(values, "head_depths") < np.inf)
        tail = usable & (self.of(values, "tail_counts") > 0)
        lists = {
            ("top_ids",): head[:, :TOP_IDS],
            ("head_depths",): head,
            ("tail_depths", "tail_counts"): tail,
        }
        types = {column.name: column.type for column in self.columns}
        columns = {}
        for names, kept in lists.items():
            offsets = np.r_[0, fetch(kept.sum(1)).cumsum()].astype(np.int32)
            for name in names:
                items = fetch(self.of(values, name)[kept])
                items = items if types[name] == "FLOAT[]" else items.astype(np.int32)
                columns[name] = pa.ListArray.from_arrays(offsets, items)
        unusable = ~fetch(usable[:, 0])
        for name in types.keys() - columns.keys():
            columns[name] = pa.array(fetch(self.of(values, name)[:, 0]), mask=unusable)
        return {name: columns[name] for name in types}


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
    # Faster than the three apart: kinds, logits, gold, uniforms and classes, to values by kind.
    together: Callable[..., dict[str, "Tensor"]] | None = None

    def of_one_model(
        self,
        kinds: Collection[str],
        logits: "Tensor",
        gold: "Tensor",
        uniform: "Tensor",
        classes: "Tensor | None",
    ) -> dict[str, "Tensor"]:
        """Computes some of tokens, spectra and boundaries. Only the last needs `classes`."""
        if self.together:
            return self.together(kinds, logits, gold, uniform, classes)
        arguments = {"tokens": (gold, uniform), "spectra": (), "boundaries": (gold, classes)}
        return {kind: getattr(self, kind)(logits, *arguments[kind]) for kind in kinds}
