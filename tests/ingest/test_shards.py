"""Dealing partitions out to shards and workers."""

from collections import Counter
from itertools import groupby

import pytest

from tailwh.ingest.shards import Portion, Shard, deal, divide, unit_of


@pytest.mark.parametrize("shards", [1, 2, 3, 7, 64])
@pytest.mark.parametrize("weights", [[5, 5], [9, 1, 30, 2], [8] * 120 + [1]])
def test_dealing_is_even_and_gives_each_unit_to_one_shard(weights, shards):
    dealt = list(deal([Portion(index, weight) for index, weight in enumerate(weights)], shards))
    for own in dealt:
        assert sum(p.weight for p in own) == pytest.approx(sum(weights) / shards, rel=0.13)
        assert sum((p.low, p.high) != (0, 1) for p in own) <= 2
    portions = [p for own in dealt for again in deal(own, 3) for p in again]
    owners = Counter((p.partition, unit) for p in portions for unit in range(50) if p.has(unit))
    assert list(owners.values()) == [1] * 50 * len(weights)


def test_many_partitions_are_dealt_whole():
    dealt = list(deal([Portion(index, 100 + index % 7) for index in range(43)], 4))
    assert {(p.low, p.high) for own in dealt for p in own} == {(0, 1)}


def test_units_are_numbered_in_order_and_have_their_stated_size():
    units = [(unit, len(list(rows))) for unit, rows in groupby(map(unit_of, range(0, 2**26, 2048)))]
    assert [index for (index, _), _ in units] == list(range(len(units)))
    assert all(size == 2048 * steps for (_, size), steps in units)


@pytest.mark.parametrize(("samples", "shards"), [(1, 2), (70, 2), (5000, 3), (40_000, 7)])
def test_each_sample_belongs_to_one_shard(samples, shards):
    owned = [Shard(number, shards).samples(samples) for number in range(shards)]
    taken = sorted(n for own in owned for start, end in own for n in range(start, end))
    assert taken == list(range(samples))


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("weights", [[8] * 7 + [7], [9, 1, 30, 2], [8] * 500 + [1]])
def test_workers_get_every_unit_once_and_share_few_partitions(weights, workers):
    parts = divide([Portion(index, weight) for index, weight in enumerate(weights)], workers)
    portions = [portion for part in parts for portion in part]
    assert len(portions) < len(weights) + workers
    assert workers <= len(parts) <= 10 * workers
    owners = Counter((p.partition, unit) for p in portions for unit in range(50) if p.has(unit))
    assert list(owners.values()) == [1] * 50 * len(weights)
