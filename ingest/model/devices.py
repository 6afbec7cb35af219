"""Which device, which precision, and how much work at a time."""

import math
import platform
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwh.warehouse.errors import TailwhError, first_line

_WEIGHT_SHARE = 0.75  # of a GPU's memory; the rest is for activations
_SHARED_WEIGHT_SHARE = 0.9  # the most for a model and its oracle together
_SPREAD_MARGIN = 1.1  # layers are not divided, so a spread model leaves gaps
_LOGIT_SHARE = 1 / 32  # of a GPU's memory, for one chunk of logits
_LEAST_BATCH, _MOST_BATCH = 2**11, 2**16
# Parameters times tokens that take a slow device of each kind about ten seconds.
_BLOCK_WORK = {"cpu": 6e11, "mps": 1e13}
_GPU_BLOCK_WORK = 5e13


class Gpu(NamedTuple):
    """What decides a model's dtype there."""

    memory: int  # all its bytes, since the free ones would vary
    half: str = "bfloat16"  # the half precision that it computes quickly


class Placement(NamedTuple):
    """A placement says where one model's weights go."""

    device: str
    spread: bool = False
    max_memory: dict[int, int] | None = None  # by GPU; None is whatever is free, the host's too

    @property
    def options(self) -> dict[str, Any]:
        """Gives the keywords for `from_pretrained`."""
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


def reducing_device(device: torch.device) -> torch.device:
    """Gives the device on which logits become values.

    MPS has no float64, and shares its memory with the CPU.
    """
    return device if device.type == "cuda" else torch.device("cpu")


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copies an array without waiting for the device, as a copy from ordinary memory would."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def has_bfloat16(device: torch.device) -> bool:
    """Says whether it is a GPU with tensor cores for bfloat16. A T4 has them only for float16."""
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 8


def gpus(device: str) -> list[Gpu]:
    """Gives the GPUs that the device stands for."""
    if device == "mps":
        return [Gpu(torch.mps.recommended_max_memory())]
    if kind_of(device) != "cuda" or not torch.cuda.is_available():
        return []
    indices = range(torch.cuda.device_count()) if device == "cuda" else [torch.device(device).index]
    found = (torch.device("cuda", index) for index in indices)
    return [Gpu(_memory(gpu), "bfloat16" if has_bfloat16(gpu) else "float16") for gpu in found]


def _memory(gpu: torch.device) -> int:
    return int(torch.cuda.get_device_properties(gpu).total_memory)


def choose_dtypes(gpus: list[Gpu], models: list[tuple[int, str | None]]) -> list[str]:
    """Chooses for models that are loaded together, given their parameters and the dtypes asked for.

    Float32 unless it cannot fit. The largest model gives way first.
    """
    if not gpus:
        return [asked or "float32" for _, asked in models]
    room = sum(gpu.memory for gpu in gpus)
    half = "bfloat16" if all(gpu.half == "bfloat16" for gpu in gpus) else "float16"
    chosen = [
        asked or ("float32" if 4 * parameters <= _WEIGHT_SHARE * room else half)
        for parameters, asked in models
    ]
    for index in sorted(range(len(models)), key=lambda index: -models[index][0]):
        needed = sum(weight_bytes(n, dtype) for (n, _), dtype in zip(models, chosen, strict=True))
        if needed > _SHARED_WEIGHT_SHARE * room and models[index][1] is None:
            chosen[index] = half
    return chosen


def weight_bytes(parameters: int, dtype: str) -> int:
    return int(parameters * getattr(torch, dtype).itemsize)


def room_for_weights(gpus: list[Gpu]) -> float:
    if gpus:
        return _WEIGHT_SHARE * sum(gpu.memory for gpu in gpus)
    return float(psutil.virtual_memory().total / 4)


def place(device: str, sizes: list[int]) -> list[Placement]:
    """Puts models of these sizes in bytes on as few GPUs as hold them, each on one if it can be."""
    if device != "cuda":
        return [Placement(device)] * len(sizes)
    memories = [gpu.memory for gpu in gpus(device)]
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


def spare_bytes(weights: Iterable[Tensor]) -> int | None:
    """Gives what these weights leave of the fullest GPU that they are on, or None without a GPU.

    Batches follow this and not the free memory, which depends on all that ran before.
    """
    used: Counter[torch.device] = Counter()
    for weight in {weight for weight in weights if weight.is_cuda}:
        used[weight.device] += weight.nbytes
    return min((_memory(gpu) - size for gpu, size in used.items()), default=None)


def choose_batch_tokens(spare: int | None, hidden_size: int) -> int:
    if spare is None:
        return _LEAST_BATCH
    bytes_per_token = 64 * 4 * hidden_size
    return _power_of_two(spare / 2 / bytes_per_token, _LEAST_BATCH, _MOST_BATCH)


def choose_samples(spare: int, cache_bytes: int, most: int) -> int:
    """Says how many samples to draw at a time, if each needs `cache_bytes` for keys and values."""
    return _power_of_two(0.7 * spare / max(1, cache_bytes), 1, most)


def choose_block_rows(
    device: str, parameters: int, overlap: float, batch_tokens: int | None = None
) -> int:
    """Says how many rows are batched together, and so lost together in a crash."""
    work = _BLOCK_WORK.get(kind_of(device), _GPU_BLOCK_WORK)
    rows = _power_of_two(work / max(parameters, 1) / overlap, 1, 2**17)
    if kind_of(device) != "cuda":
        return rows
    batch_rows = math.ceil((batch_tokens or _MOST_BATCH) / overlap)
    return max(rows, 1 << (batch_rows - 1).bit_length())  # a block must fill a batch


def choose_chunk_rows(device: torch.device, vocab_size: int) -> int:
    """Says how many rows of logits to hold: within a CPU's last cache, or enough to fill a GPU."""
    if device.type == "cuda":
        return _power_of_two(_LOGIT_SHARE * _memory(device) / 4 / vocab_size, 256, 8192)
    return _power_of_two(2**23 / vocab_size, 64, 512)


def is_out_of_memory(error: BaseException) -> bool:
    """On the CPU and on MPS, torch raises a plain RuntimeError."""
    is_said = re.search("allocate memory|out of memory", str(error)) is not None
    return is_said or isinstance(error, torch.OutOfMemoryError | MemoryError)
