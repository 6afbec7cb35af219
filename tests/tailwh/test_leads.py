"""The question that a report opens with."""

from types import SimpleNamespace

import numpy as np
import pytest

from tailwh.output.tables import Table
from tailwh.report.leads import choose_lead
from tailwh.report.wording import more_data, times_needed

COLUMNS = ["against", "metric", "ci_low", "ci_high", "run", "corpus", "label", "estimate"]
COLUMNS += ["training"]
TRAINING = [("a1", "c", "1", 4.0, "a"), ("a2", "c", "2", 3.0, "a")]


def lead(rows):
    session = SimpleNamespace(runs=[], inventory=SimpleNamespace(runs={}))
    scaling = Table(COLUMNS, [("step", "loss", None, None, *row) for row in rows])
    return choose_lead(session, {"scaling": scaling})


def test_checkpoints_lead_with_their_loss():
    assert lead(TRAINING).answer[0] == "The loss goes from 4 at step 1 to 3 at step 2."


@pytest.mark.parametrize(
    "other",
    [("b", "another corpus", "9", 7.0, "a"), ("b", "c", "2", 7.0, "a"), ("b", "c", "9", 7.0, "b")],
)
def test_an_unrelated_run_is_not_told_as_the_end_of_a_training(other):
    assert "The loss goes" not in " ".join(lead([*TRAINING, other]).answer)


def estimate(value, error):
    return {"mean": value, "ci_low": value - 1.96 * error, "ci_high": value + 1.96 * error}


@pytest.mark.parametrize("effect", [0.5, -0.99, 1.4])
def test_the_promised_data_decides_four_times_in_five(effect):
    times = times_needed(estimate(effect, 1), "mean")
    repeats = np.random.default_rng(0).normal(effect, times**-0.5, 20_000)
    assert np.mean(abs(repeats) > 1.96 * times**-0.5) == pytest.approx(0.8, abs=0.03)


def test_no_amount_is_promised_where_none_would_do():
    assert "8 times as many tokens (4,000)" in more_data(estimate(1, 1), "mean", "tokens", 500)
    assert "might not" in more_data(estimate(0.01, 1), "mean", "tokens", 500)
    assert "might not" in more_data(estimate(-1, 1), "mean", "tokens", 500, nulls=[0, -2])
    assert "no interval" in more_data(
        {"mean": 1, "ci_low": None, "ci_high": None}, "mean", "pairs", 1
    )
