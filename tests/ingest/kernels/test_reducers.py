import numpy as np
import pytest
import torch
from reducer_checks import SHAPES, check_broken_rows, check_pairs, check_tokens
from scipy import stats

from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.cpu.simd import compiled, lane_max, splat
from tailwh.ingest.kernels.layout import TOKEN_LAYOUT
from tailwh.ingest.kernels.reference import REFERENCE
from tailwh.ingest.score.batches import uniforms

each_reducer = pytest.mark.parametrize("reducer", [REFERENCE, CPU], ids=lambda r: r.name)
each_size = pytest.mark.parametrize(("rows", "width"), [(24, 7), (24, 1500), (6, 50257)])


@each_reducer
@each_size
@pytest.mark.parametrize("shape", SHAPES)
def test_every_token_column_matches_float64(reducer, shape, rows, width):
    check_tokens(reducer, shape, rows, width)


@each_reducer
@each_size
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_every_pair_column_matches_float64(reducer, shape, rows, width):
    check_pairs(reducer, shape, rows, width)


def test_the_widest_vocabulary():
    check_tokens(CPU, "natural", 2, 262_144)
    check_pairs(CPU, "natural", 3, 262_144)


@each_reducer
def test_broken_logits_are_flagged_row_by_row(reducer):
    check_broken_rows(reducer)


@each_reducer
def test_a_draw_reaches_a_tail_that_float32_sums_would_lose(reducer):
    logits = torch.full((1, 3000), -28.0)
    logits[0, 0] = 0
    tail = 2999 * np.exp(-28)
    uniform = torch.tensor([1 - tail / 4], dtype=torch.float64)
    row = reducer.tokens(logits, torch.zeros(1, dtype=torch.int64), uniform)[0]
    assert row[TOKEN_LAYOUT.index["sample_id"]] > 1000


def test_the_compiler_may_not_choose_how_to_round():
    """Else a run begun by the process that compiled the kernels would resume with other bits."""
    square_less = compiled(lambda a, b: lane_max(splat(a) * a - b))
    assert square_less(1 + 2**-12, 1 + 2**-11) == 0  # fused, it would be 2⁻²⁴


def test_random_numbers_are_uniform_and_unrelated():
    doc, pos = np.divmod(np.arange(90_000), 300)
    grid = uniforms(0, doc, pos).reshape(300, 300)
    assert stats.kstest(grid.ravel(), "uniform").pvalue > 0.01
    others = [np.roll(grid, 1, 0), np.roll(grid, 1, 1), grid.T, uniforms(1, doc, pos)]
    for other in others:
        assert abs(np.corrcoef(grid.ravel(), other.ravel())[0, 1]) < 0.02
