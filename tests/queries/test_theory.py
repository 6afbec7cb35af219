"""The inequalities of docs/theory.md, on arbitrary distributions."""

import numpy as np
import pytest
from float64 import pair_record, token_record
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
distributions = st.lists(st.floats(-8, 8), min_size=6, max_size=6).map(softmax)
shares = st.floats(0.01, 0.99)
SLACK = 1e-9


def record(p):
    return token_record(np.log(p), 0, 0)


def hill(p):
    r = record(p)
    return np.array(
        [
            r["power_half"] ** 2,
            np.exp(r["entropy"]),
            1 / r["simpson"],
            r["power3"] ** -0.5,
            1 / r["top1_mass"],
        ]
    )


def mix(t, share):
    return (1 - share) * t + share / len(t)


@seeded
@given(distributions)
def test_the_gap_is_bounded_and_has_mean_zero_under_the_null(p):
    s2, s3 = record(p)["simpson"], record(p)["power3"]
    assert p.max() <= np.sqrt(s2) + SLACK
    assert p @ (p - s2) == pytest.approx(0, abs=SLACK)
    assert p @ (p - s2) ** 2 == pytest.approx(s3 - s2**2, abs=SLACK)
    assert s3 - s2**2 <= s2 * (np.sqrt(s2) - s2) + SLACK


@seeded
@given(distributions)
def test_hill_numbers_fall_with_their_order(p):
    assert (np.diff([len(p), *hill(p), 1]) <= SLACK).all()


@seeded
@given(distributions, shares, st.booleans())
def test_a_crossover_raises_diversity_and_makes_both_gaps_positive(t, share, heat):
    p = softmax(share * np.log(t)) if heat else mix(t, share)
    assert (hill(p) >= hill(t) - SLACK).all()
    assert t @ p >= p @ p - SLACK
    assert t @ np.log(p) >= p @ np.log(p) - SLACK


def test_the_counterexamples():
    assert (
        hill(np.array([0.7, 0.2, 0.1]))[2],
        hill(np.array([0.5, 0.3, 0.2]))[2],
    ) == pytest.approx((1.85, 2.63), abs=0.005)
    t, p = np.array([0.5, 0.49, 0.01]), np.array([0.8, 0.1, 0.1])
    assert t @ p < p @ p  # a negative gap, though the rarest token has ten times its due
    t = np.array([0.25] * 4 + [1e-12] * 96)
    assert record(mix(t, 0.5))["surprisal_kurtosis"] < min(
        record(mix(t, s))["surprisal_kurtosis"] for s in (0.1, 0.9)
    )


@seeded
@given(st.lists(st.tuples(distributions, distributions), min_size=1, max_size=4))
def test_the_bounds_on_true_diversity_hold_when_pooled(positions):
    t, p = np.array(positions).transpose(1, 0, 2)

    def pooled(values):
        return values.sum(1).mean()

    u = 1 / 6
    assert (pooled(t**2) - u) * (pooled(p**2) - u) >= (pooled(t * p) - u) ** 2 - SLACK
    assert pooled(t**3) >= pooled(t * p**2) ** 3 / pooled(p**3) ** 2 - SLACK
    assert pooled(-t * np.log(t)) <= pooled(-t * np.log(p)) + SLACK


@seeded
@given(distributions, shares)
def test_mixing_is_identified_and_under_its_ceiling(t, share):
    p, u = mix(t, share), 1 / len(t)
    assert (1 - share) * (t @ p - u) == pytest.approx(p @ p - u, abs=SLACK)
    assert share <= len(p) * p.min() + SLACK


@seeded
@given(distributions, distributions)
def test_the_graded_crossover_and_the_cosine_are_at_most_one(p, q):
    pair, u = pair_record(np.log(p), np.log(q), 0, 1e-7), 1 / len(p)
    assert max(pair["crossover_mass"], pair["crossover_mass_reverse"]) <= pair["tv"] + SLACK
    assert (pair["dot"] - u) ** 2 <= (pair["simpson"] - u) * (pair["oracle_simpson"] - u) + SLACK
