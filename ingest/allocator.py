"""Hints to glibc and Linux about memory. Elsewhere they do nothing."""

import ctypes
import mmap
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MADV_PAGEOUT = 21


def keep_freed_memory() -> None:
    """glibc returns each layer's activations to the kernel, and the next layer faults them in.

    This holds for the whole process, so only processes that tailwh owns call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)


def page_out(address: int, size: int) -> None:
    """Stop holding a part of a mapped checkpoint in memory. It is read again if it is needed."""
    if platform.libc_ver()[0] == "glibc":
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), _MADV_PAGEOUT)
