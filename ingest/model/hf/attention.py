"""transformers' own attention, kept from copying keys and from waiting for a GPU.

Each replacement gives the same values as the function that it stands in for.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tailwh.ingest.model import devices


@contextmanager
def _replaced(functions: Any, name: str, function: Any) -> Iterator[None]:
    usual = functions[name]
    functions[name] = function
    try:
        yield
    finally:
        del functions[name]
        if functions[name] is not usual:  # a user had put it there
            functions[name] = usual


def _fuses_grouped_queries(query: Tensor) -> bool:
    """CUDA's fused kernels take grouped queries only in half precision."""
    return not query.is_cuda or (
        query.dtype != torch.float32 and devices.has_bfloat16(query.device)
    )


def _grouped(
    usual: Any,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    """Attends for a model in which a group of query heads shares one head of keys and values."""
    groups, mask = query.shape[1] // key.shape[1], attention_mask
    if groups == 1 or (mask is None and _fuses_grouped_queries(query)):
        return usual(module, query, key, value, mask, **options)
    ungrouped = SimpleNamespace(is_causal=getattr(module, "is_causal", True))
    is_alike = (mask is None or mask.shape[1] == 1) and options.get("position_bias") is None
    if query.shape[2] == 1 and is_alike:
        # In a step of generation a group's heads pass as one head's queries, on the cache as it is.
        folded = query[:, :, 0].unflatten(1, (-1, groups))
        mixed, _ = usual(ungrouped, folded, key, value, mask, **options | {"is_causal": False})
        return mixed.transpose(1, 2).flatten(1, 2)[:, None], None
    # Torch would otherwise fall back on a kernel that holds every attention score in memory.
    key, value = (t[:, :, None].expand(-1, -1, groups, -1, -1).flatten(1, 2) for t in (key, value))
    return usual(ungrouped, query, key, value, mask, **options)


def frugal() -> AbstractContextManager[None]:
    """Makes attention take the least memory. Enter it around a forward pass."""
    return _replaced(
        ALL_ATTENTION_FUNCTIONS, "sdpa", partial(_grouped, ALL_ATTENTION_FUNCTIONS["sdpa"])
    )


@contextmanager
def padding_known(*, padded: bool) -> Iterator[None]:
    """Without this, transformers would wait for the device to see if attention needs a mask."""
    usual = ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
    known = {"allow_is_causal_skip": False} if padded else {"attention_mask": None}

    def fused(**given: Any) -> Any:
        return usual(**given | known)

    def eager(dtype: torch.dtype, **given: Any) -> Tensor:
        """Some releases copy a zero to the device for this mask, which is a wait too."""
        sees: Tensor = usual(**given | {"allow_is_causal_skip": False})
        return torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)

    masks = ALL_MASK_ATTENTION_FUNCTIONS
    with _replaced(masks, "sdpa", fused), _replaced(masks, "eager", eager):
        yield
