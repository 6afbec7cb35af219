"""A compiled kernel is reused until anything that went into it changes."""

import importlib
import sys

import numpy as np
import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow

HELPER = """
from tailwh.ingest.kernels.cpu.simd import compiled

OFFSET = {offset}

@compiled
def helper(x):
    return x * {factor} + OFFSET
"""
KERNEL = """
import numba
from edited_helper import helper
from tailwh.ingest.kernels.cpu.simd import threaded

@threaded
def kernel(values):
    for j in numba.prange(len(values)):
        values[j] = helper(values[j])
"""
REVERSED = """
from tailwh.warehouse.kinds import STORED
for columns in STORED.values():
    columns.reverse()

from reducer_checks import TOKEN_LAYOUT, check_pairs, check_tokens
from tailwh.ingest.kernels.cpu.reducer import CPU
assert TOKEN_LAYOUT.index["entropy"] < TOKEN_LAYOUT.index["gold_logprob"]
check_tokens(CPU, "natural", 4, 300)
check_pairs(CPU, "natural", 4, 300)
"""


def test_an_edit_to_a_helper_or_its_constant_compiles_the_kernel_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited_kernel.py").write_text(KERNEL)

    def result_and_reuse(factor, offset):
        (tmp_path / "edited_helper.py").write_text(HELPER.format(factor=factor, offset=offset))
        for name in ("edited_helper", "edited_kernel"):
            sys.modules.pop(name, None)
        kernel, values = importlib.import_module("edited_kernel").kernel, np.ones(1)
        kernel(values)
        return values[0], bool(kernel.stats.cache_hits)

    assert result_and_reuse(2, 0) == (2, False)
    assert result_and_reuse(2, 0) == (2, True)
    assert result_and_reuse(30, 0) == (30, False)
    assert result_and_reuse(30, 400) == (430, False)


@pytest.mark.long
def test_the_kernels_follow_reordered_columns():
    run(
        sys.executable, "-c", f"import sys; sys.path += [{str(ROOT / 'tests/helpers')!r}]{REVERSED}"
    )
