"""The reducer for a device. A GPU kernel must first agree with the reference on that device."""

import torch

from tailwh.ingest.kernels.layout import LAYOUTS, Reducer
from tailwh.ingest.kernels.reference import REFERENCE
from tailwh.warehouse.errors import Notify, first_line


def self_check(reducer: Reducer, device: torch.device, width: int, *, pairs: bool) -> None:
    generator = torch.Generator().manual_seed(0)
    # On a grid of eighths there are ties, but no value is within rounding of a threshold.
    padded = (torch.randn(2, 8, width + 3, generator=generator) * 24).round().to(device) / 8
    model, noise = padded[:, :, :width]
    oracle = model + (noise * 4).round() / 8
    model[0, 1::2], model[1], model[2, 0] = -torch.inf, 0, 40
    wide = model * torch.tensor([1, 1, 1, 1, 1, 8, 16, 128], device=device)[:, None]
    # A run's chunks have padded rows too, and begin anywhere in their batch.
    gold = torch.randint(width, (9,), generator=generator).to(device)[1:]
    uniform = (torch.linspace(0.05, 0.95, 9, dtype=torch.float64).to(device) + 1e-3 / 7)[1:]
    classes = torch.randint(3, (width,), generator=generator, dtype=torch.int8).to(device)
    cases: dict[str, tuple[object, ...]] = {
        "tokens": (model, gold, uniform),
        "spectra": (wide,),
        "boundaries": (wide, gold, classes),
    }
    if pairs:
        cases["pairs"] = (model, oracle, gold, width, 1e-7)
    for kind, arguments in cases.items():
        ours, reference = (getattr(r, kind)(*arguments).cpu() for r in (reducer, REFERENCE))
        for column in LAYOUTS[kind].columns:
            found, expected = (LAYOUTS[kind].of(v, column.name) for v in (ours, reference))
            margin = 1e-4 if column.type.startswith("FLOAT") else 0
            if not torch.allclose(found, expected, rtol=margin, atol=margin, equal_nan=True):
                raise RuntimeError(f"it disagrees with the reference on {kind}.{column.name}")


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
