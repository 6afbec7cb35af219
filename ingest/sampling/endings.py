"""Where a sample ends before its limit: with an end token, or with one that completes a stop."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tailwh.ingest.types import Ints


@dataclass(frozen=True)
class Endings:
    """The ways in which a generation's samples may end."""

    ids: list[int]
    stops: tuple[bytes, ...] = ()
    spellings: tuple[bytes, ...] = ()  # of each token, if there are stops

    def _has_stopped(self, tokens: Ints) -> bool:
        recent = tokens[-max(map(len, self.stops)) :]
        text = b"".join(self.spellings[i] for i in recent.tolist() if i < len(self.spellings))
        return any(stop in text for stop in self.stops)

    def reached(self, samples: Ints) -> NDArray[np.bool_]:
        """Says whether each sample ends with its last token. None may have ended earlier."""
        ended = np.isin(samples[:, -1], self.ids)
        if self.stops:
            ended |= np.fromiter(map(self._has_stopped, samples), bool, len(samples))
        return ended

    def up_to_stop(self, tokens: Ints) -> Ints:
        ends = range(1, len(tokens)) if self.stops else ()
        return tokens[: next((end for end in ends if self._has_stopped(tokens[:end])), None)]
