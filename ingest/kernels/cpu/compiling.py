"""Says why nothing moves while numba compiles."""

from contextlib import AbstractContextManager
from typing import Any

from numba.core import event

from tailwh.warehouse.errors import Notices, Notify


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    """Gives a notice when numba begins to compile."""

    def __init__(self, notify: Notify) -> None:
        self._notify = Notices(notify)

    def on_start(self, _: Any) -> None:
        self._notify("Compiling the CPU kernels. That takes about half a minute, only once.")

    def on_end(self, _: Any) -> None:
        pass


def announced(notify: Notify) -> AbstractContextManager[Any]:
    """A kernel that comes from the cache is not compiled, and so gives no notice."""
    listening: AbstractContextManager[Any]
    listening = event.install_listener("numba:compile", _FirstCompilation(notify))
    return listening
