"""The Triton reducers against eager torch, then whole jobs, on random weights and text.

`make gpu` runs this. `--device cpu --tokens 1000` only tries the script out.
"""

import argparse
import time
from functools import partial

import torch

from tailwh.ingest.doctor import WIDTH, Doctor
from tailwh.ingest.kernels import reference
from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.model.devices import choose_chunk_rows, describe


def best_seconds(function):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        function().cpu()
        times.append(time.perf_counter() - began)
    return min(times)


def reducers(device, width):
    rows = choose_chunk_rows(device, width)
    p, noise = torch.randn(2, rows, width, device=device)
    p, q = 3 * p, 3 * p + noise
    gold, uniform = torch.randint(width, (rows,), device=device), torch.rand(rows, device=device)
    kernel = choose_reducer(device, width, print, pairs=True)
    for name, arguments in [
        ("tokens", (p, gold, uniform.double())),
        ("pairs", (p, q, gold, width, 1e-7)),
        ("spectra", (p,)),
    ]:
        ours = best_seconds(partial(getattr(kernel, name), *arguments))
        plain = getattr(reference, f"reduce_{name}")
        eager = best_seconds(partial(plain, *arguments, torch.float32))
        print(
            f"{kernel.name} {name}, V={width}: {rows / ours:,.0f} rows/s, {eager / ours:.1f}x eager"
        )


def jobs(device, dtype, tokens):
    doctor = Doctor(str(device), dtype)
    for finding in doctor.measure(tokens):
        print(f"{dtype}: {finding.text}")
    print(f"{dtype}, without spectra: {next(doctor.measure(tokens, keep=['none'])).text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", type=torch.device)
    parser.add_argument("--tokens", default=10_000_000, type=int)
    options = parser.parse_args()
    on_gpu = options.device.type == "cuda"
    print(describe(options.device))
    for width in (WIDTH, 262_144) if on_gpu else (4000,):
        reducers(options.device, width)
    jobs(options.device, "float32", max(1000, options.tokens // 5))
    if on_gpu:
        jobs(options.device, "bfloat16", options.tokens)
