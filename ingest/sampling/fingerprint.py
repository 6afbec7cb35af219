"""A hash of what a logits processor does: its code, its settings, and what that code refers to.

A pickle would not do: it names an importable class, and stays the same when the class is edited.
"""

import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import xxhash

from tailwh.warehouse.errors import TailwhError

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
_NOT_BEHAVIOUR = {"__doc__", "__dict__", "__weakref__", "__module__", "__firstlineno__"}
_NOT_BEHAVIOUR |= {"__slotnames__", "_abc_impl", "__annotations__", "__dataclass_fields__"}
_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


def _release(module: str | None) -> str | None:
    """What stands for installed code, which is not read. None for the user's own."""
    top = sys.modules.get((module or "").partition(".")[0])
    if top is None or top.__name__ == "__main__":
        return None
    if top.__name__ in sys.stdlib_module_names or top.__name__ in (
        "torch",
        "transformers",
        "numpy",
    ):
        return top.__name__  # as for a run's model, their versions are no part of its identity
    file = Path(getattr(top, "__file__", None) or "")
    if any(map(file.is_relative_to, _LIBRARIES)):
        return f"{top.__name__} {getattr(top, '__version__', None) or file.stat().st_mtime}"
    return None


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _function_parts(function: FunctionType) -> list[Any]:
    names = sorted(_names(function.__code__))
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    own_modules = [
        {name: vars(module)[name] for name in names if name in vars(module)}
        for module in (*used.values(), *cells)
        if isinstance(module, ModuleType) and not _release(module.__name__)
    ]
    defaults = [function.__defaults__, function.__kwdefaults__]
    return [function.__code__, defaults, cells, used, own_modules]


def _parts(value: Any) -> list[Any]:
    """Smaller things that together settle this one."""
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        if (release := _release(value.__module__)) or isinstance(value, BuiltinFunctionType):
            return [release, value.__qualname__]
        if isinstance(value, FunctionType):
            return _function_parts(value)
        return [value.__bases__, {k: v for k, v in vars(value).items() if k not in _NOT_BEHAVIOUR}]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
        return [str(value.dtype), list(value.shape), xxhash.xxh3_128_hexdigest(data.numpy().data)]
    reduced = value.__reduce_ex__(4)  # its class and its state, as copy and pickle see them
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def fingerprint(processor: Any) -> str:
    hasher, pending = xxhash.xxh3_128(), [processor]
    seen: dict[int, tuple[int, Any]] = {}  # holds each value, so that no id is used twice
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN):
            hasher.update(f"{value!a};".encode())
        elif id(value) in seen and not isinstance(value, tuple):
            hasher.update(f"again {seen[id(value)][0]};".encode())
        else:
            seen[id(value)] = len(seen), value
            try:
                parts = _parts(value)
            except (TypeError, ValueError):
                raise TailwhError(
                    f"The logits processor uses a {type(value).__name__}, which cannot be hashed, "
                    "so its runs could not be told from others. Keep that out of the processor."
                ) from None
            hasher.update(f"{type(value).__name__} {len(parts)};".encode())
            pending += parts
    return hasher.hexdigest()
