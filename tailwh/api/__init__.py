"""The Python API."""

import os

from tailwh.api.generating import Generating
from tailwh.api.reading import Reading
from tailwh.api.words import Words
from tailwh.api.writing import Writing
from tailwh.output.terminal import notice
from tailwh.service import Service


class Warehouse(Reading, Writing, Generating, Words):
    """A warehouse folder or s3:// prefix. It holds nothing open: each call sees every commit."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._service = Service(path, notice)

    def __repr__(self) -> str:
        return f"tailwh.connect({self._service.store.root!r})"


def connect(path: str | os.PathLike[str] | None = None) -> Warehouse:
    """The warehouse at `path`, else at TAILWH_WAREHOUSE, else ./tailwh-warehouse."""
    return Warehouse(path)
