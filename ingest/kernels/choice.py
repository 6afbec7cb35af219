"""The reducer for a device. A GPU kernel must first agree with the reference on that device."""

import torch

from tailwh.ingest.kernels.layout import Reducer
from tailwh.ingest.kernels.reference import REFERENCE
from tailwh.warehouse.errors import Notify, first_line


def self_check(reducer: Reducer, device: torch.device, width: int, *, pairs: bool) -> None:
    generator = torch.Generator().manual_seed(0)
    # On a grid of eighths there are ties, but no value is within rounding of a threshold.
    model, noise = (torch.randn(2, 8, width, generator=generator) * 24).round().to(device) / 8
    oracle = model + (noise * 4).round() / 8
    model[0, 1::2], model[1], model[2, 0] = -torch.inf, 0, 40
    gold = torch.randint(width, (8,), generator=generator).to(device)
    uniform = torch.linspace(0.05, 0.95, 8, dtype=torch.float64).to(device) + 1e-3 / 7
    results = [[r.tokens(model, gold, uniform) for r in (reducer, REFERENCE)]]
    if pairs:
        results.append([r.pairs(model, oracle, gold, width, 1e-7) for r in (reducer, REFERENCE)])
    for ours, reference in results:
        if not torch.allclose(ours, reference, rtol=1e-4, atol=1e-4, equal_nan=True):
            raise RuntimeError("it disagrees with the reference")


def choose_reducer(device: torch.device, width: int, notify: Notify, *, pairs: bool) -> Reducer:
    if device.type != "cuda":  # MPS has no float64, and shares its memory with the CPU
        from tailwh.ingest.kernels.cpu.reducer import CPU

        return CPU
    try:
        from tailwh.ingest.kernels.triton.reducer import TRITON

        self_check(TRITON, device, width, pairs=pairs)
    except Exception as error:  # a missing Triton, its compiler or the driver
        notify(f"Using the slower torch reducer, as the Triton kernel failed: {first_line(error)}")
        return REFERENCE
    return TRITON
