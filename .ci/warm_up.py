"""Compiles the kernels and the heavy imports once, which each test worker would otherwise do."""

from importlib import import_module

import torch

from tailwh.ingest.kernels.cpu.attention import attend
from tailwh.ingest.kernels.cpu.reducer import CPU

for module in (
    "tailwh.ingest.jobs.score.command",
    "transformers.models.gpt2.modeling_gpt2",
    "tailwh.report.study",
):
    import_module(module)
logits, gold = torch.zeros(1, 8), torch.zeros(1, dtype=torch.int64)
CPU.tokens(logits, gold, torch.zeros(1, dtype=torch.float64))
CPU.pairs(logits, logits, gold, 8, 1e-7)
CPU.spectra(logits)
CPU.boundaries(logits, gold, torch.zeros(8, dtype=torch.int8))
heads = torch.zeros(1, 1, 8, 8)
attend(heads, heads, heads, 1.0, 8)
