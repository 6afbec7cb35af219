"""Content hashes of files, for the identity of corpora and checkpoints."""

from pathlib import Path

import xxhash


def hash_file(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            hasher.update(chunk)
    return hasher.hexdigest()
