"""Where a warehouse's files live. Keys are relative paths with forward slashes."""

import json
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest

if TYPE_CHECKING:
    from filelock import BaseFileLock


class Stat(NamedTuple):
    """A file's size, and when it last changed."""

    size: int
    modified: float


def encode_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


class Store(ABC):
    """The few file operations that a warehouse needs."""

    root: str
    local_folder: Path  # for what must be on a disk: the catalog and locks
    filesystem: Any = None  # for DuckDB, where it cannot read `root` by itself

    def url(self, key: str) -> str:
        return f"{self.root}/{key}"

    def lock(self, name: str) -> "BaseFileLock":
        from filelock import FileLock

        (self.local_folder / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.local_folder / "locks" / f"{digest(name)}.lock")

    def read_many(self, keys: list[str]) -> dict[str, bytes]:
        """Gives the contents of those keys that exist."""
        found = {}
        for key in keys:
            with suppress(FileNotFoundError):
                found[key] = self.read(key)
        return found

    @abstractmethod
    def listing(self, folder: str) -> dict[str, Stat]:
        """Gives every file below a folder."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def write(self, key: str, data: bytes | memoryview) -> None:
        """Readers see all of it or none."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write unless the key exists. Of racing callers, one gets True."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None: ...


class LocalStore(Store):
    """A warehouse in a folder."""

    def __init__(self, path: str) -> None:
        self.local_folder = Path(path).expanduser().resolve()
        self.root = self.local_folder.as_posix()
        if any("\ud800" <= character <= "\udfff" for character in self.root):
            raise TailwhError(f"DuckDB cannot open {self.root!r}, which is not UTF-8. Rename it.")
        if self.local_folder.is_file():
            raise TailwhError(f"{path} is a file. Give the warehouse's folder instead.")

    def listing(self, folder: str) -> dict[str, Stat]:
        found = {}
        with suppress(FileNotFoundError), os.scandir(self.url(folder)) as entries:
            for entry in entries:
                key = f"{folder}/{entry.name}"
                if entry.is_dir():
                    found.update(self.listing(key))
                    continue
                with suppress(FileNotFoundError):  # a writer's temporary file may just have gone
                    stat = entry.stat()
                    found[key] = Stat(stat.st_size, stat.st_mtime)
        return found

    def read(self, key: str) -> bytes:
        with open(self.url(key), "rb") as file:
            return file.read()

    def write(self, key: str, data: bytes | memoryview) -> None:
        path = self.local_folder / key
        temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        except OSError as error:
            raise TailwhError(
                f"Cannot write to the warehouse {self.root}: {error.strerror}.\n"
                "What was stored is safe. Mend that, and the same command goes on."
            ) from None
        finally:
            with suppress(OSError):
                temporary.unlink()

    def create(self, key: str, data: bytes) -> bool:
        with self.lock("create"):
            if (self.local_folder / key).exists():
                return False
            self.write(key, data)
            return True

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.local_folder / key).unlink(missing_ok=True)
            for folder in Path(key).parents[:-1]:
                try:
                    (self.local_folder / folder).rmdir()
                except OSError:
                    break
