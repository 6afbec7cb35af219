"""What kind of CPU this is.

Kernels are chosen by that and not by a timing, so that a resumed run keeps its bits.
"""

from functools import cache

import torch


@cache
def is_amd() -> bool:
    from llvmlite.binding import get_host_cpu_name  # a GPU image may lack it

    return str(get_host_cpu_name()).startswith("znver")


def has_avx() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
