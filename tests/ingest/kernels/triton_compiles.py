"""Run by test_triton.py, once for each release of Triton. It needs no GPU, and launches nothing."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import create_function_from_signature

from tailwh.ingest.kernels.triton import parts, reducer

backend, binaries = triton.compiler.make_backend(GPUTarget("cuda", 90, 32)), set()


def note(kernel, *arguments):
    """What Triton would compile: a kernel, and the kinds of its arguments."""
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    binaries.add((kernel, tuple(bind(*arguments)[1])))


def launch_all(logits, gold, uniform):
    reducer.TRITON.tokens(logits, gold, uniform)
    reducer.TRITON.pairs(logits, logits.contiguous(), gold, logits.shape[1], 1e-7)
    reducer.TRITON.spectra(logits)
    reducer.TRITON.boundaries(logits, gold, torch.zeros(logits.shape[1], dtype=torch.int8))


reducer._launch = note
gold, uniform = torch.zeros(40, dtype=torch.int64), torch.zeros(40, dtype=torch.float64)
for width, stride in [(400, 403), (50_257, 50_257), (50_257, 50_304), (2**17, 2**17), (1, 1)]:
    for first, rows in [(0, 16), (1, 1), (7, 3)]:
        some = slice(first, first + rows)
        launch_all(torch.empty(20, stride)[some, :width], gold[some], uniform[some])
launch_all(torch.empty(9, 4, dtype=torch.bfloat16).T, gold[:8:2].int(), gold[:4])
# One binary serves every width, stride and offset, so the one that is checked is the one that runs.
assert len(binaries) == len(reducer.WARPS)

sources = [(kernel, [kind for kind, _ in kinds], {}) for kernel, kinds in binaries]
kinds = ["*fp32", "i32", "*bf16", "constexpr", "constexpr"]
sources.append((parts.write_parts, kinds, {"COPIES": 3, "LOW": 0}))
print(triton.__version__)
for kernel, kinds, constants in sources:
    signature = dict(zip(kernel.arg_names, kinds, strict=True))
    for capability in (75, 80, 90):
        source = triton.compiler.ASTSource(kernel, signature, constants)
        options = {"num_warps": reducer.WARPS.get(kernel, 4)}
        binary = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        assert f".target sm_{capability}" in binary.asm["ptx"]
        assert binary.asm["cubin"].startswith(b"\x7fELF")
        print(kernel.__name__, f"sm_{capability}")
