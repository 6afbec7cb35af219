"""The Triton kernels behind the reducer's signature. Rows may be strided, but not their logits."""

import math
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.kernels.layout import PAIR_LAYOUT, TOKEN_LAYOUT, Reducer
from tailwh.ingest.kernels.triton import pairs as gpu_pairs
from tailwh.ingest.kernels.triton import tokens as gpu_tokens

WARPS = 8


def _launch(kernel: Any, logits: Tensor, *arguments: Any, values: int, width: int) -> Tensor:
    out = logits.new_empty(len(logits), values)
    with torch.cuda.device_of(logits):
        kernel[(len(logits),)](logits, logits.stride(0), *arguments, out, width, num_warps=WARPS)
    return out


def _tokens(logits: Tensor, gold: Tensor, uniform: Tensor) -> Tensor:
    kernel = gpu_tokens.reduce_tokens
    return _launch(kernel, logits, gold, uniform, values=TOKEN_LAYOUT.width, width=logits.shape[1])


def _pairs(model: Tensor, oracle: Tensor, gold: Tensor, width: int, floor: float) -> Tensor:
    arguments = (oracle, oracle.stride(0), gold, math.log(floor))
    return _launch(gpu_pairs.reduce_pairs, model, *arguments, values=PAIR_LAYOUT.width, width=width)


TRITON = Reducer("triton", _tokens, _pairs)
