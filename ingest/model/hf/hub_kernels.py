"""Keeping the Hub's kernels out of a model.

On a GPU, transformers would download them and put them in place of the model's layers. That needs
a network, and their code would enter the numbers without being part of a run's identity.
"""

import logging
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import transformers
from huggingface_hub import constants

from tailwh.ingest.fingerprint import package_of


@cache
def _import(auto: Any, config_class: Any) -> None:
    hub: Any = constants
    logger = logging.getLogger("kernels")
    with ExitStack() as undo:
        undo.callback(setattr, hub, "HF_HUB_OFFLINE", hub.HF_HUB_OFFLINE)
        undo.callback(logger.setLevel, logger.level)
        hub.HF_HUB_OFFLINE = True
        logger.setLevel(logging.ERROR)
        auto._model_mapping.get(config_class, None)


def imported_offline(auto_class: str, config: Any) -> Any:
    """Gives the auto class, with the model's code imported.

    Importing GPT-Neo's asks for kernels.
    """
    auto = getattr(transformers, auto_class)
    _import(auto, config.__class__)
    return auto


@contextmanager
def set_aside(model: Any) -> Iterator[None]:
    """Within this, a model that was loaded with such kernels runs its own layers."""
    loaded: list[Any] = getattr(sys.modules.get("kernels"), "get_loaded_kernels", list)()
    packages = tuple(f"{kernel.module.__name__}." for kernel in loaded)
    modules = list(model.modules())
    # Functions such as RoPE have wrappers, which are modules but not among the model's.
    wrappers = [w for module in modules for w in getattr(module, "_kernel_funcs", {}).values()]
    with ExitStack() as undo:
        for module in modules + wrappers:
            for name in ("forward", "_old_forward"):  # accelerate keeps the real one aside
                forward = vars(module).get(name)
                if f"{package_of(forward)}.".startswith(packages):
                    undo.callback(setattr, module, name, forward)
                    setattr(module, name, types.MethodType(type(module).forward, module))
        yield
