"""The GPU kernels without a GPU: interpreted against float64, and compiled for real devices."""

import os
import sys

import pytest
import torch
from support import ROOT, run

from tailwh.ingest.kernels import choice
from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.reference import REFERENCE

pytestmark = pytest.mark.slow

triton = pytest.importorskip("triton")


def test_the_kernels_match_float64_in_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        ROOT / "tests/ingest/kernels/triton_checks.py",
        env=environment,
    )
    assert "41 passed" in done.stdout


@pytest.fixture
def binaries(monkeypatch):
    """Launches nothing, but notes what Triton would compile: a kernel and its arguments' kinds."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import create_function_from_signature

    backend, found = triton.compiler.make_backend(GPUTarget("cuda", 90, 32)), set()

    def launch(kernel, *arguments):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        found.add((kernel, tuple(bind(*arguments)[1])))

    monkeypatch.setattr("tailwh.ingest.kernels.triton.reducer._launch", launch)
    return found


def launch_all(logits, gold, uniform):
    from tailwh.ingest.kernels.triton.reducer import TRITON

    TRITON.tokens(logits, gold, uniform)
    TRITON.pairs(logits, logits.contiguous(), gold, logits.shape[1], 1e-7)
    TRITON.spectra(logits)
    TRITON.boundaries(logits, gold, torch.zeros(logits.shape[1], dtype=torch.int8))


def test_one_binary_serves_every_width_stride_and_offset(binaries):
    gold, uniform = torch.zeros(40, dtype=torch.int64), torch.zeros(40, dtype=torch.float64)
    for width, stride in [(400, 403), (50_257, 50_257), (50_257, 50_304), (2**17, 2**17), (1, 1)]:
        for first, rows in [(0, 16), (1, 1), (7, 3)]:
            some = slice(first, first + rows)
            launch_all(torch.empty(20, stride)[some, :width], gold[some], uniform[some])
    launch_all(torch.empty(9, 4, dtype=torch.bfloat16).T, gold[:8:2].int(), gold[:4])
    assert len(binaries) == len({kernel for kernel, _ in binaries}) == 5


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile(capability, binaries):
    from triton.backends.compiler import GPUTarget

    from tailwh.ingest.kernels.triton.reducer import WARPS

    launch_all(torch.empty(2, 9), torch.zeros(2), torch.zeros(2))
    assert binaries
    for kernel, kinds in binaries:
        signature = dict(zip(kernel.arg_names, (kind for kind, _ in kinds), strict=True))
        source = triton.compiler.ASTSource(kernel, signature)
        binary = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": WARPS})
        assert f".target sm_{capability}" in binary.asm["ptx"]
        assert binary.asm["cubin"].startswith(b"\x7fELF")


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
