"""`tailwh doctor` passes on a sound machine, and names a planted bug."""

import re

import numpy as np
import pytest
import torch

from tailwh.ingest import doctor
from tailwh.ingest.kernels.cpu import gelu as cpu_gelu
from tailwh.ingest.model.hf.decoder import CachedDecoder
from tailwh.ingest.score.scorer import Scorer

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def smaller(monkeypatch):
    monkeypatch.setattr(doctor, "WIDTH", 401)
    monkeypatch.setattr(doctor, "TIMED_MODEL", {"hidden_size": 16, "num_layers": 2, "num_heads": 2})


def verdicts(result):
    return dict(re.findall(r"^(\w+) +(ok|FAILED) ", result.out, re.MULTILINE))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_sound_machine_passes(dtype, cli, folder):
    result = cli("doctor", "--device", "cpu", "--dtype", dtype)
    assert not result.status, result.out + result.err
    checks = ["Kernels", "Scoring", "Spectra", "Pairs", "Pairing", "Deriving", "Generation"]
    assert verdicts(result) == dict.fromkeys(checks, "ok")
    assert re.search(rf"Device +cpu .*{dtype}", result.out)
    assert len(re.findall(r"\d tokens/s", result.out)) == 2
    assert not folder.exists()


def test_wrong_values_of_one_kind_fail_that_check(cli, monkeypatch):
    def reduce(self, *arguments, real=Scorer.reduce):
        found = real(self, *arguments)
        return {m: values * (1.01 if m.kind == "pairs" else 1) for m, values in found.items()}

    monkeypatch.setattr(Scorer, "reduce", reduce)
    cli("doctor", "--device", "cpu").refused("These checks failed: pairs.")


def test_a_late_fault_in_decoding_fails_and_so_does_a_fallback(cli, monkeypatch):
    def advance(self, decoding, tokens, real=CachedDecoder.advance):
        return real(self, decoding, np.roll(tokens, int(decoding.ids.shape[1] > 30)))

    monkeypatch.setattr(CachedDecoder, "advance", advance)
    monkeypatch.setattr(cpu_gelu, "tanh_gelu", torch.relu)
    result = cli("doctor", "--device", "cpu")
    result.refused("These checks failed: generation, fallback.")
    assert verdicts(result)["Scoring"] == "ok"


def test_bad_options_are_refused(cli):
    cli("doctor", "--dtype", "float8").refused("float8")
    cli("doctor", "--device", "cuda:99").refused("not available")
