"""Hints about memory to Python, glibc, Linux and oneDNN. Where one is absent, it gets none."""

import ctypes
import gc
import mmap
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MADV_PAGEOUT = 21


def tune_memory() -> None:
    """These settings hold for the whole process, so only processes that tailwh owns call it."""
    # Importing torch makes a million objects, and searching them for cycles would take a second.
    gc.set_threshold(100_000)
    # oneDNN would keep a kernel for each of 1,024 shapes, and short documents make that many.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    # glibc would return each layer's activations to the kernel, for the next layer to fault in.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)


def page_out(address: int, size: int) -> None:
    """Stop holding a part of a mapped checkpoint in memory. It is read again if it is needed."""
    if platform.libc_ver()[0] == "glibc":
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), _MADV_PAGEOUT)
