"""Numerical settings of torch: fixed while a model runs, and the caller's own afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import backends
from torch.nn.attention import SDPBackend, sdpa_kernel

# cuDNN's attention is left out. It plans every new shape, and batches have many shapes.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_HALF_PRECISION_SUMS = (
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)


def _set(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    if (before := getattr(owner, name)) != value:
        undo.callback(setattr, owner, name, before)
        setattr(owner, name, value)


def _exact_float32(undo: ExitStack) -> None:
    """The order matters, since torch has two interfaces to these settings.

    In the new one, a setting that is "none" reads as its parent's. The old one cannot be read
    while the new one disagrees with it, and setting it overwrites the new one's matmul settings.
    """
    cuda: Any = backends.cudnn  # the parent of CUDA's matmul setting too
    cpu: Any = backends.mkldnn
    for parent in (backends, cuda):
        _set(parent, "fp32_precision", "none", undo)
    for matmul in (backends.cuda.matmul, cpu.matmul):
        undo.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        matmul.fp32_precision = "ieee"
    undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")
    for setting in (backends, cuda.conv, cuda.rnn, cpu.conv, cpu.rnn):
        _set(setting, "fp32_precision", "ieee", undo)


@contextmanager
def full_precision() -> Iterator[None]:
    """Autocast and the default device belong to a thread: enter this where the model runs."""
    with ExitStack() as undo:
        _exact_float32(undo)
        for name in _HALF_PRECISION_SUMS:
            _set(backends.cuda.matmul, name, False, undo)
        undo.callback(
            backends.cuda.allow_fp16_bf16_reduction_math_sdp,
            backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        )
        backends.cuda.allow_fp16_bf16_reduction_math_sdp(False)
        undo.enter_context(sdpa_kernel(_ATTENTION))
        for kind in ("cpu", "cuda", "mps", "xpu"):
            undo.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            torch.set_autocast_enabled(kind, False)
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        yield
