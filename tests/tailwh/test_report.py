"""The report, in a real browser: its opening, its contents, its tables and its cases."""

import io
import re
from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from browser import DESK, PHONE, opened
from matplotlib.image import imread

import tailwh
from tailwh.report import cases, contents, study
from tailwh.warehouse.sql import analyses

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=\"document.title='hacked'\"> <!-- "
SAMPLERS = ["pure", "temperature=0.2", "temperature=0.1", "top_k=100"]
TEXTS = [MARKUP + tiny.PROSE[start : start + 100] for start in range(0, 2100, 100)]


@pytest.fixture(scope="module")
def studied(tmp_path_factory, small, other):
    """A model with an oracle, and its samples with a judge."""
    warehouse = tailwh.connect(tmp_path_factory.mktemp("studied"))
    warehouse.ingest(small, TEXTS, oracle=other)
    options = {"prompt_tokens": 8, "new_tokens": 10, "keep": "none"}
    warehouse.generate(small, TEXTS, sampler=SAMPLERS, judge=other, **options)
    return warehouse


@pytest.fixture(scope="module")
def report(studied):
    return study.make_report(studied._service, None).html


def test_the_first_screen_says_what_was_measured_and_found(studied, report):
    page = opened(report)
    measured, tokens = " ".join(page.texts(".measured li")), studied.runs()["tokens"].max()
    assert (
        f"small and other read 21 documents from a list in Python, with {tokens:,} tokens"
        in measured
    )
    assert "other-memory is the oracle of small-memory" in measured
    assert "continued 21 prompts" in measured and all(name in measured for name in SAMPLERS)
    assert "by other as the judge" in measured
    assert "small-memory-real holds the text that really followed" in measured
    assert page.get("$('.answer').getBoundingClientRect().bottom") < DESK[1]
    assert not re.search(
        r"\b(tail|head|mass|entropy|excess)\b", page.texts(".opening")[0].split("numbers behind")[0]
    )
    open_questions = page.texts(".verdicts div:has(.undecided)")
    assert any(re.search(r"needs about \d+× the data", cell) for cell in open_questions)
    assert (page.get("document.title") != "hacked") and not page.texts("img[src=x]")


@pytest.mark.parametrize("size", [DESK, PHONE])
def test_the_contents_stay_in_reach(report, size):
    page = opened(report, size)
    assert page.get("document.documentElement.scrollWidth") <= size[0]
    assert page.get("$$('a').every(link => link.hash == '#top' || $(link.hash))")
    for words, target in (("Choose a sampler", "#generation_quality"), ("What was found", "h1")):
        if size == PHONE:
            page.click(".contents")
        links = page.get("$$('nav a').map(link => link.textContent)")
        page.click("nav a", links.index(words))
        top = f"$('{target}').getBoundingClientRect().top"
        until(page, f"0 <= {top} && {top} < innerHeight")
        assert page.get("$('nav').checkVisibility()") == (size == DESK)
    assert len(links) <= 16


def test_captions_agree_with_their_tables_and_explain_each_gap(report):
    sections = opened(report).run("""
        for (const details of $$('details')) details.open = true;
        return $$('section').map(section => {
          const texts = selector => [...section.querySelectorAll(selector)].map(e => e.textContent);
          const box = section.querySelector('.scroll'), fits = box.scrollWidth <= box.clientWidth;
          return [section.id, texts('.caption').join(' '), texts('th, .shared').join(' '), fits];
        });""")
    assert len(sections) > 30
    for name, caption, shown, fits in sections:
        assert fits, name
        sentences = re.split(r"(?<=\.) ", caption)
        assert max(Counter(sentences).values()) == 1, name
        explained = {sentence.partition(" ")[0] for sentence in sentences}
        assert explained & {*analyses.built_in()[name].columns} <= {*shown.split()}, name
        assert "gap" not in shown.split() or re.search(r"(?i)(above|below|under) 0", caption), name


def test_a_phone_keeps_the_names_beside_the_verdicts(report):
    before, after, moved = opened(report, PHONE).run("""
        const box = $('.verdicts');
        const left = () => box.querySelector('td b').getBoundingClientRect().left;
        const before = left();
        box.scrollLeft = 1000;
        return [before, left(), box.scrollLeft];""")
    assert before == after and moved > 100


def test_pictures_follow_the_dark_mode(report):
    page, lightness = opened(report), []
    for dark in (False, True):
        page.resize(DESK, dark)
        box = page.run(
            "$('img').scrollIntoView(); return $('img').getBoundingClientRect().toJSON()"
        )
        pixels = imread(io.BytesIO(page.screenshot()))[..., :3]
        picture = pixels[2 : int(box["bottom"]), int(box["left"]) + 1 : int(box["right"])]
        assert np.median(picture) == pytest.approx(np.median(pixels), abs=0.01)
        lightness.append(np.median(picture))
    assert lightness[0] > 0.9 and lightness[1] < 0.2


def test_the_gain_can_be_read_off_the_picture(studied):
    gain = studied.query("gain_over_temperature").row(0, named=True)
    excess = studied.query("generation_quality").filter(run=gain["run"])["excess"].item()
    axes = studied.plot("generation_quality").axes[0]
    solid, dotted = (line for line in axes.lines if len(line.get_xdata()) > 10)
    assert np.interp(gain["sampler_entropy"], *solid.get_data()) - excess == pytest.approx(
        gain["gain"], abs=1e-3
    )
    assert (solid.get_linestyle(), dotted.get_linestyle()) == ("-", ":")


def test_a_case_opens_at_its_token(studied, report):
    page = opened(report)
    doc, pos = (
        studied.query("worst_positions", runs=["small-memory", "other-memory"])
        .select("doc", "pos")
        .row(0)
    )
    page.click("#worst_positions button")
    assert page.texts("dialog code") == [
        f"tailwh show small-memory {doc} --against other-memory --at {pos}"
    ]
    assert page.get("viewer.tokens[viewer.chosen].pos") == pos and len(page.texts(".guesses")) == 2
    page.press("n")
    assert "2nd largest KL" in page.texts(".place")[0]


def test_a_disagreement_opens_at_its_marked_passage_with_the_same_sign(studied, report):
    page = opened(report)
    rows = studied.query("disagreements", runs=["small-memory", "other-memory"])
    assert len(rows) == 10
    for number, row in enumerate(rows.iter_rows(named=True)):
        page.click("#disagreements button", number)
        marked = "".join(page.texts(".columns > :first-child .marked"))
        assert marked.replace("·", " ").strip() == row["passage"] and page.texts(".chosen.marked")
        own = page.get("viewer.tokens.filter(token => token.marked).map(token => token.difference)")
        assert sum(own) == pytest.approx(row["diff"], abs=1e-3)
        assert page.get("viewer.tokens[viewer.chosen].difference") * row["diff"] > 0
        page.press("Escape")
        until(page, "!history.state")


def until(page, condition):
    """The history and the wheel act a little later."""
    page.run(
        f"for (let n = 0; n < 600 && !({condition}); n++) await new Promise(requestAnimationFrame)"
    )
    assert page.get(condition)


def test_going_back_closes_a_case_and_the_wheel_scrolls_only_that(report):
    page = opened(report, (1280, 400))
    page.click("nav a", 3)
    until(page, "scrollY > 0")
    page.click("#confident_errors button")
    place = page.get("scrollY")
    for _ in range(3):
        page.wheel(640, 30, 400)
    until(page, "$('dialog').scrollTop > 0")
    page.wheel(5, 200, 400)
    assert page.get("scrollY") == place > 5000
    page.run("history.back()")
    until(page, "!$('dialog').open && history.scrollRestoration == 'auto'")
    page.settle()
    assert page.get("scrollY") == place


@pytest.fixture
def opening(wh, monkeypatch):
    """Makes a report of only these analyses, and returns its title, its opening and its parts."""

    def make(*names):
        places = contents.places
        monkeypatch.setattr(
            contents, "places", lambda all: places(a for a in all if a.name in names)
        )
        monkeypatch.setattr(study._Report, "draw", lambda *_: None)
        page = opened(study.make_report(wh._service, None).html)
        assert page.get("$('.verdicts').getBoundingClientRect().bottom") < DESK[1]
        assert page.get("$('section').id") == names[0]
        return page.get("document.title"), " ".join(page.texts(".opening")[0].split())

    return make


def test_versions_of_a_model_open_with_their_kl(wh, small, opening):
    wh.ingest(tiny.make_model(seed=1), TEXTS, tokenizer=small, oracle=small, name="b", keep="none")
    title, text = opening("divergence")
    kl = wh.query("divergence").filter(metric="kl")["mean"].item()
    assert (
        title == "How far is each model from its reference?"
        and "b-small is the oracle of b" in text
    )
    assert float(re.search(r"KL divergence is (\S+) for b", text)[1]) == pytest.approx(kl, rel=0.01)


def test_an_import_opens_with_the_engines_difference(wh, small, opening):
    ids = tiny.encode(tiny.byte_tokenizer(), tiny.PROSE[:60])
    own = tiny.make_model()(torch.tensor([ids])).logits[0, 1:-1].detach().log_softmax(1)
    values = (own[range(len(own)), ids[2:]] - 0.25).tolist()
    record = {"prompt_token_ids": ids[:2], "token_ids": ids[2:], "logprobs": values}
    wh.import_run([record], tokenizer=small, name="served")
    wh.ingest(small, "run:served", name="here")
    _, text = opening("mismatch", *cases.LISTS)
    assert "imported as served for 1 document" in text and "mean of 0.25 for here" in text
    assert "judge" not in text


def test_checkpoints_open_with_their_loss(wh, small, opening):
    for step in (1, 2):
        model = tiny.make_model(seed=step)
        wh.ingest(
            model, TEXTS[:3], tokenizer=small, name=f"s{step}", label={"step": step}, keep="none"
        )
    title, text = opening("scaling")
    assert "in training" in title and re.search(r"from \S+ at step 1 to \S+ at step 2", text)


@pytest.fixture
def likes_x():
    """A model that gives x 0.6, y 0.3 and the other tokens 0.1, as keywords for a job."""
    tokenizer = tiny.byte_tokenizer()
    probs = torch.full((len(tokenizer),), 0.1 / (len(tokenizer) - 2))
    probs[tiny.encode(tokenizer, "xy")] = torch.tensor([0.6, 0.3])
    return {
        "model": lambda ids: probs.log().expand(*ids.shape, -1),
        "tokenizer": tokenizer,
        "name": "m",
    }


def test_minimal_pairs_open_with_their_accuracy_and_what_would_decide(wh, likes_x, opening):
    pairs = [{"good": "xy"[n >= 15] + str(n), "bad": "yx"[n >= 15] + str(n)} for n in range(25)]
    wh.ingest(corpus=pairs, good_field="good", bad_field="bad", **likes_x)
    _, text = opening("minimal_pairs")
    assert "is 60.0% for m" in text and "cannot tell" in text
    assert re.search(r"about \d+ times as many pairs \(\d{3}\)", text)


def test_multiple_choice_opens_with_its_accuracy(wh, likes_x, opening):
    records = [{"q": f"{n}\n", "c": ["x", "y"], "a": "AB"[n >= 32]} for n in range(40)]
    wh.ingest(corpus=records, prompt_field="q", choices_field="c", answer_field="a", **likes_x)
    _, text = opening("multiple_choice", "valid_answers", "hypotheses")
    assert (
        "80 possible answers" in text
        and "is 80.0% for m" in text
        and "better than guessing" in text
    )


def test_valid_answers_open_with_their_precision(wh, likes_x, opening):
    records = [{"q": f"{n}\n", "c": ["x", "y"]} for n in range(20)]
    wh.ingest(corpus=records, prompt_field="q", choices_field="c", **likes_x)
    _, text = opening("valid_answers", "multiple_choice")
    assert "is 90.0% for m" in text and "The largest gain is" in text


def test_labelled_documents_open_with_their_separation(wh, likes_x, opening):
    records = [{"text": "yx"[n % 2] * (3 + n // 2), "label": n % 2} for n in range(44)]
    wh.ingest(corpus=records, **likes_x)
    other_labels = [record | {"label": n % 3} for n, record in enumerate(records)]
    wh.ingest(corpus=other_labels, **likes_x | {"name": "three classes"})
    _, text = opening("separation")
    assert "in m, has an AUC of 1.00" in text and "Length alone" not in text


def test_graded_samples_open_with_their_share_of_right_ones(wh, likes_x, opening):
    prompts = [{"q": str(n), "answer": "x"} for n in range(40)]
    options = {"prompt_field": "q", "new_tokens": 1, "sampler": ["pure", "greedy"]}
    wh.generate(likes_x.pop("model"), prompts, **options, **likes_x)
    _, text = opening("answers")
    assert "to 100.0% for m-greedy" in text and "m-greedy is clearly better than" in text


def test_samples_open_with_truncation_against_temperature(studied, monkeypatch):
    runs = studied.runs().filter(role="scored")["run"]
    chosen = [run for run in studied.runs()["run"] if run not in runs]
    places = contents.places
    monkeypatch.setattr(
        contents, "places", lambda all: places(a for a in all if a.name == "hypotheses")
    )
    page = opened(study.make_report(studied._service, chosen).html)
    assert "a lower temperature?" in page.get("document.title")
    assert "small-memory-top_k=100" in page.texts(".answer")[0]
