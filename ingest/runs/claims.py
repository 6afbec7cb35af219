"""The outputs that a job has claimed: their locks, and what becomes of them if it fails."""

from contextlib import ExitStack, suppress
from typing import Self

import filelock

from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.outputs import Inventory, Output, initialise
from tailwh.warehouse.storage.removal import discard, finish_removals
from tailwh.warehouse.storage.store import Store


class Claims:
    """Enter it, `add` each output as it is claimed, `lock`, and fill them."""

    def __init__(self, store: Store, shard: tuple[int, int], notify: Notify) -> None:
        self._store, self._shard, self._notify = store, shard, notify
        self._locks = ExitStack()
        self.outputs: list[Output] = []

    def __enter__(self) -> Self:
        initialise(self._store)
        finish_removals(self._store)
        self._known = {output.key for output in Inventory(self._store).outputs}
        return self

    def add(self, output: Output) -> Output:
        self.outputs.append(output)
        return output

    def is_new(self, output: Output) -> bool:
        return output.key not in self._known

    def _lock_of(self, output: Output, shard: int) -> filelock.BaseFileLock:
        return self._store.lock(f"{output.folder} {(shard, self._shard[1])}")

    def lock(self) -> None:
        """Locks only save work, since overlapping commits are harmless.

        They are taken in sorted order, so that none deadlock.
        """
        for output in sorted(self.outputs, key=lambda output: output.folder):
            lock = self._lock_of(output, self._shard[0])
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self._notify(f"Another process is filling {output.label}. Waiting for it.")
                lock.acquire()
            self._locks.callback(lock.release)
        for output in self.outputs:
            output.claim()  # again: the process that held the lock may have dropped it as empty

    def _other_shards_may_fill(self, output: Output) -> bool:
        own, shards = self._shard
        if shards > 1 and self._store.filesystem:  # locks do not reach other machines there
            return True
        try:
            for shard in set(range(shards)) - {own}:
                with self._lock_of(output, shard).acquire(timeout=0):
                    continue
        except filelock.Timeout:
            return True
        return False

    def _drop_empty(self) -> None:
        """A new run with rows keeps its empty outputs, which tell a later command what to fill."""
        new = list(filter(self.is_new, self.outputs))
        filled = [output for output in new if output.reloaded().ledger.commits]
        begun = {output.run for output in filled if output.kind == "tokens"}
        for output in reversed(new):
            is_needed = output in filled or (output.run in begun and not output.oracle_run)
            if not is_needed and not self._other_shards_may_fill(output):
                discard(output)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._locks:
            removed = []
            if failure:
                with suppress(TailwhError, OSError):  # the first error is the one to tell
                    removed = self._sweep_removed()
                    self._drop_empty()
            else:
                removed = self._sweep_removed()
            # Whatever went wrong for lack of its files, this is the cause.
            if removed and failure is not KeyboardInterrupt:
                raise removed[0].was_removed() from None

    def _sweep_removed(self) -> list[Output]:
        removed = [output for output in self.outputs if not output.exists()]
        for output in removed:
            self._store.delete(self._store.listing(output.folder))
        return removed
