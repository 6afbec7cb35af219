"""Where no bar can be drawn, progress is a line now and then."""

import re
import sys
from types import SimpleNamespace

import pytest

from tailwh.output import progress
from tailwh.output.terminal import timed


def stderr_of_a_job(monkeypatch, capsys, visible=True):
    """100 tokens a second for 70 seconds, out of 10,000."""
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    with progress.ProgressBar(visible=visible) as bar:
        for second in range(0, 71, 10):
            clock.monotonic = lambda second=second: second
            bar.progress("run", 100 * second, 10_000)
    return capsys.readouterr().err.splitlines()


@pytest.mark.parametrize("place", ["a log file", "Jupyter without widgets"])
def test_a_line_every_half_minute(place, monkeypatch, capsys):
    if place == "Jupyter without widgets":
        monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
        monkeypatch.setattr("rich.console.Console.is_terminal", True)
        monkeypatch.setitem(sys.modules, "ipywidgets", None)
    assert stderr_of_a_job(monkeypatch, capsys) == [
        "run: 3,000 of 10,000 tokens, 100 tokens/s, 0:01:10 left",
        "run: 6,000 of 10,000 tokens, 100 tokens/s, 0:00:40 left",
    ]


def test_a_hidden_bar_logs_nothing(monkeypatch, capsys):
    assert stderr_of_a_job(monkeypatch, capsys, visible=False) == []


@pytest.mark.parametrize("seconds", [0.0123, 0.62, 9.4, 68.9, 4000])
def test_the_closing_lines_time_and_rate_agree(seconds):
    tokens, shown, rate = map(
        float, re.findall(r"\d[\d.]*", timed("", 20_000, seconds).replace(",", ""))
    )
    assert tokens / shown == pytest.approx(rate, rel=0.01)
