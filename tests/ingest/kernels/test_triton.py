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
    assert "19 passed" in done.stdout


@pytest.mark.parametrize(("capability", "width"), [(80, 50_257), (90, 262_144)])
def test_the_kernels_compile(capability, width):
    from triton.backends.compiler import GPUTarget

    from tailwh.ingest.kernels.triton import pairs as gpu_pairs
    from tailwh.ingest.kernels.triton import reducer as gpu
    from tailwh.ingest.kernels.triton import tokens as gpu_tokens

    for kernel, types in [
        (gpu_tokens.reduce_tokens, "*fp32 i32 *i64 *fp64 *fp32"),
        (gpu_pairs.reduce_pairs, "*fp32 i32 *fp32 i32 *i64 fp32 *fp32"),
    ]:
        signature = dict(zip(kernel.arg_names, [*types.split(), "constexpr"], strict=True))
        source = triton.compiler.ASTSource(kernel, signature, {"V": width})
        binary = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": gpu.WARPS})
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
