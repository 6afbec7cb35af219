"""Dealing partitions out to shards and workers."""

from collections import Counter

import pytest

from tailwh.ingest.lots import Lot, deal


@pytest.mark.parametrize("hands", [1, 2, 3, 7, 64])
@pytest.mark.parametrize("weights", [[5, 5], [9, 1, 30, 2], [8] * 120 + [1]])
def test_dealing_is_even_and_gives_each_unit_to_one_hand(weights, hands):
    dealt = deal([Lot(index, weight) for index, weight in enumerate(weights)], hands)
    for hand in dealt:
        assert sum(lot.weight for lot in hand) == pytest.approx(sum(weights) / hands, rel=0.13)
        assert sum((lot.low, lot.high) != (0, 1) for lot in hand) <= 2
    lots = [lot for hand in dealt for again in deal(hand, 3) for lot in again]
    owners = Counter((lot.partition, unit) for lot in lots for unit in range(50) if lot.has(unit))
    assert list(owners.values()) == [1] * 50 * len(weights)


def test_many_partitions_are_dealt_whole():
    dealt = deal([Lot(index, 100 + index % 7) for index in range(43)], 4)
    assert {(lot.low, lot.high) for hand in dealt for lot in hand} == {(0, 1)}
