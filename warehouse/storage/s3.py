"""S3-compatible storage. Credentials and endpoint come from the standard AWS settings."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailwh.warehouse.errors import TailwhError, first_line, missing_extra
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.storage.store import Stat, Store


def s3_filesystem() -> Any:
    try:
        import s3fs
    except ImportError:
        raise missing_extra("S3", "s3") from None
    # Other processes commit at any time, so a cached listing would be wrong.
    return s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)


@contextmanager
def s3_errors(url: str) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except FileNotFoundError:
        raise
    except (BotoCoreError, ClientError, OSError) as error:
        # botocore's messages quote the endpoint, which may be private.
        cause = re.sub(r'"?https?://\S+', "(the endpoint)", first_line(error))
        raise TailwhError(
            f"Cannot use {url}: {cause}\n"
            "Check the server and your AWS settings, then run the same command again."
        ) from None


class S3Store(Store):
    """A warehouse under a prefix of a bucket."""

    def __init__(self, url: str) -> None:
        self.root = url.rstrip("/")
        if not self.root.startswith("s3://"):
            raise TailwhError("Name a bucket: s3://BUCKET/PREFIX.")
        self.filesystem = s3_filesystem()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.local_folder = cache / "tailwh" / digest(self.root)
        self._prefix = self.root.removeprefix("s3://") + "/"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine uses its own credentials."""
        return S3Store, (self.root,)

    def listing(self, folder: str) -> dict[str, Stat]:
        with s3_errors(self.root):
            found = self.filesystem.find(self.url(folder), detail=True)
        return {
            path.removeprefix(self._prefix): Stat(info["size"], info["LastModified"].timestamp())
            for path, info in found.items()
        }

    def read(self, key: str) -> bytes:
        with s3_errors(self.root):
            return bytes(self.filesystem.cat_file(self.url(key)))

    def read_many(self, keys: list[str]) -> dict[str, bytes]:
        with s3_errors(self.root):
            ends = [None] * len(keys)
            results = self.filesystem.cat_ranges([self.url(key) for key in keys], ends, ends)
            for result in results:
                if isinstance(result, Exception) and not isinstance(result, FileNotFoundError):
                    raise result
        return {k: data for k, data in zip(keys, results, strict=True) if isinstance(data, bytes)}

    def write(self, key: str, data: bytes | memoryview) -> None:
        with s3_errors(self.root):
            self.filesystem.pipe_file(self.url(key), bytes(data))

    def create(self, key: str, data: bytes) -> bool:
        with s3_errors(self.root):
            try:
                self.filesystem.pipe_file(self.url(key), data, mode="create")
            except OSError:
                # Servers word a failed condition differently, so ask whether that is what it was.
                if self.filesystem.exists(self.url(key)):
                    return False
                raise
        return True

    def delete(self, keys: Iterable[str]) -> None:
        with s3_errors(self.root):
            for key in keys:
                self.filesystem.rm_file(self.url(key))
