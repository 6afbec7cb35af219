"""A GGUF file in llama.cpp, through its C interface. Logits exist for a micro-batch at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import llama_cpp as llama
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwh.ingest.model.engine import Engine
from tailwh.ingest.model.llamacpp.library import errors, failure, load_weights
from tailwh.ingest.model.llamacpp.settings import Settings
from tailwh.ingest.model.sharing import Sharing
from tailwh.ingest.types import Ints

_CONTEXT_STEP = 1024
_FLASH = {"auto": -1, "off": 0, "on": 1}


class LlamaEngine(Engine):
    """It reads one window at a time, so no window depends on another."""

    device = torch.device("cpu")
    path = "llama.cpp"

    def __init__(
        self, path: str, label: str, dtype: str, settings: Settings, switch: int, stack: ExitStack
    ) -> None:
        """`switch` is the longest input that gets LongRoPE's short factors, or 0."""
        self._switch, self.sharing = switch, Sharing(switches=frozenset({switch} - {0}))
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
        """The cache grows with the windows, since a model's whole context can take gigabytes.

        llama.cpp picks LongRoPE's factors by its size, so it stays on the window's side of that.
        """
        is_short = length <= self._switch
        if length <= self._room and is_short == (self._room <= self._switch):
            return
        room = -(-max(length, self._size) // _CONTEXT_STEP) * _CONTEXT_STEP
        self._owner.close()
        errors.clear()
        settings, parameters = self._settings, llama.llama_context_default_params()
        parameters.n_ctx = self._room = min(room, self._switch) if is_short else room
        parameters.n_batch = parameters.n_ubatch = self._size
        parameters.n_threads = settings.threads or torch.get_num_threads()
        parameters.n_threads_batch = parameters.n_threads
        parameters.type_k = getattr(llama, f"GGML_TYPE_{settings.cache_type_k.upper()}")
        parameters.type_v = getattr(llama, f"GGML_TYPE_{settings.cache_type_v.upper()}")
        parameters.flash_attn_type = _FLASH[settings.flash_attn]
        parameters.op_offload = settings.n_gpu_layers != 0
        if not (context := llama.llama_init_from_model(self._model, parameters)):
            raise failure(self.label)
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
            raise failure(self.label)
        if not wanted.any():
            return np.empty((0, self.width), np.float32)
        logits: Any = llama.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (int(wanted.sum()), self.width))

    def _stream(self, windows: Ints, places: Ints) -> Iterator[tuple[Ints, NDArray[np.float32]]]:
        """Gives the logits at these places, in rising order. Padding is not read."""
        wanted = np.zeros(windows.shape, bool)
        wanted.flat[places] = True
        self._make_room(windows.shape[1])
        for row in np.flatnonzero(wanted.any(1)):
            end = int(np.flatnonzero(wanted[row])[-1]) + 1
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
