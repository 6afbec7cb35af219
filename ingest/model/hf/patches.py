"""Hooks and replaced functions: the code that a user has put into a model."""

import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules import module as every_module
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tailwh.ingest.fingerprint import is_installed, is_library, package_of

Edit = tuple[str, Any]  # what was done, and the value that says how

_BOOKKEEPERS = ("transformers.", "peft.", "accelerate.")  # their hooks record or move tensors


def _by_user(hooks: dict[int, Any]) -> list[Any]:
    return [hook for hook in hooks.values() if not package_of(hook).startswith(_BOOKKEEPERS)]


def patched_forward(module: Any) -> Any:
    forward = vars(module).get("forward")
    if package_of(forward) == "accelerate.hooks":  # it keeps the real one aside
        forward = vars(module).get("_old_forward")
    return None if forward == types.MethodType(type(module).forward, module) else forward


def changes_output(module: Any) -> bool:
    hooks = _by_user(module._forward_hooks) + _by_user(every_module._global_forward_hooks)
    return bool(hooks) or patched_forward(module) is not None


def of_module(module: Any) -> Iterator[Edit]:
    if hooks := _by_user(module._forward_pre_hooks):
        yield "pre-hook", hooks
    if hooks := _by_user(module._forward_hooks):
        yield "hook", hooks
    if isinstance(module, torch._dynamo.OptimizedModule):
        return
    if (forward := patched_forward(module)) is not None:
        yield "patched forward", forward


def _functions(owner: Any) -> Iterator[tuple[str, Any, Any]]:
    """Gives each name and function, and that function without its decorators."""
    for name, member in list(vars(owner).items()):
        if type(member) in (types.FunctionType, functools.partial, staticmethod):
            yield name, member, inspect.unwrap(member)


def of_libraries(model: Any) -> Iterator[Edit]:
    """Gives what was replaced for every model in this process."""
    hooks = [every_module._global_forward_pre_hooks, every_module._global_forward_hooks]
    if any(map(_by_user, hooks)):
        yield "hook on every module", list(map(_by_user, hooks))
    attention = ALL_ATTENTION_FUNCTIONS.get(model.config.get_text_config()._attn_implementation)
    if not is_library(attention):
        yield "attention function", attention

    kinds = dict.fromkeys(kind for module in model.modules() for kind in type(module).__mro__)
    for kind in filter(is_library, kinds):
        for name, *layers in _functions(kind):
            if not all(map(is_library if name == "forward" else is_installed, layers)):
                yield f"patched {kind.__name__}.{name}", layers[0]
    files = dict.fromkeys(kind.__module__ for kind in kinds if "transformers." in kind.__module__)
    for file in filter(is_library, map(sys.modules.get, [*files, "torch.nn.functional"])):
        for name, *layers in _functions(file) if file else ():
            if not all(map(is_installed, layers)):
                yield f"patched {name}", layers[0]
