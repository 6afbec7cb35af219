"""Needs a CUDA device, but no network and no duckdb: `make gpu` runs these."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
import torch
from reducer_checks import SHAPES, check_broken_rows, check_pairs, check_tokens

from tailwh.ingest import checkpoint
from tailwh.ingest.corpus import open_corpus
from tailwh.ingest.job import Job
from tailwh.ingest.request import Request
from tailwh.warehouse.store import LocalStore

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("width", [7, 50_257, 262_144])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernels_match_float64(shape, width):
    from tailwh.ingest.reducers.gpu import TRITON

    check_tokens(TRITON, shape, 6, width, "cuda")
    check_pairs(TRITON, shape, 4, width, "cuda")
    check_broken_rows(TRITON, "cuda")


class Strict:
    def notice(self, message):
        pytest.fail(f"fell back: {message}")

    def stage(self, description):
        pass

    def progress(self, label, done, total):
        pass


def scored(path, **options):
    request = Request(corpus=tiny.sentences(40), context=64, **options)
    store = LocalStore(str(path))
    entries = (
        Job(store, request, open_corpus(request.corpus, request.read, print), Strict())
        .run()
        .entries
    )
    ledgers = [entry.reloaded().ledger for entry in entries]
    kinds = ["pairs" if entry.oracle_run else "tokens" for entry in entries]
    files = [
        [store.url(c.key(kind)) for c in x.live] for x, kind in zip(ledgers, kinds, strict=True)
    ]
    return np.array([pq.read_table(paths)["gold_logprob"].to_numpy() for paths in files])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_an_ingest_matches_the_cpu(dtype, tolerance, tmp_path, other):
    settings = {"hidden_size": 64, "num_layers": 2, "num_heads": 4, "window_size": 16}
    neo = tiny.make_model("gpt_neo", **settings, attention_types=[[["global", "local"], 1]])
    models = {"models": [tiny.save(tmp_path / "neo", neo)], "oracle": other}
    on_gpu = scored(tmp_path / "gpu", **models, device="cuda", dtype=dtype)
    assert np.abs(on_gpu - scored(tmp_path / "cpu", **models, device="cpu")).mean() < tolerance


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_model_spread_over_devices(tmp_path, small, monkeypatch):
    expected = scored(tmp_path / "cpu", models=[small], device="cpu")
    places = {f"transformer.{name}": 0 for name in ("wte", "wpe", "drop", "h.0")}
    places |= {"transformer.h.1": 1, "transformer.ln_f": 1, "lm_head": 0}
    monkeypatch.setattr(checkpoint, "device_map", lambda *_: places)
    np.testing.assert_allclose(
        scored(tmp_path / "gpu", models=[small], device="cuda"), expected, atol=1e-3
    )
