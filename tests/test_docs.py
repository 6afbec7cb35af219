import copy
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import typer
from gguf_files import quantisable_model, write_gguf
from support import ROOT, contents, require_llama

from tailwh.cli import app

DOCS = ROOT / "docs"
HERE_DOCUMENT = re.compile(r"cat > (\S+) <<'(\w+)'\n(.*?\n)\2\n", re.DOTALL)
GENERATED = runpy.run_path(str(DOCS / "generate.py"))["PAGES"]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", GENERATED)
def test_reference_pages_are_current(page):
    assert (DOCS / page).read_text() == GENERATED[page](), "run: python docs/generate.py"


def test_every_command_and_option_is_documented():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`tailwh {name}" in manual
        for flag in (flag for option in command.params for flag in option.opts if flag[0] == "-"):
            assert re.search(f"[` ]{flag}\\b", manual), flag


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.rglob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_cookbook(undisturbed):
    words, rule, own = (
        undisturbed.sql(sql).filter(run="small-mixed") for sql in examples("cookbook.md", "sql")
    )
    stored = undisturbed.sql("FROM words WHERE run = 'small-mixed' ORDER BY doc, word_pos")
    assert words["previous_bits"][1] == pytest.approx(stored["corrected_surprisal"][0] / np.log(2))
    cuts = []
    for levels, counts in undisturbed.sql(
        "SELECT logprobs, counts FROM spectra WHERE run = 'small-mixed'"
    ).rows():
        logprob = np.array(levels) / 0.8
        logprob -= np.log(np.exp(logprob) @ counts)
        mass = np.exp(logprob) * counts
        cuts.append(mass[logprob < mass @ logprob - 2].sum())
    assert rule["model_cut"].item() == pytest.approx(np.mean(cuts), abs=0.002)
    tokens = contents(undisturbed, "tokens", "run = 'small-mixed'")
    excess = (tokens["gold_rank"] > 10).mean() - (tokens["sample_rank"] > 10).mean()
    assert own["ci_low"].item() < own["mean"].item() == pytest.approx(excess)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Tiny models in folders that have the real ones' names, which a folder comes before."""
    root = tmp_path_factory.mktemp("stand-ins")
    names = [
        "distilgpt2",
        "gpt2",
        "HuggingFaceTB/SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "gpt-neo-125m",
    ]
    for seed, name in enumerate(names):
        tokenizer = copy.deepcopy(tiny.byte_tokenizer())
        if name.endswith("Instruct"):
            tokenizer.chat_template = (
                "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
            )
        tiny.save(
            root / name,
            tiny.make_model(seed=seed, **tiny.SIZE, max_position_embeddings=256),
            tokenizer,
        )
    shutil.copytree(root / "distilgpt2", root / "distilbert/distilgpt2")
    shutil.copytree(DOCS / "guides/data", root / "docs/guides/data")
    rollouts = root / "docs/guides/data/rollouts.jsonl"
    rollouts.write_text(
        re.sub(r"(?<![.\d-])\d+(?=[,\]])", lambda m: str(int(m[0]) % 400), rollouts.read_text())
    )
    (root / "article.txt").write_text(tiny.PROSE[:2400])
    (root / "test.jsonl").write_text('{"question": "1 + 2?", "answer": "So\\n#### 3"}\n')
    (root / "gguf").mkdir()
    for kind in ("F16", "Q8_0", "Q4_0"):
        write_gguf(root / f"gguf/smol-{kind}.gguf", quantisable_model(), kind=kind)
    for step in (0, 100, 1000):
        tiny.make_model(seed=step).save_pretrained(root / f"out/checkpoint-{step}")
    shutil.copytree(root / "gpt2", root / "pythia-31m")
    return root


def run_commands(cli, script):
    for path, _, text in re.findall(HERE_DOCUMENT, script):
        Path(path).write_text(text)
    script = re.sub(HERE_DOCUMENT, "", script).replace("\\\n", " ")
    for command in re.split("^tailwh ", script, flags=re.MULTILINE)[1:]:
        arguments = shlex.split(command, comments=True)
        result = cli(*arguments)
        assert not result.status, (command, result.err)
        assert "No rows" not in result.err, command


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["tutorial.md", *(f"guides/{p.name}" for p in DOCS.glob("guides/*.md"))]
)
def test_a_guides_commands_run(page, cli, wh, stand_ins, tmp_path, monkeypatch):
    monkeypatch.setattr("tailwh.ingest.corpus.memory._DEMO_CHARACTERS", 900)
    if "quantisation" in page:
        require_llama()
    shutil.copytree(stand_ins, tmp_path, symlinks=True, dirs_exist_ok=True)
    for language, code in re.findall(
        "```(sh|python)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL
    ):
        exec(code, {}) if language == "python" else run_commands(cli, code)
    assert set(wh.runs()["status"]) == {"complete"}


@pytest.mark.slow
@pytest.mark.parametrize("page", ["commands.md", "distributions.md", "generating.md"])
def test_the_python_examples(page, wh, stand_ins, tmp_path):
    shutil.copytree(stand_ins, tmp_path, symlinks=True, dirs_exist_ok=True)
    for example in examples(page, "python"):
        exec(example, {})
    assert set(wh.runs()["status"]) == {"complete"}
