"""The question that a report opens with."""

from types import SimpleNamespace

import pytest

from tailwh.output.tables import Table
from tailwh.report.leads import choose_lead

COLUMNS = ["against", "metric", "ci_low", "ci_high", "run", "corpus", "label", "estimate"]
COLUMNS += ["training"]
TRAINING = [("a1", "c", "1", 4.0, "a"), ("a2", "c", "2", 3.0, "a")]


def lead(rows):
    session = SimpleNamespace(runs=[], inventory=SimpleNamespace(runs={}))
    scaling = Table(COLUMNS, [("step", "loss", None, None, *row) for row in rows])
    return choose_lead(session, {"scaling": scaling})


def test_checkpoints_lead_with_their_loss():
    assert lead(TRAINING).answer == ["The loss goes from 4 at step 1 to 3 at step 2."]


@pytest.mark.parametrize(
    "other",
    [("b", "another corpus", "9", 7.0, "a"), ("b", "c", "2", 7.0, "a"), ("b", "c", "9", 7.0, "b")],
)
def test_an_unrelated_run_is_not_told_as_the_end_of_a_training(other):
    assert "The loss goes" not in " ".join(lead([*TRAINING, other]).answer)
