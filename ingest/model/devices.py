"""Which device, which precision, and how much work at a time."""

import platform
from typing import Any

import torch

from tailwh.warehouse.errors import TailwhError, first_line

_WEIGHT_SHARE = 0.75  # of a GPU's memory; the rest is for activations
_LEAST_BATCH, _MOST_BATCH = 2**11, 2**16
# Parameters times tokens that take a slow device of each kind about ten seconds.
_BLOCK_WORK = {"cpu": 6e11, "mps": 1e13}
_GPU_BLOCK_WORK = 5e13


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def choose_device(asked: str | None) -> str:
    if asked in (None, "auto"):
        if torch.cuda.is_available():
            return "cuda"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=asked).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise TailwhError(
            f"The device {asked!r} is not available: {first_line(error)[:100]}\n"
            "Leave out --device, or use cpu, cuda, cuda:N or mps."
        ) from None
    return str(asked)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"{device.type} ({platform.machine()})"


def _gpu_memories(device: str) -> list[int]:
    indices = range(torch.cuda.device_count()) if device == "cuda" else [torch.device(device).index]
    return [torch.cuda.get_device_properties(index).total_memory for index in indices]


def choose_dtype(device: str, parameters: int) -> str:
    """Float32 unless it cannot fit. Total memory decides, so that a rerun chooses the same."""
    if kind_of(device) == "cuda" and torch.cuda.is_available():
        room = sum(_gpu_memories(device))
    elif device == "mps":
        room = torch.mps.recommended_max_memory()
    else:
        return "float32"
    return "float32" if 4 * parameters <= _WEIGHT_SHARE * room else "bfloat16"


def device_map(device: str, weight_bytes: int) -> Any:
    if device == "cuda" and weight_bytes > _WEIGHT_SHARE * _gpu_memories(device)[0]:
        return "auto"
    return {"": device}


def _power_of_two(value: float, least: int, most: int) -> int:
    return 1 << (int(min(max(value, least), most)).bit_length() - 1)


def choose_batch_tokens(device: torch.device, hidden_size: int) -> int:
    """A power of two, so that small changes in free memory change no batch."""
    if device.type != "cuda":
        return _LEAST_BATCH
    bytes_per_token = 64 * 4 * hidden_size
    free = torch.cuda.mem_get_info(device)[0]
    return _power_of_two(free / 2 / bytes_per_token, _LEAST_BATCH, _MOST_BATCH)


def choose_block_rows(device: str, parameters: int, overlap: float) -> int:
    """Rows that are batched together, and lost together in a crash."""
    work = _BLOCK_WORK.get(kind_of(device), _GPU_BLOCK_WORK)
    return _power_of_two(work / parameters / overlap, 1, 2**17)


def choose_chunk_rows(device: torch.device, vocab_size: int) -> int:
    """Rows of logits at a time: within the last cache on a CPU, enough to fill a GPU."""
    if device.type == "cuda":
        return _power_of_two(2**27 / vocab_size, 256, 2048)
    return _power_of_two(2**23 / vocab_size, 64, 512)
