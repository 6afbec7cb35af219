"""One file, here or on S3: its identity, and its bytes, decompressed."""

import bz2
import gzip
import io
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from tailwh.ingest.corpus.records import valid_text
from tailwh.ingest.hashing import hash_file
from tailwh.warehouse.errors import TailwhError, first_line
from tailwh.warehouse.storage.s3 import s3_errors

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_S3_BLOCK = 2**22


def open_zstd(file: Any, mode: Any = "rb", **settings: Any) -> Any:
    """Large corpora are packed with `zstd --long=31`, which a reader must allow."""
    if "r" in mode:
        settings.setdefault("options", {zstd.DecompressionParameter.window_log_max: 31})
    return zstd.ZstdFile(file, mode, **settings)


DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "zstd": open_zstd,
}


@contextmanager
def read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, zstd.ZstdError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise TailwhError(f"Cannot read {valid_text(name)}: {cause}") from None


class File(ABC):
    """A file that can be opened again and again."""

    path: str  # as the system spells it
    size: int
    content_id: str

    @property
    def name(self) -> str:
        return valid_text(self.path)

    @abstractmethod
    def open(self) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def require_unchanged(self) -> None: ...

    def _changed(self) -> TailwhError:
        return TailwhError(
            f"{self.name} changed while it was being read. Stored rows come from its old "
            "contents; ingest again to score the new ones as another run."
        )


class LocalFile(File):
    """A file on this machine, which must not change while it is read."""

    def __init__(self, location: Path, path: str) -> None:
        self._location, self.path = os.path.abspath(location), path
        with read_errors(path):
            self._stamp = self._stamp_now()
            self.size, self.content_id = self._stamp[0], hash_file(location)

    def _stamp_now(self) -> tuple[int, int]:
        stat = os.stat(self._location)
        return stat.st_size, stat.st_mtime_ns

    def open(self) -> IO[bytes]:
        self.require_unchanged()
        return open(self._location, "rb")

    def require_unchanged(self) -> None:
        if self._stamp_now() != self._stamp:
            raise self._changed()


def spooled(stream: IO[bytes], name: str) -> File:
    """A pipe can be read once, and a run's identity needs all of it first."""
    with read_errors(name), tempfile.NamedTemporaryFile(prefix="tailwh-", delete=False) as copy:
        try:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            file = LocalFile(Path(copy.name), name)
        except BaseException:
            os.unlink(copy.name)
            raise
    weakref.finalize(file, Path(copy.name).unlink, missing_ok=True)
    return file


class S3Object(File):
    """A file on S3, known by its ETag."""

    def __init__(self, filesystem: Any, key: str, listed: dict[str, Any]) -> None:
        self._filesystem, self._key = filesystem, key
        self.path, self.size, self.content_id = f"s3://{key}", listed["size"], listed["ETag"]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        from s3fs.utils import FileExpired

        with s3_errors(self.name):
            try:
                with self._filesystem.open(self._key, "rb", block_size=_S3_BLOCK) as file:
                    if file.details["ETag"].strip('"') != self.content_id.strip('"'):
                        raise self._changed()
                    yield file
            except (FileExpired, FileNotFoundError):
                raise self._changed() from None

    def require_unchanged(self) -> None:
        """s3fs makes each read depend on the ETag that the object had when it was opened."""


class Slice(io.RawIOBase):
    """A range of a file's bytes."""

    def __init__(self, file: IO[bytes], span: range) -> None:
        self._file, self._left = file, len(span)
        file.seek(span.start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)
