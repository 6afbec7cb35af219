"""States as 16-bit steps over each dimension's range, and the head that replays them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwh.ingest.types import Columns

_STEPS = 2**16 - 1
_HEAD_PIECE_BYTES = 2**24


def quantise(states: NDArray[np.float32], piece: int) -> tuple[Columns, Columns]:
    """Gives the columns of `states` and of `state_ranges`. `piece` ties the first to the second."""
    low = states.min(0)
    step = (states.max(0) - low) / np.float32(_STEPS)
    steps = np.rint((states - low) / np.where(step > 0, step, 1)).clip(0, _STEPS).astype("<u2")
    offsets = np.arange(len(steps) + 1, dtype=np.int64) * steps[0].nbytes
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(steps)]
    rows = {
        "piece": np.full(len(steps), piece),
        "state": pa.Array.from_buffers(pa.large_binary(), len(steps), buffers),
    }
    return rows, {"piece": [piece], "low": [low], "step": [step]}


def restore(states: pa.Table, state_ranges: pa.Table) -> NDArray[np.float32]:
    """Gives the states back as floats, in the shape (rows, hidden size)."""
    data = b"".join(states["state"].to_pylist())
    steps = np.frombuffer(data, "<u2").reshape(len(states), -1)
    which = np.searchsorted(state_ranges["piece"].to_numpy(), states["piece"].to_numpy())
    used, which = np.unique(which, return_inverse=True)
    low, step = (np.stack(state_ranges[name].take(used).to_numpy()) for name in ("low", "step"))
    return np.asarray(low[which] + steps * step[which], np.float32)


def head_columns(saved: Any) -> Columns:
    starts = range(0, len(saved), _HEAD_PIECE_BYTES)
    return {"data": [saved[start : start + _HEAD_PIECE_BYTES] for start in starts]}
