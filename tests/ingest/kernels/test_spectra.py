import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from reducer_checks import (
    SPECTRUM_SHAPES,
    assert_spectrum,
    check_boundaries,
    check_spectra,
    expand_spectra,
    make_logits,
)
from scipy.special import softmax
from scipy.stats import entropy

from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.layout import SPECTRUM_LAYOUT
from tailwh.ingest.kernels.reference import REFERENCE
from tailwh.warehouse.spectra import SPECTRA

each_reducer = pytest.mark.parametrize("reducer", [REFERENCE, CPU], ids=lambda r: r.name)


@each_reducer
@pytest.mark.parametrize("shape", SPECTRUM_SHAPES)
def test_spectra_and_boundaries_match_float64(reducer, shape):
    for rows, width in [(8, 7), (8, 32), (8, 33), (8, 1500), (3, 50_257)]:
        check_spectra(reducer, shape, rows, width)
        check_boundaries(reducer, shape, rows, width)


def test_the_widest_vocabulary():
    for shape in ("natural", "flat"):
        check_spectra(CPU, shape, 2, 262_144)
        check_boundaries(CPU, shape, 2, 262_144)


@each_reducer
def test_a_class_without_tokens_has_no_mass(reducer):
    logits, gold = torch.randn(1, 50), torch.zeros(1, dtype=torch.int64)
    before, opening = reducer.boundaries(logits, gold, torch.zeros(50, dtype=torch.int8))[0]
    assert (before, opening) == (pytest.approx(0, abs=1e-6), -np.inf)


@pytest.mark.parametrize("temperature", [0.5, 0.7, 1, 1.5, 2])
def test_the_entropy_at_a_temperature(temperature):
    logits = make_logits("outliers", 20, 20_000)
    errors = []
    spectra = expand_spectra(CPU.spectra(torch.from_numpy(logits)).numpy())
    for row, (levels, counts, _) in zip(logits.astype(float), spectra, strict=True):
        ours = entropy(softmax(np.repeat(levels, counts) / temperature))
        errors.append(ours - entropy(softmax(row / temperature)))
    assert np.abs(errors).mean() < 0.002


def test_sql_expands_the_stored_form_and_a_broken_row_is_empty(tmp_path):
    logits = np.concatenate([make_logits(shape, 1, 900) for shape in ["flat", *SPECTRUM_SHAPES]])
    logits[0, 3] = np.nan
    columns = SPECTRUM_LAYOUT.to_columns(CPU.spectra(torch.from_numpy(logits)).numpy())
    pq.write_table(pa.table(columns), tmp_path / "spectra.parquet")
    public = {column.name: column.derived or column.name for column in SPECTRA}
    selected = ", ".join(public[name] for name in ("logprobs", "counts", "top_ids"))
    stored = duckdb.connect().read_parquet(str(tmp_path / "spectra.parquet"))
    broken, *rows = stored.project(selected).fetchall()
    assert broken == ([], [], [])
    for row, spectrum in zip(logits[1:], rows, strict=True):
        assert_spectrum(row, *map(np.array, spectrum))
