from itertools import combinations, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwh.ingest.score.batches import plan_batches
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Window
from tailwh.warehouse.storage import ranges

seeded = settings(derandomize=True, deadline=None, database=None)
spans = st.lists(
    st.tuples(st.integers(0, 20), st.integers(1, 8)).map(lambda r: (r[0], sum(r))), max_size=8
)


@seeded
@given(st.integers(1, 12), st.integers(1, 12), spans)
def test_each_token_of_the_intervals_is_scored_once(context, stride, intervals):
    stride, intervals = min(stride, context), ranges.merge((a + 1, b + 1) for a, b in intervals)
    plan = list(Windowing(context, stride, (0,), False).plan(30, intervals))
    expected = [index for interval in intervals for index in range(*interval)]
    assert [index for *_, targets in plan for index in targets] == expected
    for start, end, targets in plan:
        assert end - 1 - start == context
        assert start < targets[0] <= targets[-1] < end
        assert end - targets[0] <= (context if start == 0 else stride)


def test_default_windows_roll_like_lm_eval():
    plan = Windowing(4, 4, (0,), False).plan(11, [(1, 11)])
    assert [(a, b, targets[0]) for a, b, targets in plan] == [(0, 5, 1), (4, 9, 5), (6, 11, 9)]


@seeded
@given(st.lists(st.integers(1, 90), min_size=1, max_size=60), st.integers(1, 400))
def test_batches_hold_each_window_once_and_fit(lengths, limit):
    windows = [
        Window(np.zeros(n + 1), np.arange(n), False, doc, 0, 0) for doc, n in enumerate(lengths)
    ]
    batches = plan_batches(windows, limit)
    assert sorted(w.doc for batch in batches for w in batch) == list(range(len(lengths)))
    for batch in batches:
        assert batch[0].length == max(w.length for w in batch)
        assert len(batch) == 1 or len(batch) * batch[0].length <= limit


def test_short_windows_are_not_padded_to_a_long_one():
    windows = [Window(np.zeros(n + 1), np.arange(n), False, 0, 0, 0) for n in [500, 10, 9, 10]]
    assert [len(batch) for batch in plan_batches(windows, 2048)] == [1, 3]


@seeded
@given(spans)
def test_the_chosen_commits_are_the_best_of_all_disjoint_sets(commits):
    def disjoint(chosen):
        return all(a[1] <= b[0] for a, b in pairwise(sorted(chosen)))

    def worth(chosen):
        return ranges.size(chosen), -len(chosen)

    subsets = (c for n in range(len(commits) + 1) for c in combinations(commits, n))
    chosen = [commits[index] for index in ranges.best_cover(commits)]
    assert disjoint(chosen)
    assert worth(chosen) == max(map(worth, filter(disjoint, subsets)))


@seeded
@given(spans, st.integers(0, 30), st.integers(0, 30))
def test_gaps_are_exactly_the_uncovered_rows(commits, start, end):
    missing = [row for gap in ranges.gaps(ranges.merge(commits), start, end) for row in range(*gap)]
    assert missing == [
        row for row in range(start, end) if not any(a <= row < b for a, b in commits)
    ]
