"""A GGUF file in llama.cpp, through its C interface. Logits exist for a micro-batch at a time."""

import ctypes
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from typing import Any

import llama_cpp as llama
import numpy as np
import torch
from llama_cpp._ggml import libggml
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.model.engine import Engine
from tailwh.ingest.model.llamacpp.settings import Settings
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError

_ERROR_LEVEL = 4
_CONTEXT_STEP = 1024
_FLASH = {"auto": -1, "off": 0, "on": 1}
_errors: deque[str] = deque(maxlen=4)


def _log(level: int, text: bytes, _: Any) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip().partition(": ")[2])


@cache
def _start() -> Any:
    """The result keeps the callback alive."""
    callback = llama.llama_log_callback(_log)
    llama.llama_log_set(callback, None)
    llama.llama_backend_init()
    return callback


def _failure(label: str) -> TailwhError:
    return TailwhError(f"llama.cpp cannot run {label}: {next(iter(_errors), 'it gives no cause')}.")


def backends() -> list[str]:
    """Such as CPU, BLAS and CUDA. The package has no binding for these functions of ggml."""
    _start()
    ggml = libggml
    ggml.ggml_backend_reg_get.restype = ctypes.c_void_p
    ggml.ggml_backend_reg_name.restype = ctypes.c_char_p
    found = (ggml.ggml_backend_reg_get(n) for n in range(ggml.ggml_backend_reg_count()))
    return [ggml.ggml_backend_reg_name(ctypes.c_void_p(one)).decode() for one in found]


def build() -> str:
    names = " and ".join(backends())
    features = llama.llama_print_system_info().decode().replace(" = 1", "").replace(" |", "")
    return f"llama-cpp-python {llama.__version__} for {names}; {' '.join(features.split())}"


def has_gpu() -> bool:
    _start()
    return bool(llama.llama_supports_gpu_offload())


def load_weights(path: str, label: str, stack: ExitStack, **settings: Any) -> Any:
    _start()
    _errors.clear()
    parameters = llama.llama_model_default_params()
    for name, value in settings.items():
        setattr(parameters, name, value)
    if not (model := llama.llama_model_load_from_file(path.encode(), parameters)):
        raise _failure(label)
    stack.callback(llama.llama_model_free, model)
    return model


class LlamaEngine(Engine):
    """It reads one window at a time, so no window depends on another."""

    device = torch.device("cpu")
    path = "llama.cpp"

    def __init__(
        self, path: str, label: str, dtype: str, settings: Settings, stack: ExitStack
    ) -> None:
        layers = -1 if settings.n_gpu_layers is None else settings.n_gpu_layers
        self._model = load_weights(path, label, stack, n_gpu_layers=layers)
        self.label, self.dtype, self._settings = label, dtype, settings
        self._size = settings.ubatch_size or 1
        self.arithmetic = f"llama.cpp, micro-batch {self._size}"
        self.width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        self.activations = llama.llama_model_n_embd(self._model)
        self._batch = llama.llama_batch_init(self._size, 0, 1)
        stack.callback(llama.llama_batch_free, self._batch)
        for index in range(self._size):
            self._batch.n_seq_id[index], self._batch.seq_id[index][0] = 1, 0
        self._owner, self._room = stack.enter_context(ExitStack()), 0
        self._make_room(1)

    def _make_room(self, length: int) -> None:
        """The cache grows with the windows, since a model's whole context can take gigabytes."""
        if length <= self._room:
            return
        self._owner.close()
        _errors.clear()
        settings, parameters = self._settings, llama.llama_context_default_params()
        parameters.n_ctx = self._room = -(-max(length, self._size) // _CONTEXT_STEP) * _CONTEXT_STEP
        parameters.n_batch = parameters.n_ubatch = self._size
        parameters.n_threads = settings.threads or torch.get_num_threads()
        parameters.n_threads_batch = parameters.n_threads
        parameters.type_k = getattr(llama, f"GGML_TYPE_{settings.cache_type_k.upper()}")
        parameters.type_v = getattr(llama, f"GGML_TYPE_{settings.cache_type_v.upper()}")
        parameters.flash_attn_type = _FLASH[settings.flash_attn]
        parameters.op_offload = settings.n_gpu_layers != 0
        if not (context := llama.llama_init_from_model(self._model, parameters)):
            raise _failure(self.label)
        self._context = context
        self._owner.callback(llama.llama_free, context)

    def _decode(self, ids: Ints, first: int, wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        """The result is valid until the next call."""
        batch, count = self._batch, len(ids)
        batch.n_tokens = count
        values = (batch.token, ids), (batch.pos, first + np.arange(count)), (batch.logits, wanted)
        for pointer, given in values:
            np.ctypeslib.as_array(pointer, (count,))[:] = given
        if llama.llama_decode(self._context, batch):
            raise _failure(self.label)
        if not wanted.any():
            return np.empty((0, self.width), np.float32)
        logits: Any = llama.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (int(wanted.sum()), self.width))

    def _stream(self, windows: Ints, places: Ints) -> Iterator[tuple[Ints, NDArray[np.float32]]]:
        """The logits at these places, in rising order. Padding is not read."""
        wanted = np.zeros(windows.shape, bool)
        wanted.flat[places] = True
        for row in np.flatnonzero(wanted.any(1)):
            end = int(np.flatnonzero(wanted[row])[-1]) + 1
            self._make_room(end)
            llama.llama_memory_clear(llama.llama_get_memory(self._context), False)
            for first in range(0, end, self._size):
                some = slice(first, min(first + self._size, end))
                found = row * windows.shape[1] + first + np.flatnonzero(wanted[row, some])
                yield found, self._decode(windows[row, some], first, wanted[row, some])

    def read(self, windows: Ints, chunks: list[Ints]) -> Iterator[Tensor]:
        """A micro-batch may serve later chunks too, whose rows wait here."""
        chunk_of, place_in = np.zeros((2, windows.size), np.int64)
        for number, places in enumerate(chunks):
            chunk_of[places], place_in[places] = number, np.arange(len(places))
        stream = self._stream(windows, np.concatenate(chunks))
        waiting: dict[int, NDArray[np.float32]] = {}
        lacking = list(map(len, chunks))
        for number in range(len(chunks)):
            while lacking[number]:
                places, logits = next(stream)
                edges = np.flatnonzero(np.diff(chunk_of[places], prepend=-1, append=-1))
                for start, end in pairwise(edges):
                    chunk = int(chunk_of[places[start]])
                    if chunk not in waiting:
                        waiting[chunk] = np.empty((len(chunks[chunk]), self.width), np.float32)
                    waiting[chunk][place_in[places[start:end]]] = logits[start:end]
                    lacking[chunk] -= int(end - start)
            yield torch.from_numpy(waiting.pop(number))
