"""What pair and derive are asked to do, checked before anything heavy is imported."""

from dataclasses import dataclass
from typing import Annotated

from tailwh.ingest.options import Options, declared
from tailwh.ingest.request import Request

_AS_IN_INGEST = {field.name: option for field, option in declared(Request)}


@dataclass(frozen=True, kw_only=True)
class ReplayRequest(Options):
    """The request says where and how a stored run's distributions are computed again."""

    device: Annotated[str | None, _AS_IN_INGEST["device"]] = None
    shard: Annotated[tuple[int, int], _AS_IN_INGEST["shard"]] = (0, 1)
    trust_remote_code: Annotated[bool, _AS_IN_INGEST["trust_remote_code"]] = False


@dataclass(frozen=True, kw_only=True)
class PairRequest(ReplayRequest):
    """The options of `tailwh pair`."""

    support_floor: Annotated[float, _AS_IN_INGEST["support_floor"]] = 1e-7
    workers: Annotated[int | None, _AS_IN_INGEST["workers"]] = None
    ray: Annotated[str | None, _AS_IN_INGEST["ray"]] = None
