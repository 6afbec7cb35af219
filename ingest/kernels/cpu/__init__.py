"""Kernels for CPUs, in numba."""

CPU_ATTENTION_FROM = 48  # the input length at which our CPU kernel takes over from torch's
