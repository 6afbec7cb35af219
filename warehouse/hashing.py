"""The hash behind identities, names and checks."""

import json
from typing import Any

import xxhash


def digest(value: Any) -> str:
    """Hashes anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
