"""What a command that runs models has done."""

from dataclasses import dataclass, field

from tailwh.ingest.workers.filler import Filled
from tailwh.warehouse.storage.outputs import Output


@dataclass
class Outcome:
    """The outputs that it claimed, the runs that it was asked for, and the rows that it made."""

    outputs: list[Output] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    scored: Filled = field(default_factory=Filled)
    drawn: Filled = field(default_factory=Filled)
