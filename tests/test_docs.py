import re
import runpy

import numpy as np
import pytest
import typer
from support import ROOT, contents

from tailwh.cli import app

DOCS = ROOT / "docs"
GENERATED = runpy.run_path(str(DOCS / "generate.py"))["PAGES"]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", GENERATED)
def test_reference_pages_are_current(page):
    assert (DOCS / page).read_text() == GENERATED[page](), "run: python docs/generate.py"


def test_every_command_and_option_is_documented():
    manual = "".join(
        (DOCS / f"{page}.md").read_text() for page in ("commands", "ingesting", "scaling")
    )
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`tailwh {name}" in manual
        for flag in (flag for option in command.params for flag in option.opts if flag[0] == "-"):
            assert re.search(f"[` ]{flag}\\b", manual), flag


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_cookbook(undisturbed):
    kept, words, min_k, own = (
        undisturbed.sql(sql).filter(run="small-mixed") for sql in examples("cookbook.md", "sql")
    )
    tokens = contents(undisturbed, "tokens", "run = 'small-mixed'")
    documents = tokens.partition_by("doc")
    perplexities = np.array([np.exp(-rows["gold_logprob"].mean()) for rows in documents])
    assert kept["perplexity"].to_list() == pytest.approx(
        perplexities[perplexities <= np.median(perplexities)]
    )
    assert words["bits"].sum() == pytest.approx(-tokens["gold_logprob"].sum() / np.log(2))
    scores = [
        ((rows["gold_logprob"] + rows["entropy"]) / rows["varentropy"].sqrt()).sort()
        for rows in documents
    ]
    assert min_k["min_k"].to_list() == pytest.approx(
        [z[: max(1, len(z) // 5)].mean() for z in scores]
    )
    excess = (tokens["gold_rank"] > 10).mean() - (tokens["sample_rank"] > 10).mean()
    assert own["ci_low"].item() < own["mean"].item() == pytest.approx(excess)


def test_the_python_example(wh, small):
    (example,) = examples("commands.md", "python")
    exec(example.replace('"gpt2"', repr(small)))
    assert wh.sql("SELECT text FROM documents ORDER BY doc")["text"][1] == "And a second."
