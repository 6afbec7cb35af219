"""Pairing and deriving within a warehouse: the job, then the catalog and the upkeep."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tailwh import upkeep
from tailwh.ingest.request import PROBABILITY, check_shard
from tailwh.ingest.stages import Observer
from tailwh.service import Service
from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.commands import stale_warning
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.kinds import STORED
from tailwh.warehouse.storage.outputs import Inventory, Output

if TYPE_CHECKING:
    from tailwh.ingest.replay.sources import Sources


@dataclass
class Replay:
    service: Service
    observer: Observer
    device: str | None = None
    shard: tuple[int, int] = (0, 1)
    trust_remote_code: bool = False

    def _runs(self, *names: str) -> list[Output]:
        check_shard("--shard", self.shard)
        inventory = Inventory(self.service.store)
        if not all(isinstance(name, str) for name in names):
            raise TailwhError("Give one run by its name, such as wh.ingest(…)[0].")
        inventory.require_runs(names)
        runs = [inventory.runs[name] for name in names]
        for warning in filter(None, map(stale_warning, runs)):
            self.observer.notice(warning)
        return runs

    @contextmanager
    def _sources(self, made: list[Output]) -> Iterator["Sources"]:
        self.observer.stage("Starting")
        import torch

        from tailwh.ingest.model.checkpoint import quiet_libraries
        from tailwh.ingest.model.precision import full_precision
        from tailwh.ingest.replay.sources import Sources

        try:
            with quiet_libraries(), full_precision(), torch.no_grad():
                yield Sources(self.device, self.trust_remote_code, self.observer)
        finally:
            current = self.service.refresh_catalog()
        upkeep.tidy(self.service, made, upkeep.SMALL_PARTS_TO_COMPACT, current=current)

    def pair(self, run: str, oracle_run: str, support_floor: float) -> Output:
        PROBABILITY("--support-floor", support_floor)
        ours, oracle = self._runs(run, oracle_run)
        made: list[Output] = []
        with self._sources(made) as sources:
            from tailwh.ingest.replay.pairing import pair

            made.append(pair(ours, oracle, support_floor, self.shard, sources, self.observer))
        return made[0].reloaded()

    def derive(self, name: str, run: str, function: Any) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise TailwhError(f"A view's name is letters, digits and _, not {name!r}.")
        if name.lower() in {*VIEWS, *STORED}:
            raise TailwhError(f"{name} is one of tailwh's own views. Choose another name.")
        if not callable(function):
            raise TailwhError("Pass a function of (logprobs, gold) that returns a dict of tensors.")
        (ours,) = self._runs(run)
        made: list[Output] = []
        with self._sources(made) as sources:
            from tailwh.ingest.replay.deriving import derive

            output = derive(name, ours, function, self.shard, sources, self.observer)
            made += [output] if output else []
