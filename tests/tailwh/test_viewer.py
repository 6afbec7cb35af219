"""The viewer, in a real browser and in the terminal."""

import json
import re
from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from browser import DESK, PHONE, opened
from chats import chat_model, chat_tokenizer, said

import tailwh
from tailwh.report.cuts import RULES, Cut, cut_positions

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=\"document.title='hacked'\"> <!-- "
POSITION = "viewer.tokens[viewer.chosen].pos"
COLOURS = (
    "$$('.text')[0].querySelectorAll('.token').values().map(t => t.style.background).toArray()"
)


@pytest.fixture(scope="module")
def paired(tmp_path_factory, small):
    """A model and a rounded copy of it. Also a run without spectra, and two after prompts."""
    root, rounded = tmp_path_factory.mktemp("paired"), tiny.make_model()
    for weight in rounded.parameters():
        weight.data = (weight.data * 20).round() / 20
    warehouse = tailwh.connect(root / "warehouse")
    texts = [MARKUP + tiny.PROSE[:300], "to 京都 🙂", tiny.PROSE[:1500]]
    warehouse.ingest(tiny.save(root / "rounded", rounded), texts, oracle=small, name="a")
    warehouse.ingest(small, texts[:2], keep="none", name="bare")
    return warehouse


def test_the_sliders_agree_with_the_sql(paired):
    settings = opened(paired.show("a", 0).html).run("""
        const set = (name, value) => {
          const control = Object.assign($(`[name=${name}]`), {value});
          control.dispatchEvent(new Event(name === 'rule' ? 'change' : 'input'));
        };
        return [1, 0.6, 1.4].flatMap(heat => Object.keys(THRESHOLDS).map(rule => {
          set('temperature', heat);
          set('rule', rule);
          set('threshold', +$('[name=threshold]').value + (heat > 1));
          const kept = viewer.tokens.map(t => viewer.tempered(t).kept(rule, viewer.cut.threshold));
          const struck = viewer.tokens.filter((_, n) => viewer.sides[0].spans[n].matches('.cut'));
          const tally = viewer.sides[0].tally.textContent;
          return {...viewer.cut, kept, struck: struck.map(token => token.pos), tally};
        }));""")
    assert {one["rule"] for one in settings} == set(RULES)
    service, last = paired._service, len(settings[0]["kept"]) - 1
    session = service.session(["a"])
    for heat in (1, 0.6, 1.4):
        own = [one for one in settings if one["temperature"] == heat]
        listed = ", ".join(
            f"{{rule: '{s['rule']}', threshold: {json.dumps(s['threshold'])}::DOUBLE}}" for s in own
        )
        exact = paired.sql(f"""
            WITH here AS (
                SELECT *, [{listed}] AS settings
                FROM spectral(['a'], exact := true, positions := NULL) WHERE doc = 0
            )
            FROM truncated('here', {heat}) ORDER BY pos""")
        for one in own:
            rows = exact.filter(rule=one["rule"])
            assert one["struck"] == rows.filter("gold_cut")["pos"].to_list(), one["rule"]
            assert one["tally"].startswith(f"{len(one['struck'])} of {len(rows)}")
            assert [kept["size"] for kept in one["kept"]] == rows["kept_size"].to_list(), one[
                "rule"
            ]
            np.testing.assert_allclose(
                [k["cutMass"] for k in one["kept"]], rows["cut_mass"], atol=1e-5
            )
    cut = Cut(one["rule"], one["threshold"], heat)
    assert sorted(cut_positions(service, session, "a", 0, 0, last, cut)) == one["struck"]


def largest(warehouse, view, column):
    rows = warehouse.sql(f"FROM {view} WHERE run = 'a' AND doc = 0 ORDER BY {column} DESC")
    return rows["pos"].to_list()


def walk(page, *keys):
    """Returns the chosen position after each key."""
    return [page.press(key) or page.get(POSITION) for key in keys]


def test_two_runs_open_at_a_position_and_keys_find_the_largest(paired):
    page, order = (
        opened(paired.show("a", 0, against="a-small", at=40).html),
        largest(paired, "pairs", "kl"),
    )
    tops = paired.sql("SELECT top1_mass FROM tokens WHERE doc = 0 AND pos = 40 ORDER BY run")
    firsts = page.get("$$('.guesses').map(table => +table.rows[0].cells[1].textContent)")
    assert firsts == pytest.approx(tops["top1_mass"][:2].to_list(), rel=0.01)
    assert (page.get(POSITION), page.get("$$('circle').length")) == (40, 2)
    assert walk(page, "ArrowRight", "n", "n", "n", "p") == [41, *order[:3], order[1]]


def test_another_colour_starts_again_at_its_largest(paired):
    page, order = opened(paired.show("a", 0).html), largest(paired, "tokens", "entropy")
    walk(page, "n", "n")
    page.set("by", "entropy")
    assert walk(page, "n") == order[:1] and "the largest entropy" in page.texts(".place")[0]
    assert walk(page, "n") == order[1:2] and "the 2nd largest entropy" in page.texts(".place")[0]


def test_the_keys_work_wherever_the_focus_is(paired):
    page, order = opened(paired.show("a", 0, at=5).html), largest(paired, "tokens", "-gold_logprob")
    page.click(".guesses td")
    assert walk(page, "n", "n") == order[:2]
    page.set("rule", "top_k")
    assert walk(page, "n", "p") == [order[2], order[1]]
    assert page.get("$('[name=rule]').value") == "top_k"


def test_parts_of_a_character_are_told_apart(paired, cli):
    page, spellings = opened(paired.show("a", 1).html), tiny.byte_tokenizer().convert_ids_to_tokens
    number = page.texts(".token").index("京")
    for place, byte in enumerate("京".encode(), 1):
        page.click(".token", number)
        assert f"byte {place} of the 3 in “京”" in page.texts(".part")[0]
        assert f"“\\x{byte:x}” has probability" in page.texts(".details")[0]
    guesses = page.get("viewer.tokens.flatMap(token => token.guesses)")
    # Byte-level BPE writes the bytes from A1 to FF, but for AD, as those code points.
    high = {id: ord(s) for id, *_ in guesses if len(s := spellings(id)) == 1 and "¡" <= s <= "ÿ"}
    assert len(high) > 10 and all(t == f"\\x{high[id]:x}" for id, t, _ in guesses if id in high)
    result = cli(
        "show", "a", 1, "--at", page.get(POSITION), "--warehouse", paired._service.store.root
    )
    assert "byte 3 of the 3 in “京”" in result.err and "\N{REPLACEMENT CHARACTER}" not in result.err


def test_only_the_real_token_is_marked_among_parts_of_characters(wh):
    """The model's ten guesses are single bytes of 京都, which are all stored with one text."""
    tokenizer = tiny.byte_tokenizer()
    logits = torch.zeros(len(tokenizer)).index_fill(
        0, torch.tensor(tiny.encode(tokenizer, "京都🙂")), 5
    )
    wh.ingest(lambda ids: logits.expand(*ids.shape, -1), ["京都"], tokenizer=tokenizer, name="r")
    page = opened(wh.show("r", 0, at=2).html)
    assert page.texts(".real td:first-child") == ["\\xac"]
    assert len(set(page.texts(".guesses td:first-child"))) == 10


def test_colours_and_differences_follow_the_temperature_and_kl_says_that_it_does_not(paired):
    page = opened(paired.show("a", 0, against="a-small", at=40, by="surprisal").html)
    before = page.get(COLOURS)
    page.set("temperature", 0.1)
    assert page.get(COLOURS) != before and "at temperature 0.1" in page.texts(".legend")[0]
    costs = paired.sql("""
        WITH here AS (FROM spectral(['a', 'a-small'], exact := true, positions := NULL))
        SELECT gold_cost FROM tempered('here', 0.1) WHERE doc = 0 AND pos = 40 ORDER BY stratum.run
    """)["gold_cost"]
    place = page.texts(".place")[0]
    shown = float(re.search(r"difference at temperature 0.1 is (\S+)\.$", place.strip())[1])
    assert shown == pytest.approx(costs[0] - costs[1], rel=0.01)
    assert "KL at temperature 1 is" in place
    page.set("by", "kl")
    assert "does not follow the slider" in page.texts(".legend")[0]


@pytest.mark.parametrize("by", ["kl", "difference"])
def test_the_colours_of_a_pair_tell_its_tokens_apart(paired, by):
    counts = Counter(opened(paired.show("a", 2, against="a-small", by=by).html).get(COLOURS))
    assert len(counts) >= 6 and max(counts.values()) < 0.4 * counts.total()


def test_a_run_without_spectra_says_what_it_lacks(paired):
    page = opened(paired.show("bare", 0).html)
    assert "needs spectra" in page.texts(".curve")[0] and not page.texts("[name=temperature]")
    page.set("rule", "top_k")
    cut = paired.sql("FROM tokens WHERE run = 'bare' AND doc = 0 AND gold_rank > 50")
    assert len(page.texts(".token.cut")) == len(cut) > 0
    page = opened(paired.show("a", 0, against="bare").html)
    page.set("temperature", 0.5)
    assert "bare has no spectra" in page.texts(".legend")[0]
    assert "difference at temperature 1 is" in page.texts(".place")[0]


@pytest.mark.parametrize("by", ["kl", "surprisal"])
def test_a_phone_shows_the_guesses_with_the_text(paired, by):
    page = opened(paired.show("a", 2, against="a-small", by=by).html, PHONE)
    bottoms = page.get("$$('.guesses').map(table => table.rows[4].getBoundingClientRect().bottom)")
    assert len(bottoms) == 2 and max(bottoms) < PHONE[1]
    assert page.get("document.documentElement.scrollWidth") == PHONE[0]


def test_every_token_can_be_read_in_the_dark_and_in_the_light(paired):
    page, grounds = opened(paired.show("a", 2, against="a-small").html), []
    for dark, by in ((False, "kl"), (False, "difference"), (True, "kl"), (True, "difference")):
        page.resize(DESK, dark)
        page.set("by", by)
        styles = "$$('.legend span, body').map(getComputedStyle)"
        pairs = page.get(f"{styles}.map(style => [style.color, style.backgroundColor])")
        for low, high in (sorted(map(luminance, pair)) for pair in pairs):
            assert (high + 0.05) / (low + 0.05) > 4
        grounds.append(luminance(pairs[0][1]) < 0.5)
    assert grounds == [False, False, True, True]


def luminance(colour):
    channels = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    return float(channels**2.2 @ [0.2126, 0.7152, 0.0722])


def test_the_terminal_has_the_same_comparison(paired, cli):
    def show(*options):
        return cli("show", "a", 0, "--warehouse", paired._service.store.root, *options)

    pos = paired.sql("SELECT arg_max(pos, kl) FROM pairs WHERE doc = 0").item()
    listed = show("--against", "a-small").err.split("differences:")[1].splitlines()[3:5]
    assert [line.split()[0] for line in listed] == [str(pos)] * 2 and "a-small" in listed[1]
    result = show("--against", "a-small", "--by", "difference", "--at", 70, "--span", 9)
    assert "Positions 66 to 74" in result.err and result.out.count("⟦") == 1
    show("--by", "kl").refused("--against")
    show("--at", 9999).refused("no row at position 9999")


def test_roles_are_visible_and_other_tokens_stand_side_by_side(wh):
    records = [{"messages": said("Why so?", "Because it is.", "And?", "No more.")}]
    for kind in ("bytes", "sentencepiece"):
        wh.ingest(chat_model(), records, tokenizer=chat_tokenizer(kind), name=kind)
    assert wh.query("by_document", runs="bytes")["opening"].item().startswith("Because it is.")
    page = opened(wh.show("bytes", 0, against="sentencepiece").html)
    for text in page.texts(".text"):
        assert re.search(r"user↵\nWhy so\?.*assistant, message 1Because.*message 3No", text, re.S)
    assert "different tokens" in page.texts(".remark")[0]
    # Each token of the second run can be chosen, though one of the first's holds several.
    second = ".columns > :last-child .token"
    for number in range(6):
        page.click(second, number)
        assert page.get(f"$$('{second}').indexOf($('{second}.chosen'))") == number
        ours, theirs = page.texts(".chosen")
        assert theirs[0] in ours


def test_a_sample_and_an_import_say_what_they_are(wh, small):
    wh.generate(small, ["A name is"], sampler="temperature=0.5", new_tokens=12, name="s")
    run = wh.runs().filter(role="generated")["run"].item()
    page = opened(wh.show(run, 0).html)
    assert page.texts(".role") == ["prompt", "sample"] and page.texts(".unscored") == ["A name is"]
    assert "the sampler temperature=0.5" in page.texts(".remark")[0]

    ids = tiny.encode(tiny.byte_tokenizer(), tiny.PROSE[:60])
    logits = tiny.make_model()(torch.tensor([ids])).logits[0, 1:-1].detach()
    values = (logits / 0.5).log_softmax(1)[range(len(logits)), ids[2:]]
    record = {"prompt_token_ids": ids[:2], "token_ids": ids[2:], "logprobs": values.tolist()}
    wh.import_run([record], tokenizer=small, temperature=0.5, name="served")
    page = opened(wh.show("served", 0).html)
    assert "was imported" in page.texts(".remark")[0] and not page.texts("[name=rule]")
    assert page.texts("[name=by] option") == ["surprisal"]
    wh.ingest(small, "run:served", name="here")
    page = opened(wh.show("served", 0, against="here").html)
    differences = page.get(
        "viewer.tokens.map((_, n) => viewer.figure('difference', viewer.sides[0], n))"
    )
    assert len(differences) == len(values) and np.abs(differences).max() < 0.01
    assert "difference at temperature 0.5" in page.texts(".place")[0]


def test_the_same_tokens_after_two_prompts_stand_together(wh, small):
    text = " " + tiny.PROSE[:80]
    for name, prompt in (("short", "Say:"), ("long", tiny.PROSE[100:160])):
        wh.ingest(small, [{"p": prompt, "text": text}], prompt_field="p", name=name)
    wh.pair("short", "long")
    page = opened(wh.show("short", 0, against="long").html)
    assert page.texts(".unscored") == ["Say:", tiny.PROSE[100:160]]
    kl = wh.sql("SELECT kl FROM pairs ORDER BY pos")["kl"].to_list()
    assert page.get("viewer.tokens.map(token => token.kl)") == pytest.approx(kl)
    assert len(set(page.texts(".chosen"))) == 1 and len(page.texts(".chosen")) == 2


def test_the_same_replies_to_other_questions_stand_together(wh):
    for name, question in (("short", "Why?"), ("long", "And why should that be so?")):
        records = [{"messages": said(question, "Because it is.", question, "No more.")}]
        wh.ingest(chat_model(), records, tokenizer=chat_tokenizer("bytes"), name=name)
    page = opened(wh.show("short", 0, against="long").html)
    assert ["should" in text for text in page.texts(".text")] == [False, True]
    short, long = (
        wh.sql(f"SELECT gold_logprob FROM tokens WHERE run = '{run}' ORDER BY pos").to_series()
        for run in ("short", "long")
    )
    shown = page.get("viewer.tokens.map(token => token.difference)")
    assert shown == pytest.approx((long - short).to_list()) and any(shown)
