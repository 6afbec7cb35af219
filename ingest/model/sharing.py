"""Which windows may share a batch, so that no score depends on its neighbours or on padding."""

from collections.abc import Iterable
from dataclasses import dataclass

from tailwh.ingest.types import Window


@dataclass(frozen=True)
class Sharing:
    """What a model demands of a batch."""

    alone: bool = False  # every window needs a pass of its own, with no padding
    switches: frozenset[int] = frozenset()  # lengths that padding must not carry a window over
    unpadded_above: int | None = None

    @classmethod
    def strictest(cls, rules: Iterable["Sharing"]) -> "Sharing":
        rules = list(rules)
        return cls(
            any(rule.alone for rule in rules),
            frozenset(length for rule in rules for length in rule.switches),
            min((rule.unpadded_above for rule in rules if rule.unpadded_above), default=None),
        )

    def key(self, length: int) -> int:
        """An input may be padded to any length that has the same key."""
        if self.unpadded_above and length > self.unpadded_above:
            return length
        return -sum(length > switch for switch in self.switches)

    def mixes_up_to(self, length: int) -> bool:
        """Whether inputs of any lengths up to this one may share a batch."""
        return not self.alone and self.key(length) == 0

    def groups(self, windows: list[Window]) -> list[list[Window]]:
        """A batch must lie within one group."""
        groups: dict[int, list[Window]] = {}
        for index, window in enumerate(windows):
            groups.setdefault(index if self.alone else self.key(window.length), []).append(window)
        return list(groups.values())

    def separate_closings(self, windows: list[Window]) -> list[Window]:
        """Where a closing place would change a window's rows, it gets a window of its own."""
        separated = []
        for window in windows:
            rows, length = len(window.scored), window.length
            if window.closes and rows and (self.alone or self.key(length) != self.key(length - 1)):
                after = window._replace(pos=window.pos + rows, row=window.row + rows)
                separated.append(window._replace(tokens=window.tokens[:-1], closes=False))
                separated.append(after._replace(scored=window.scored[:0]))
            else:
                separated.append(window)
        return separated
