"""llama.cpp itself: its start, its errors, its build, and a file as it loads that."""

import ctypes
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import llama_cpp as llama
from llama_cpp._ggml import libggml

from tailwh.warehouse.errors import TailwhError

_ERROR_LEVEL = 4
errors: deque[str] = deque(maxlen=4)


def _log(level: int, text: bytes, _: Any) -> None:
    if level == _ERROR_LEVEL:
        errors.append(text.decode(errors="replace").strip().partition(": ")[2])


@cache
def _start() -> Any:
    """The result keeps the callback alive."""
    callback = llama.llama_log_callback(_log)
    llama.llama_log_set(callback, None)
    llama.llama_backend_init()
    return callback


def failure(label: str) -> TailwhError:
    return TailwhError(f"llama.cpp cannot run {label}: {next(iter(errors), 'it gives no cause')}.")


def backends() -> list[str]:
    """Lists backends such as CPU, BLAS and CUDA.

    The package has no binding for these functions of ggml.
    """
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
    errors.clear()
    parameters = llama.llama_model_default_params()
    for name, value in settings.items():
        setattr(parameters, name, value)
    if not (model := llama.llama_model_load_from_file(path.encode(), parameters)):
        raise failure(label)
    stack.callback(llama.llama_model_free, model)
    return model


def _string(read: Callable[..., int], *given: Any) -> str:
    """Gets a string from a function that fills a buffer, and says how much it had to write."""
    buffer = ctypes.create_string_buffer(read(*given, None, 0) + 1)
    read(*given, buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def metadata(model: Any) -> dict[str, str]:
    """Gives the file's keys and their values, less the arrays."""
    key, value = llama.llama_model_meta_key_by_index, llama.llama_model_meta_val_str_by_index
    indices = range(llama.llama_model_meta_count(model))
    return {_string(key, model, index): _string(value, model, index) for index in indices}
