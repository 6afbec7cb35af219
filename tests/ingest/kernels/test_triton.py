"""The GPU kernels without a GPU: interpreted against float64, and compiled for real devices."""

import os
import sys

import pytest
import torch
from support import ROOT, require, run

from tailwh.ingest.kernels import choice
from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.reference import REFERENCE

pytestmark = pytest.mark.slow

triton = pytest.importorskip("triton")
HERE, OLDEST_TRITON = ROOT / "tests/ingest/kernels", ROOT / ".venv/oldest-triton"


def test_the_kernels_match_float64_in_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = run(sys.executable, "-m", "pytest", "-q", HERE / "triton_checks.py", env=environment)
    assert "45 passed" in done.stdout


@pytest.mark.parametrize("release", ["oldest", "newest"])
@pytest.mark.long
def test_the_kernels_compile_for_three_generations_of_gpu(release):
    environment = os.environ.copy()
    if release == "oldest":
        require(OLDEST_TRITON.is_dir(), "the oldest Triton, which `make test` installs")
        environment["PYTHONPATH"] = str(OLDEST_TRITON)
    said = run(sys.executable, "-P", HERE / "triton_compiles.py", env=environment).stdout
    assert said.startswith("3.5." if release == "oldest" else triton.__version__)
    for capability in (75, 80, 90):
        assert said.count(f"sm_{capability}") == 5


@pytest.mark.parametrize("width", [400, 50_257, 50_304])
def test_a_sound_kernel_passes_the_start_up_check_and_a_wrong_one_does_not(width):
    choice.self_check(CPU, torch.device("cpu"), width, pairs=True)
    wrong = CPU._replace(tokens=lambda logits, *rest: CPU.tokens(logits * 1.001, *rest))
    with pytest.raises(RuntimeError, match="disagrees"):
        choice.self_check(wrong, torch.device("cpu"), width, pairs=False)


def test_a_failing_kernel_falls_back_with_a_notice(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(choice, "self_check", fail)
    notices = []
    assert choice.choose_reducer(torch.device("cuda"), 9, notices.append, pairs=False) is REFERENCE
    assert "no compiler" in notices[0]
