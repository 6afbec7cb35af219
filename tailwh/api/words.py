"""The method that gives a run's words back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError

if TYPE_CHECKING:
    import polars as pl


class Words:
    _service: Service

    def words(self, run: str | Sequence[str], *, unit: str = "nats") -> "pl.DataFrame":
        """A run's corpus with one row per word, and its surprisal, corrected surprisal and entropy.

        `run` is a name, or the list that `ingest` returns. `unit` is "nats" or "bits".
        """
        import polars as pl

        from tailwh.words import word_table

        runs = [run] if isinstance(run, str) else list(dict.fromkeys(run))
        if not runs:
            raise TailwhError("Name at least one run.")
        return pl.DataFrame(word_table(self._service, runs, unit))
