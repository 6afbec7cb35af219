"""The CPU kernels behind the reducer's signature."""

import numba
import torch
from torch import Tensor

from tailwh.ingest.kernels.cpu import pairs as cpu_pairs
from tailwh.ingest.kernels.cpu import tokens as cpu_tokens
from tailwh.ingest.kernels.layout import PAIR_LAYOUT, TOKEN_LAYOUT, Reducer


def threads() -> int:
    """torch's count, which knows of OMP_NUM_THREADS and of a worker's share of the cores."""
    wanted = torch.get_num_threads()
    count = min(wanted, int(vars(numba.config)["NUMBA_NUM_THREADS"]))
    numba.set_num_threads(count)
    torch.set_num_threads(wanted)  # both may use one OpenMP runtime
    return count


def _tokens(logits: Tensor, gold: Tensor, uniform: Tensor) -> Tensor:
    out = torch.empty(len(logits), TOKEN_LAYOUT.width, dtype=torch.float32)
    arrays = [tensor.cpu().contiguous().numpy() for tensor in (logits, gold, uniform)]
    cpu_tokens.reduce_tokens(arrays[0], arrays[1], arrays[2], out.numpy(), threads())
    return out


def _pairs(model: Tensor, oracle: Tensor, gold: Tensor, width: int, floor: float) -> Tensor:
    out = torch.empty(len(model), PAIR_LAYOUT.width, dtype=torch.float32)
    arrays = [tensor.cpu().contiguous().numpy() for tensor in (model, oracle, gold)]
    cpu_pairs.reduce_pairs(arrays[0], arrays[1], arrays[2], width, floor, out.numpy(), threads())
    return out


CPU = Reducer("cpu", _tokens, _pairs)
