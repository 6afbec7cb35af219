"""Which device, which precision, and how much work at a time."""

import math
import platform
from typing import Any, NamedTuple

import torch

from tailwh.warehouse.errors import TailwhError, first_line

_WEIGHT_SHARE = 0.75  # of a GPU's memory; the rest is for activations
_SHARED_WEIGHT_SHARE = 0.9  # the most for a model and its oracle together
_SPREAD_MARGIN = 1.1  # layers are not divided, so a spread model leaves gaps
_LEAST_BATCH, _MOST_BATCH = 2**11, 2**16
# Parameters times tokens that take a slow device of each kind about ten seconds.
_BLOCK_WORK = {"cpu": 6e11, "mps": 1e13}
_GPU_BLOCK_WORK = 5e13


class Placement(NamedTuple):
    device: str
    spread: bool = False
    max_memory: dict[int, int] | None = None  # by GPU; None is whatever is free, the host's too

    @property
    def options(self) -> dict[str, Any]:
        """For `from_pretrained`."""
        if self.spread:
            return {"device_map": "auto", "max_memory": self.max_memory}
        return {"device_map": {"": self.device}}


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


def gpu_memories(device: str) -> list[int]:
    """The total bytes of each GPU that the device stands for. Free memory would vary."""
    if device == "mps":
        return [torch.mps.recommended_max_memory()]
    if kind_of(device) != "cuda" or not torch.cuda.is_available():
        return []
    indices = range(torch.cuda.device_count()) if device == "cuda" else [torch.device(device).index]
    return [torch.cuda.get_device_properties(index).total_memory for index in indices]


def choose_dtypes(memories: list[int], models: list[tuple[int, str | None]]) -> list[str]:
    """For models that are loaded together, each as its parameters and the dtype asked for.

    Float32 unless it cannot fit. The largest model gives way first.
    """
    if not memories:
        return [asked or "float32" for _, asked in models]
    room = sum(memories)
    chosen = [
        asked or ("float32" if 4 * parameters <= _WEIGHT_SHARE * room else "bfloat16")
        for parameters, asked in models
    ]
    for index in sorted(range(len(models)), key=lambda index: -models[index][0]):
        needed = sum(weight_bytes(n, dtype) for (n, _), dtype in zip(models, chosen, strict=True))
        if needed > _SHARED_WEIGHT_SHARE * room and models[index][1] is None:
            chosen[index] = "bfloat16"
    return chosen


def weight_bytes(parameters: int, dtype: str) -> int:
    return int(parameters * getattr(torch, dtype).itemsize)


def place(device: str, sizes: list[int]) -> list[Placement]:
    """Models of these many bytes, on as few GPUs as hold them, and each on one if it can be."""
    if device != "cuda":
        return [Placement(device)] * len(sizes)
    memories = gpu_memories(device)
    used, placements = [0] * len(memories), {}
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        placements[index] = _take(sizes[index], memories, used)
    return [placements[index] for index in range(len(sizes))]


def _take(size: int, memories: list[int], used: list[int]) -> Placement:
    """Adds the model to `used`. A tight fit comes last, but before the host's memory."""
    room, tight = (
        [max(0, int(share * memory) - taken) for memory, taken in zip(memories, used, strict=True)]
        for share in (_WEIGHT_SHARE, _SHARED_WEIGHT_SHARE)
    )
    enough = sum(room) >= _SPREAD_MARGIN * size
    for gpu, free in enumerate(room if enough else tight):
        if size <= free:
            used[gpu] += size
            return Placement(f"cuda:{gpu}")
    taken: dict[int, int] = {}
    for gpu in sorted(range(len(room)), key=lambda gpu: -room[gpu]):
        if room[gpu] and sum(taken.values()) < _SPREAD_MARGIN * size:
            taken[gpu], used[gpu] = room[gpu], memories[gpu]
    return Placement("cuda", spread=True, max_memory=taken if enough else None)


def _power_of_two(value: float, least: int, most: int) -> int:
    return 1 << (int(min(max(value, least), most)).bit_length() - 1)


def choose_batch_tokens(device: torch.device, hidden_size: int) -> int:
    """A power of two, so that small changes in free memory change no batch."""
    if device.type != "cuda":
        return _LEAST_BATCH
    bytes_per_token = 64 * 4 * hidden_size
    free = torch.cuda.mem_get_info(device)[0]
    return _power_of_two(free / 2 / bytes_per_token, _LEAST_BATCH, _MOST_BATCH)


def choose_block_rows(
    device: str, parameters: int, overlap: float, batch_tokens: int | None = None
) -> int:
    """Rows that are batched together, and lost together in a crash."""
    work = _BLOCK_WORK.get(kind_of(device), _GPU_BLOCK_WORK)
    rows = _power_of_two(work / parameters / overlap, 1, 2**17)
    if kind_of(device) != "cuda":
        return rows
    batch_rows = math.ceil((batch_tokens or _MOST_BATCH) / overlap)
    return max(rows, 1 << (batch_rows - 1).bit_length())  # a block must fill a batch


def choose_chunk_rows(device: torch.device, vocab_size: int) -> int:
    """Rows of logits at a time: within the last cache on a CPU, enough to fill a GPU."""
    if device.type == "cuda":
        return _power_of_two(2**27 / vocab_size, 256, 2048)
    return _power_of_two(2**23 / vocab_size, 64, 512)
