"""The Triton kernels behind the reducer's signature."""

import math
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.kernels.layout import (
    BOUNDARY_LAYOUT,
    PAIR_LAYOUT,
    SPECTRUM_LAYOUT,
    TOKEN_LAYOUT,
    Reducer,
)
from tailwh.ingest.kernels.triton.boundaries import reduce_boundaries
from tailwh.ingest.kernels.triton.pairs import reduce_pairs
from tailwh.ingest.kernels.triton.spectra import fill_bins, pack_bins
from tailwh.ingest.kernels.triton.tokens import reduce_tokens
from tailwh.warehouse.spectra import TAIL_BINS

WARPS = 8


def _launch(kernel: Any, first: Tensor, *others: Any) -> None:
    with torch.cuda.device_of(first):
        kernel[(len(first),)](first, *others, num_warps=WARPS)


def _rows(logits: Tensor) -> tuple[Tensor, int]:
    """Rows may be strided, but not their logits. Another type would need another binary."""
    logits = (logits if logits.stride(1) == 1 else logits.contiguous()).float()
    return logits, logits.stride(0)


def _dense(vector: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    return vector.to(dtype).contiguous()


def _zeros(logits: Tensor, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return logits.new_zeros(len(logits), width, dtype=dtype)


def _tokens(logits: Tensor, gold: Tensor, uniform: Tensor) -> Tensor:
    values, uniform = _zeros(logits, TOKEN_LAYOUT.width), _dense(uniform, torch.float64)
    _launch(reduce_tokens, *_rows(logits), logits.shape[1], _dense(gold), uniform, values)
    return values


def _pairs(model: Tensor, oracle: Tensor, gold: Tensor, width: int, floor: float) -> Tensor:
    values, log_floor = _zeros(model, PAIR_LAYOUT.width), math.log(floor)
    _launch(reduce_pairs, *_rows(model), *_rows(oracle), width, _dense(gold), log_floor, values)
    return values


def _spectra(logits: Tensor) -> Tensor:
    values = _zeros(logits, SPECTRUM_LAYOUT.width)
    bins, tails = _zeros(logits, TAIL_BINS, torch.int32), _zeros(logits, 2)
    _launch(fill_bins, *_rows(logits), logits.shape[1], values, bins, tails)
    _launch(pack_bins, values, bins, tails)
    return values


def _boundaries(logits: Tensor, gold: Tensor, classes: Tensor) -> Tensor:
    values, classes = _zeros(logits, BOUNDARY_LAYOUT.width), _dense(classes, torch.int8)
    _launch(reduce_boundaries, *_rows(logits), logits.shape[1], _dense(gold), classes, values)
    return values


TRITON = Reducer("triton", _tokens, _pairs, _spectra, _boundaries)
