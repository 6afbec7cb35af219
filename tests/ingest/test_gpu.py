"""Needs a CUDA device, but no network and no duckdb: `make gpu` runs these."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import transformers
from reducer_checks import (
    SHAPES,
    SPECTRUM_SHAPES,
    check_boundaries,
    check_broken_rows,
    check_pairs,
    check_spectra,
    check_tokens,
)

from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.doctor import Doctor
from tailwh.ingest.job import Job
from tailwh.ingest.model import devices
from tailwh.ingest.request import Request
from tailwh.warehouse.storage.store import LocalStore

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("width", [7, 50_257, 262_144])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernels_match_float64(shape, width):
    from tailwh.ingest.kernels.triton.reducer import TRITON

    check_tokens(TRITON, shape, 6, width, "cuda")
    check_pairs(TRITON, shape, 4, width, "cuda")
    check_boundaries(TRITON, shape, 4, width, "cuda")
    check_broken_rows(TRITON, "cuda")


@pytest.mark.parametrize("width", [7, 50_257, 262_144])
@pytest.mark.parametrize("shape", SPECTRUM_SHAPES)
def test_the_spectra_match_float64(shape, width):
    from tailwh.ingest.kernels.triton.reducer import TRITON

    check_spectra(TRITON, shape, 4, width, "cuda")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_scoring_spectra_pairs_and_generation_match_the_cpu(dtype):
    findings = list(Doctor("cuda", dtype).check())
    assert [finding for finding in findings if finding.passed is False] == []
    assert sum(finding.passed is True for finding in findings) == 5


class Strict:
    def notice(self, message):
        pytest.fail(f"fell back: {message}")

    def stage(self, description):
        pass

    def progress(self, label, done, total):
        pass


TEXTS = tiny.sentences(40)


def scored(path, **options):
    """The gold log-probabilities of each run, then of the pairs."""
    request, store = Request(corpus=TEXTS, device="cuda", **options), LocalStore(str(path))
    job = Job(store, request, open_corpus(TEXTS, request, print), Strict())
    for output in job.run().outputs:
        if output.kind not in ("tokens", "pairs"):
            continue
        files = [store.url(commit.key(output.kind)) for commit in output.reloaded().ledger.live]
        yield pq.read_table(files)["gold_logprob"].to_numpy()


def on_the_cpu(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    sequences = [[0, *tiny.encode(tiny.byte_tokenizer(), text)] for text in TEXTS]
    logits = np.array([row for ids in sequences for row, _ in tiny.own_logits(model, ids, 64, 64)])
    gold = torch.tensor([token for ids in sequences for token in ids[1:]])
    return torch.from_numpy(logits).log_softmax(1).gather(1, gold[:, None])[:, 0].numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_an_ingest_matches_the_models_own_pass(dtype, tolerance, tmp_path, small):
    settings = {"hidden_size": 64, "num_layers": 2, "num_heads": 4, "window_size": 16}
    model = tiny.make_model("gpt_neo", **settings, attention_types=[[["global", "local"], 1]])
    neo = tiny.save(tmp_path / "neo", model)
    results = scored(tmp_path / "warehouse", model=[neo], oracle=small, dtype=dtype)
    for ours, folder in zip(results, (neo, small, neo), strict=True):
        assert np.abs(ours - on_the_cpu(folder)).mean() < tolerance


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_model_spread_over_devices(tmp_path, small, monkeypatch):
    places = {f"transformer.{name}": 0 for name in ("wte", "wpe", "drop", "h.0")}
    places |= {"transformer.h.1": 1, "transformer.ln_f": 1, "lm_head": 0}
    monkeypatch.setattr(devices.Placement, "options", {"device_map": places})
    (ours,) = scored(tmp_path, model=[small])
    np.testing.assert_allclose(ours, on_the_cpu(small), atol=1e-3)
