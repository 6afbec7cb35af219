"""From a warehouse's address to its store."""

from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage.s3 import S3Store
from tailwh.warehouse.storage.store import LocalStore, Store


def open_store(location: str) -> Store:
    if location.startswith("s3://"):
        return S3Store(location)
    if "://" in location:
        raise TailwhError(f"A warehouse is a folder or s3://BUCKET/PREFIX, not {location}.")
    return LocalStore(location)
