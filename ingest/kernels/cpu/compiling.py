"""Says why nothing moves while numba compiles."""

from contextlib import AbstractContextManager
from typing import Any

from numba.core import event

from tailwh.warehouse.errors import Notify


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    def __init__(self, notify: Notify) -> None:
        self._notify, self._said = notify, False

    def on_start(self, _: Any) -> None:
        if not self._said:
            self._said = True
            self._notify("Compiling the CPU kernels. That takes about half a minute, only once.")

    def on_end(self, _: Any) -> None:
        pass


def announced(notify: Notify) -> AbstractContextManager[Any]:
    """A kernel that comes from the cache is not compiled, and so gives no notice."""
    listening: AbstractContextManager[Any]
    listening = event.install_listener("numba:compile", _FirstCompilation(notify))
    return listening
