from itertools import combinations, groupby, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tailwh.ingest.score.batches import Window, plan_batches
from tailwh.ingest.text.windows import Windowing, unit_of
from tailwh.warehouse.storage import ranges

seeded = settings(derandomize=True, deadline=None, database=None)
spans = st.lists(
    st.tuples(st.integers(0, 20), st.integers(1, 8)).map(lambda r: (r[0], sum(r))), max_size=8
)


@seeded
@given(st.integers(0, 200), st.integers(1, 40), st.integers(1, 40), st.integers(0, 60))
def test_each_token_is_scored_once(length, context, stride, prompt):
    stride = min(stride, context)
    plan = list(Windowing(context, stride, True, False).plan(length, prompt))
    assert [t for _, first, end in plan for t in range(first, end)] == list(
        range(max(prompt, 1), length)
    )
    for start, first, end in plan:
        assert end - 1 - start == min(context, length - 1)
        assert start < first
        assert end - first <= (context if start == 0 else stride)


def test_default_windows_roll_like_lm_eval():
    assert list(Windowing(4, 4, True, False).plan(11, 1)) == [(0, 1, 5), (4, 5, 9), (6, 9, 11)]


def test_units_are_numbered_in_order_and_have_their_stated_size():
    units = [(unit, len(list(rows))) for unit, rows in groupby(map(unit_of, range(0, 2**26, 2048)))]
    assert [index for (index, _), _ in units] == list(range(len(units)))
    assert all(size == 2048 * steps for (_, size), steps in units)


@seeded
@given(st.lists(st.integers(1, 90), min_size=1, max_size=60), st.integers(1, 400))
def test_batches_hold_each_window_once_and_fit(lengths, limit):
    windows = [Window(np.zeros(n + 1), n, False, doc, 0, 0) for doc, n in enumerate(lengths)]
    batches = plan_batches(windows, limit)
    assert sorted(w.doc for batch in batches for w in batch) == list(range(len(lengths)))
    for batch in batches:
        assert batch[0].length == max(w.length for w in batch)
        assert len(batch) == 1 or len(batch) * batch[0].length <= limit


def test_short_windows_are_not_padded_to_a_long_one():
    windows = [Window(np.zeros(n + 1), n, False, 0, 0, 0) for n in [500, 10, 9, 10]]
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
