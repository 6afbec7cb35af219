"""Values on a device become columns on the host.

No copy to the host is left running, so none can be read before it has landed. A GPU does not wait
for these copies: they run on a stream of their own, called from the thread that wants the rows.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.kernels.layout import LAYOUTS, Fetch
from tailwh.ingest.types import Ints, Measure, Result

_PACKED_ROWS = 2**16  # at a time, which bounds the memory that packing takes


@cache
def _copying_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device, priority=-1)


@contextmanager
def _after(ready: Any, device: torch.device) -> Iterator[None]:
    if ready is None:
        yield
        return
    ready.synchronize()
    with torch.cuda.stream(_copying_stream(device)):
        yield


def _fetch(values: Tensor) -> NDArray[Any]:
    """Copies through pinned memory, which is fast but too scarce to hold uncommitted rows."""
    pinned = torch.empty(values.shape, dtype=values.dtype, pin_memory=True)
    return pinned.copy_(values).numpy().copy()


def _packed(kind: str, values: Tensor, order: Ints) -> Any:
    lines: Any
    fetch: Fetch
    if values.is_cuda:
        lines, fetch = values[torch.from_numpy(order).to(values.device)], _fetch
    else:
        lines, fetch = values.numpy()[order], np.asarray
    return pa.table(LAYOUTS[kind].to_columns(lines, fetch)) if kind in LAYOUTS else fetch(lines)


def _in_order(kind: str, rows: Ints, values: Tensor) -> tuple[Ints, Any]:
    order = np.argsort(rows, kind="stable")
    parts = np.split(order, range(_PACKED_ROWS, len(order), _PACKED_ROWS))
    join = pa.concat_tables if kind in LAYOUTS else np.concatenate
    return rows[order], join([_packed(kind, values, part) for part in parts])


class Results:
    """Gathers each output's values, in any order of rows, on the device that computes them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._chunks: dict[Measure, list[tuple[Ints, Tensor]]] = defaultdict(list)

    def add(self, measure: Measure, rows: Ints, values: Tensor) -> None:
        self._chunks[measure].append((rows, values.to(self._device)))

    def extend(self, others: "Results") -> None:
        for measure, chunks in others._chunks.items():
            self._chunks[measure] += chunks

    def finish(self) -> partial[dict[Measure, Result]]:
        """Gives a function that waits for the device, and that any thread may call."""
        joined = {}
        while self._chunks:
            measure, chunks = self._chunks.popitem()
            rows, values = zip(*chunks, strict=True)
            joined[measure] = np.concatenate(rows), torch.cat(values)
        ready = None
        if self._device.type == "cuda":
            ready = torch.cuda.Event(blocking=True)  # sleeps, where the default would spin
            ready.record(torch.cuda.current_stream(self._device))
        return partial(self._download, joined, ready)

    def _download(
        self, joined: dict[Measure, tuple[Ints, Tensor]], ready: Any
    ) -> dict[Measure, Result]:
        with _after(ready, self._device):
            return {m: Result(*_in_order(m.kind, *values)) for m, values in joined.items()}
