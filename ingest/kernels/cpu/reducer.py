"""The CPU kernels behind the reducer's signature."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import torch
from torch import Tensor

from tailwh.ingest.kernels.cpu.boundaries import reduce_boundaries
from tailwh.ingest.kernels.cpu.pairs import reduce_pairs
from tailwh.ingest.kernels.cpu.spectra import reduce_spectra
from tailwh.ingest.kernels.cpu.tokens import reduce_tokens
from tailwh.ingest.kernels.layout import LAYOUTS, Reducer


def threads() -> int:
    """Gives torch's thread count, which knows of OMP_NUM_THREADS and of a worker's share."""
    wanted = torch.get_num_threads()
    count = min(wanted, int(vars(numba.config)["NUMBA_NUM_THREADS"]))
    numba.set_num_threads(count)
    torch.set_num_threads(wanted)  # both may use one OpenMP runtime
    return count


def _reduce(kernel: Callable[..., None], kind: str, *arguments: Any) -> Tensor:
    arrays = [a.cpu().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments]
    values = torch.zeros(len(arrays[0]), LAYOUTS[kind].width, dtype=torch.float32, device="cpu")
    kernel(*arrays, values.numpy(), threads())
    return values


CPU = Reducer(
    "cpu",
    partial(_reduce, reduce_tokens, "tokens"),
    partial(_reduce, reduce_pairs, "pairs"),
    partial(_reduce, reduce_spectra, "spectra"),
    partial(_reduce, reduce_boundaries, "boundaries"),
)
