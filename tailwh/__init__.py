"""A warehouse of next-token distributions: score a corpus once, then ask in SQL."""

from typing import TYPE_CHECKING, Any

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.version import VERSION

if TYPE_CHECKING:
    from tailwh.api import Warehouse, connect

__all__ = ["TailwhError", "Warehouse", "connect"]
__version__ = VERSION


def __getattr__(name: str) -> Any:
    # On first use, so that the scoring core imports on a machine without duckdb.
    if name in __all__:
        from tailwh import api

        return getattr(api, name)
    raise AttributeError(f"module 'tailwh' has no attribute {name!r}")
