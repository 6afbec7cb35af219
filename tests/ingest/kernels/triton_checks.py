"""Run by test_triton.py in Triton's interpreter, which must be chosen before Triton is imported."""

# ruff: noqa: E402
from tailwh.warehouse.kinds import STORED

for columns in STORED.values():  # so that a kernel that counts on their order fails
    columns.reverse()

import pytest
import torch
from reducer_checks import (
    SHAPES,
    SPECTRUM_SHAPES,
    check_boundaries,
    check_broken_rows,
    check_pairs,
    check_spectra,
    check_tokens,
)

from tailwh.ingest.kernels.choice import self_check
from tailwh.ingest.kernels.layout import TOKEN_LAYOUT
from tailwh.ingest.kernels.triton.reducer import TRITON


@pytest.mark.parametrize("shape", SHAPES)
def test_tokens(shape):
    check_tokens(TRITON, shape, 2, 5200 if shape == "one_lane" else 1300)


@pytest.mark.parametrize("shape", SHAPES)
def test_pairs(shape):
    check_pairs(TRITON, shape, 3, 1100 if shape == "natural" else 200)


@pytest.mark.parametrize("shape", SPECTRUM_SHAPES)
def test_spectra(shape):
    check_spectra(TRITON, shape, 2, 5200 if shape == "one_lane" else 1300)


@pytest.mark.parametrize("shape", SHAPES)
def test_boundaries(shape):
    check_boundaries(TRITON, shape, 3, 1300)


def test_edges():
    assert TOKEN_LAYOUT.index["entropy"] < TOKEN_LAYOUT.index["gold_logprob"]
    check_tokens(TRITON, "natural", 2, 7)
    check_pairs(TRITON, "natural", 3, 7)
    check_spectra(TRITON, "natural", 2, 7)
    check_broken_rows(TRITON)
    self_check(TRITON, torch.device("cpu"), 120, pairs=True)
