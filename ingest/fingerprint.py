"""The one fingerprint of a user's code: hooks and patches, logits processors, derived functions.

It covers the code, its settings, and what that code refers to. A pickle would not do: it names an
importable class, and stays the same when the class is edited. A description is a string, or a dict
of descriptions. It holds no addresses, paths or line numbers, so it is the same in any process.
"""

import dis
import enum
import functools
import io
import logging
import random
import sys
import threading
import types
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
import transformers
import xxhash

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest

Description = str | dict[str, "Description"]

_LIBRARIES = {"torch", "transformers", "transformers_modules", "peft", "accelerate", "numpy"}
_PLAIN = (types.NoneType, bool, int, float, complex, str, bytes, enum.Enum, torch.dtype, np.generic)
# These do not bear on what a model computes, and differ from one process to the next.
_INCIDENTAL = (
    torch.device,
    torch.utils.hooks.RemovableHandle,
    io.IOBase,
    logging.Logger,
    threading.Thread,
    type(threading.Lock()),
    type(threading.RLock()),
)
_MODULE_INTERNALS = {*vars(torch.nn.Module())}
_MEMBERS = (classmethod, property, functools.cached_property, dict, torch.Tensor)
_DEPTH = 40
RANDOM = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def package_of(value: Any) -> str:
    """Gives where a function or class was written. A function's own `__module__` may be copied."""
    value = getattr(value, "__func__", value)
    if isinstance(value, functools.partial):
        return package_of(value.func)
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__"))
    return value.__name__ if isinstance(value, types.ModuleType) else _class_of(value).__module__


def _class_of(value: Any) -> type:
    return value if isinstance(value, type) else type(value)


def _in_site_packages(value: Any) -> bool:
    path = getattr(sys.modules.get(package_of(value)), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path


def is_library(value: Any) -> bool:
    top = package_of(value).partition(".")[0]
    if top == "kernels":  # transformers wraps layers with it, but a user's file may have that name
        return _in_site_packages(value)
    return top in _LIBRARIES or top in sys.stdlib_module_names


def is_installed(value: Any) -> bool:
    return is_library(value) or _in_site_packages(value)


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return isinstance(value, _PLAIN)


def own_attributes(module: torch.nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}


def tensor_bytes(tensor: torch.Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


def _tensor(tensor: Any) -> str:
    if tensor.is_meta:
        return "no data"
    if hasattr(tensor, "__tensor_flatten__"):  # a subclass that packs other tensors
        return " ".join(_tensor(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return f"{tensor.dtype} {list(tensor.shape)} {xxhash.xxh3_128_hexdigest(tensor_bytes(dense))}"


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def steady(first: Description, second: Description) -> Description:
    """Gives what two descriptions of one thing, taken at different times, have in common."""
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return {key: steady(first[key], second[key]) for key in first}
    return first if first == second else "changes"


class Describer:
    """Describes values. The modules and weights of `model` are described by their names alone."""

    def __init__(self, model: torch.nn.Module | None = None, memos: Collection[int] = ()) -> None:
        """`memos` are the ids of dicts whose contents are left out."""
        self.memos = set(memos)  # to which it adds the dicts that the code writes to
        self._ignored = memos
        parts = chain(model.named_modules(), model.named_parameters()) if model else ()
        self._parts = {id(part): name for name, part in parts}
        self.unreadable: list[type] = []  # of values whose state could not be described
        self._seen: dict[int, tuple[Any, Description]] = {}
        self._depth = self._open_functions = 0
        self.names: set[str] = set()  # the attributes and globals that the user's code mentions
        self.met_code = False  # any that is no library's
        self.met_random = False  # any source of random numbers
        self.holds_parts = False  # whether a function holds on to a part of this very model

    def __call__(self, value: Any) -> Description:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._parts:
            self.holds_parts |= self._open_functions > 0
            return f"the model's {self._parts[id(value)]}"
        if isinstance(value, _INCIDENTAL) or id(value) in self._ignored:
            return "incidental"
        if self._depth > _DEPTH:
            self.unreadable.append(type(value))
            return "incidental"
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._depth += 1
            self._seen[id(value)] = value, self._describe(value)
            self._depth -= 1
        return self._seen[id(value)][1]

    def _each(self, values: Mapping[Any, Any]) -> dict[str, Description]:
        return {str(self(key)): self(value) for key, value in list(values.items())}

    def _describe(self, value: Any) -> Description:
        match value:
            case torch.Tensor():
                return _tensor(value)
            case np.ndarray() if value.dtype != object:
                return f"{value.dtype} {value.shape} {xxhash.xxh3_128_hexdigest(value.tobytes())}"
            case dict():
                return self._each(value)
            case list() | tuple() | deque() | np.ndarray():
                return self._each(dict(enumerate(value)))
            case set() | frozenset():
                return str(sorted(str(self(item)) for item in value))
            case types.FunctionType():
                return self._function(value)
            case types.MethodType():
                return self([value.__func__, value.__self__])
            case functools.partial():
                return self([value.func, value.args, value.keywords])
            case types.BuiltinFunctionType():
                return self([value.__qualname__, value.__self__])
            case staticmethod() | classmethod():
                return self(value.__func__)
            case property():
                return self(value.fget)
            case functools.cached_property():
                return self(value.func)
            case transformers.PreTrainedTokenizerBase():
                return digest(value.get_vocab())
            case types.ModuleType():
                return value.__name__
            case type():
                return self._class(value)
            case torch.nn.Module():
                return self._module(value)
            case transformers.PretrainedConfig():
                return str(value.to_json_string())
        return self._object(value)

    def _object(self, value: Any) -> Description:
        self.met_random |= isinstance(value, RANDOM)
        slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
        state = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
        state |= getattr(value, "__dict__", {})
        if not state and " 0x" not in repr(value):
            return self([type(value), repr(value)])
        if isinstance(value, random.Random) or not (state or hasattr(value, "__dict__")):
            try:  # its state is kept in C
                state = dict(enumerate(value.__reduce_ex__(4)[1:3]))
            except TypeError:
                self.unreadable.append(type(value))
        return self([type(value), state])

    def _module(self, module: torch.nn.Module) -> Description:
        hooks = [[*module._forward_pre_hooks.values()], [*module._forward_hooks.values()]]
        parts = [module._parameters, module._buffers, module._modules, own_attributes(module)]
        return self([type(module), *hooks, *parts])

    def _class(self, kind: type) -> Description:
        if is_library(kind):
            return kind.__qualname__
        members = {
            name: member
            for name, member in vars(kind).items()
            if name in ("__call__", "__getattr__", "__getitem__") or not name.startswith("__")
            if callable(member) or is_plain(member) or isinstance(member, _MEMBERS)
        }
        return self([members, kind.__bases__])

    def _function(self, function: types.FunctionType) -> Description:
        codes = list(_codes(function.__code__))
        held = [cell.cell_contents for cell in function.__closure__ or () if cell != _EMPTY_CELL]
        parts: list[Any] = [held, function.__defaults__, function.__kwdefaults__]
        if is_library(function):
            parts.append(function.__code__.co_qualname)
        else:
            names = [name for code in codes for name in code.co_names]
            constants = [c for code in codes for c in code.co_consts if c not in codes]
            self.met_code = True
            self.names.update(names, (c for c in constants if isinstance(c, str)))
            self.memos.update(map(id, _memos(function)))
            instructions = [code.co_code for code in codes]
            parts += [
                instructions,
                names,
                constants,
                vars(function),
                _globals(function, names, held),
            ]
        self._open_functions += 1
        described = self(parts)
        self._open_functions -= 1
        return described


_EMPTY_CELL = types.CellType()


def _written_names(code: types.CodeType) -> Iterator[str]:
    """Gives each x of `x[key] = value` and `x.setdefault(key, value)`."""
    starts: dict[tuple[Any, Any], str] = {}  # the variable at each place in the source
    for before, step in pairwise(dis.get_instructions(code)):
        place = step.positions or dis.Positions()
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            starts[place.lineno, place.col_offset] = step.argval
        elif step.opname == "STORE_SUBSCR" and (place.lineno, place.col_offset) in starts:
            yield starts[place.lineno, place.col_offset]
        elif step.argval == "setdefault" and before.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            yield before.argval


def _memos(function: types.FunctionType) -> list[Any]:
    """Gives the dicts around a function that it fills.

    They tell what it was asked, not what it is.
    """
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    around = function.__globals__ | {n: c.cell_contents for n, c in cells if c != _EMPTY_CELL}
    names = (name for code in _codes(function.__code__) for name in _written_names(code))
    return [around[name] for name in names if isinstance(around.get(name), dict)]


def _members(prefix: str, module: Any, names: list[str]) -> Iterator[tuple[str, Any]]:
    """Gives what code with these names may reach in a user's module, as in pkg.util.g."""
    if isinstance(module, types.ModuleType) and not is_installed(module):
        for name in (name for name in names if name in vars(module)):
            yield f"{prefix}.{name}", vars(module)[name]
            others = [other for other in names if other != name]
            yield from _members(f"{prefix}.{name}", vars(module)[name], others)


def _globals(function: types.FunctionType, names: list[str], held: list[Any]) -> dict[str, Any]:
    """Gives the global variables that a function mentions, also those in the user's other files."""
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    if is_installed(function):  # following all of a package would reach its caches
        package = sys.modules.get(package_of(function).partition(".")[0])
        found["its package's version"] = getattr(package, "__version__", None)
        return {name: value for name, value in found.items() if is_plain(value)}
    for prefix, value in [*found.items(), *((f"cell {n}", cell) for n, cell in enumerate(held))]:
        found |= dict(_members(prefix, value, names))
    return found


def fingerprint(value: Any, subject: str) -> str:
    """`subject` names it in an error."""
    describe = Describer()
    description = describe(value)
    if describe.memos:
        describe = Describer(memos=describe.memos)
        description = describe(value)
    for kind in describe.unreadable:
        raise TailwhError(
            f"{subject} uses a {kind.__name__}, which cannot be hashed, so its rows could not be "
            "told from others. Keep that out of it."
        )
    return digest(description)
