"""Where scoring happens: in this process, in others on this machine, or on a cluster."""

import sys
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Protocol

from tailwh.ingest.model import devices
from tailwh.ingest.score.processes import ProcessPool
from tailwh.ingest.score.scorer import Setup, open_scorer
from tailwh.ingest.score.workers import Handle, Relay, in_order
from tailwh.ingest.stages import Engine, Observer
from tailwh.warehouse.errors import missing_extra


class Pool(Protocol):
    device: str
    count: int

    def gpus(self) -> list[devices.Gpu]:
        """Of one worker. They decide the dtype, which is part of a run's identity."""

    def workers(self, setup: Setup, stack: ExitStack) -> list[Handle]: ...


def open_pool(ray: str | None, count: int | None, device: str | None, stack: ExitStack) -> Pool:
    joined = (loaded := sys.modules.get("ray")) and loaded.is_initialized()
    if ray in (None, "local") and not joined:
        return ProcessPool(count or 1, device)
    if not find_spec("ray"):
        raise missing_extra("--ray", "ray")
    from tailwh.ingest.score.cluster import RayPool

    return RayPool(ray, count, device, stack)


def start_engine(setup: Setup, pool: Pool | None, observer: Observer, stack: ExitStack) -> Engine:
    observer.stage("Loading weights")
    if pool:
        return partial(in_order, pool.workers(setup, stack), Relay(observer.notice))
    return partial(map, stack.enter_context(open_scorer(setup, observer.notice)).score)
