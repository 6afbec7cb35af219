"""Plots, the report and the token viewer."""

import html
import re
import subprocess
from pathlib import Path

import pytest
import tiny
from browser import opened
from matplotlib.image import imread
from simulator import World
from support import TAILWH

from tailwh import TailwhError
from tailwh.output.tables import Table
from tailwh.report import plots
from tailwh.warehouse.sql import analyses
from tailwh.warehouse.storage.outputs import Inventory

DRAWN = {name for name, analysis in analyses.built_in().items() if analysis.charts}
NAME = "_$x^$ <img src=x onerror=\"document.title='hacked'\">"
TEXT = "</div><script>document.title='hacked'</script> \x1b[31m🙂\n\n\tend &amp; [bold]"


def test_the_report_covers_every_analysis_with_a_picture():
    reported = {name for name, a in analyses.built_in().items() if "Section" in a.header}
    assert set(analyses.built_in()) - reported == {
        "by_document",
        "choice_scores",
        "compare_runs",
        "document_classes",
        "graded",
        "roc_curve",
        "selective_accuracy",
        "speculative_decoding",
        "training_data",
        "word_surprisal",
    }
    assert set(analyses.built_in()) - DRAWN == {
        "by_token",
        "choice_scores",
        "confident_errors",
        "disagreements",
        "document_classes",
        "graded",
        "hypotheses",
        "invalid_tokens",
        "training_data",
        "word_surprisal",
        "worst_positions",
    }


def test_no_comment_runs_into_a_sections_title():
    titles = [a.header.get("Section", "").partition(" ")[2] for a in analyses.built_in().values()]
    assert [title for title in titles if "." in title] == []


@pytest.mark.slow
def test_a_plot_shows_the_estimates_in_each_runs_own_colour(cli, wh, folder):
    world = World(25, 80)
    world.write(folder, "a", world.truth)
    world.write(folder, "b", world.heated(1.3))
    colours = []
    for runs in (["b"], ["a", "b"]):
        frame = wh.query("binned_gold_vs_expected", runs=runs).drop_nulls("se")
        figure = plots.figure(
            analyses.built_in()["binned_gold_vs_expected"],
            Table(frame.columns, frame.rows()),
            Inventory(wh._service.store),
        )
        gaps = frame.filter(run="b")
        (line,) = [x for x in figure.axes[1].lines if list(x.get_ydata()) == gaps["gap"].to_list()]
        drawn = [tuple(bar[:, 1]) for bar in figure.axes[1].collections[-1].get_segments()]
        assert drawn == gaps.select("ci_low", "ci_high").rows()
        colours.append(line.get_color())
    assert colours[0] == colours[1]
    for suffix, start in [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")]:
        assert not cli("query", "by_document", "--plot", f"out.{suffix}").status
        assert Path(f"out.{suffix}").read_bytes().startswith(start)
    assert imread("out.png").std() > 0.02


@pytest.mark.slow
def test_a_report_of_one_run_without_an_oracle(cli, folder):
    world = World(30, 200)
    world.write(folder, NAME, world.heated(0.7))
    assert not cli("report", "-o", "out.html").status
    page = opened(Path("out.html").read_text()).get("document.documentElement.outerHTML")
    assert "<title>Do these models" in page
    assert "No: unlikely tokens get less probability" in page
    assert "tailwh query divergence" not in page
    assert html.escape(NAME, quote=False) in page
    assert all(source.startswith("data:") for source in re.findall(r'<img [^>]*src="([^"]*)', page))


@pytest.mark.slow
def test_a_report_of_many_runs(cli, folder):
    world = World(20, 40, width=60)
    world.write(folder, "truth", world.truth, spectra=True, parameters=100)
    for number in range(1, 15):
        mixed = world.mixed(number / 30)
        world.write(folder, f"mixed {number}", mixed, "truth", spectra=True, parameters=number)
    Path("mine.sql").write_text("-- My question\n-- Chart: y=n\nSELECT 7 AS n")
    assert not cli("report", "--analysis", "mine.sql").status
    page = Path("report.html").read_text()
    assert "may work by removing that noise" in page
    assert "Most sections show 6 of the 15 runs" in page
    opening = page[: page.index("</header>")]
    assert all(f"<b>mixed {number}</b>" in opening for number in range(1, 15))
    assert "The fit to truth needs 10.0%" in opening
    placed = [a for a in analyses.built_in().values() if a.charts and "Section" in a.header]
    drawn = {a.name for a in placed if "steps" not in a.required_views} | {"your_query"}
    drawn -= {"minimal_pairs", "mismatch", "document_scores", "repetition"}
    drawn -= {a.name for a in placed if a.group in ("choices", "detection")}
    assert set(re.findall(r'alt="Chart of (\w+)"', page)) == drawn


@pytest.mark.slow
def test_the_viewer(cli, wh, monkeypatch):
    wh.ingest(tiny.make_model(), [TEXT], tokenizer=tiny.byte_tokenizer(), name=NAME)
    shown = TEXT.replace("\x1b", "\\x1b").replace("\n", "↵\n").replace("\t", "⇥")
    assert cli("show", NAME, 0).out.replace("·", " ") == shown + "\n"

    ranks = wh.sql("SELECT gold_rank FROM tokens")["gold_rank"]
    marked = cli("show", NAME, 0, "--cut", "top_k=200")
    assert f"cut {(ranks > 200).sum()} of {len(ranks)} tokens" in marked.err
    assert 0 < marked.out.count("⟦") <= (ranks > 200).sum()

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = cli("show", NAME, 0, "--by", "rank").out
    assert len(set(re.findall("\x1b\\[[0-9;]*m", coloured))) > 2
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured).replace("·", " ").endswith(shown + "\n")

    assert not cli("show", NAME, 0, "-o", "out.html").status
    page = opened(Path("out.html").read_text()).get("document.documentElement.outerHTML")
    assert "<img" not in page and "<title>hacked" not in page
    spans = re.findall(r'<span class="token[^>]*>([^<]*)</span>', page)
    assert html.unescape("".join(spans)).replace("·", " ") == shown


@pytest.mark.parametrize("name", ["summary", "tail_calibration", "compare_models", "temperature"])
@pytest.mark.slow
def test_a_single_token_can_be_drawn(name, cli, wh, small, other):
    wh.ingest([small, other], ["a"])
    assert not cli("query", name, "--plot", "out.svg").status
    assert Path("out.svg").stat().st_size > 1000


OWN = """-- Where does the loss fall, at $1 a token?
-- Chart: y=mean x="2 * band" y_label="nats, in $ or \\$" null=1
-- Section: 1.15 The test
WITH docs AS (SELECT run, pos // 20 AS band, count(*) AS n, -sum(gold_logprob) AS loss
    FROM tokens GROUP BY run, band, doc)
SELECT run, band, unnest(clustered_mean(loss, n)) FROM docs GROUP BY run, band ORDER BY band"""


@pytest.fixture
def own(folder):
    world = World(20, 40, width=20)
    world.write(folder, "r", world.truth)
    (folder / "queries").mkdir()
    (folder / "queries/mine.sql").write_text(OWN)


def test_a_users_chart_draws_its_expression_and_finds_its_interval(own, wh):
    frame, service = wh.query("mine"), wh._service
    table = Table(frame.columns, frame.rows())
    (axes,) = plots.figure(service.analysis("mine"), table, Inventory(service.store)).axes
    bars = [(bar[0, 0], *bar[:, 1]) for bar in axes.collections[0].get_segments()]
    assert bars == frame.select(frame["band"] * 2, "ci_low", "ci_high").rows()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y=meen", "Did you mean mean"),
        ("y=mean lable=a", "Unknown setting 'lable'"),
        ("y=mean x_scale=ln", "Unknown x_scale"),
        ('y="mean', "No closing quotation"),
        ("x=band", "Say what to draw"),
        ("y=run", "must be a number"),
        ('y="mean + nothing"', "nothing"),
    ],
)
@pytest.mark.slow
def test_a_bad_chart_line_spoils_only_the_picture(line, cause, own, wh, folder):
    (folder / "queries/bad.sql").write_text(f"-- Chart: {line}\nFROM mine()")
    frame, service = wh.query("bad"), wh._service
    table = Table(frame.columns, frame.rows())
    with pytest.raises(TailwhError, match=f"A Chart line of bad is wrong.*{cause}"):
        plots.draw(service.analysis("bad"), table, Inventory(service.store), "svg")


@pytest.mark.slow
def test_users_analyses_take_their_places_in_the_report(own, cli, folder):
    (folder / "queries/bad.sql").write_text("-- Section: Mine\n-- Chart: y=no\nSELECT 1 AS yes")
    (folder / "queries/unbound.sql").write_text("-- Section: Mine\nSELECT nothing FROM tokens")
    (folder / "queries/unlisted.sql").write_text("SELECT 1")
    result = cli("report")
    assert (result.status, result.err.count("is incomplete")) == (0, 2)
    page = Path("report.html").read_text()
    order = re.findall(r"tailwh query (\w+)</code>", page)
    assert order[:3] == ["summary", "mine", "gold_vs_expected"]
    assert order[-4:] == ["hypotheses", "bad", "unbound", "unlisted"]
    assert ">Mine</a>" in page[: page.index("</nav>")]
    assert 'alt="Chart of mine"' in page
    assert "A Chart line of bad is wrong" in page


@pytest.mark.slow
def test_a_picture_is_drawn_though_nobody_reads_the_table(undisturbed, tmp_path):
    command = [*TAILWH, "query", "summary", "--plot", tmp_path / "a.png"]
    command += ["--warehouse", undisturbed._service.store.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert imread(tmp_path / "a.png").std() > 0
