"""Figures at the width of a paper's column, judged by the boxes that were drawn."""

from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from untidy import Study

from tailwh import TailwhError
from tailwh.output.screen import render
from tailwh.output.tables import Table
from tailwh.report.fitting import fit
from tailwh.warehouse.sql import analyses

pytestmark = pytest.mark.slow

# The pictures of choices are drawn in test_choice_laws.py.
DRAWN = sorted(n for n, one in analyses.built_in().items() if one.charts and one.group != "choices")
LABELS = {
    "a": "a-model-with-a-long-name-1.4b-instruct-q4_k_m-wikitext2_test_articles",
    "bb": "a-model-with-a-long-name-1.4b-instruct-q8_0-wikitext2_test_articles",
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(seed=1, documents=24, longest=24).write(tmp_path_factory.mktemp("study"), copies=2)


def drawn_boxes(figure):
    """Of the texts, the legend and the panels. A name beside a point belongs inside its panel."""
    figure.draw_without_rendering()
    parts, tags = [*figure.texts, *figure.legends], []
    for axes in figure.axes:
        parts += [axes.title, axes.xaxis.label, axes.yaxis.label, axes.patch]
        tags += axes.texts
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            parts += [t.label1 for t in axis.get_major_ticks() if low <= t.get_loc() <= high]
    shown = [p for p in parts if p.get_visible() and getattr(p, "get_text", lambda: "a")()]
    return ([(part, part.get_window_extent()) for part in some] for some in (shown, tags))


@pytest.mark.parametrize("name", DRAWN)
@pytest.mark.long
def test_nothing_is_clipped_or_overlaps(study, name):
    figure = study.plot(name, size=(3.3, 2.4), labels=LABELS)
    assert tuple(figure.get_size_inches()) == (3.3, 2.4)
    whole = figure.bbox.padded(0.5)
    for boxes in drawn_boxes(figure):
        for part, box in boxes:
            assert whole.contains(*box.p0) and whole.contains(*box.p1), part
        for (one, a), (other, b) in combinations(boxes, 2):
            assert not a.padded(-0.5).overlaps(b.padded(-0.5)), (one, other)
    assert all(axes.bbox.width > 110 and axes.bbox.height > 70 for axes in figure.axes)


def test_sizes_and_kl_get_logarithmic_axes_and_words(study):
    for run, size in (("a", 90), ("bb", 145)):
        study.label(run, mb=size)
    (axes,) = study.plot("scaling", against="mb", metric="kl").axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("size, MB", "KL from the oracle, nats")
    assert [text.get_text() for text in axes.texts] == ["a", "bb"]
    (axes,) = study.plot("scaling", against="mb", metric="kl", log="y", x_label="$5").axes
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlabel()) == ("linear", "log", r"\$5")


def test_panels_are_chosen_and_what_is_left_out_is_said(study, capsys):
    study.plot("divergence", size=(3.3, 2.4), title="模型")
    notices = capsys.readouterr().err
    assert "1 of 8 panels fit" in notices and "font lacks 模型" in notices
    figure = study.plot("divergence", panel=["tv", 1])
    assert [axes.get_xlabel() for axes in figure.axes] == [
        "total variation",
        "KL from the oracle, nats",
    ]
    with pytest.raises(TailwhError, match=r"3 \(tv\)"):
        study.plot("divergence", panel="js")


def test_a_table_is_what_the_command_prints_and_keeps_names_whole(study, cli):
    asked = ["query", "summary", "--run", "a", "--warehouse", study._service.store.root]
    for format in ("latex", "short-markdown", "table"):
        assert (
            study.table("summary", format=format, runs="a") == cli(*asked, "--format", format).out
        )
    name = "a long name " * 9 + "in all"
    for analysis in ("summary", "divergence", "compare_models"):
        assert name in study.table(analysis, runs=["a", "bb"], labels={"a": name})


def test_an_interval_stays_beside_its_estimate_in_a_wide_table():
    table = Table(
        ["run", "entropy", "gain", "ci_low", "ci_high"], [("r" * 72, 1.5, 0.1, -0.1, 0.3)]
    )
    titles = [line.split() for line in render(table) if line.startswith("run")]
    assert titles == [["run", "entropy"], ["run", "gain", "ci_low", "ci_high"]]


def test_close_points_do_not_swap_their_names():
    figure = Figure(figsize=(3.3, 2.4), dpi=200)
    FigureCanvasAgg(figure)
    axes = figure.subplots()
    axes.set(xlim=(0, 100), ylim=(0, 1))
    left, right = (
        axes.annotate(name, (x, 0.5), (0, 0), textcoords="offset points", fontsize=6)
        for name, x in (("Q4_0", 40), ("Q3_K_M", 43))
    )
    fit(figure, 1, pytest.fail)
    assert left.get_window_extent().x1 <= right.get_window_extent().x0
