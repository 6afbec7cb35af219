"""Word tables, and the correction for word boundaries."""

import csv
import io
import itertools
import json
import shlex
import shutil

import numpy as np
import polars as pl
import pytest
import tiny
import torch
import transformers
from scipy.special import log_softmax, logsumexp
from support import ROOT
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tailwh import TailwhError

SCORES = ["surprisal", "corrected_surprisal", "entropy"]
TOKENIZERS = {"bytes": tiny.byte_tokenizer, "sentencepiece": tiny.sentencepiece_tokenizer}
STORIES = [
    "The horse raced past the barn fell.",
    "né 🙂 the name is bound",
    "Yes",
    tiny.PROSE[:150],
]
ROWS = [
    {"item": item, "word": word, "rt": 300 + zone}
    for item, story in enumerate(STORIES)
    for zone, word in enumerate(story.split())
]
BY_ITEM = {"word_field": "word", "group_field": "item"}


def by_hand(model, tokenizer, text, prompt="", context=64, stride=64):
    """Each word's three scores, from the model's own forward pass."""
    pinned = tokenizer.bos_token_id is not None
    start = tokenizer.bos_token_id if pinned else tokenizer.eos_token_id
    ids = [start, *tiny.encode(tokenizer, prompt + text)]
    logits = [row for row, _ in tiny.own_logits(model, ids, context, stride, pinned)]
    # What follows the text is predicted in the last window, or in a new one if that is full.
    last = [start, *ids[-context:][1:]] if pinned else ids[-context:]
    with torch.no_grad():
        logits.append(model(torch.tensor([last])).logits[0, -1].numpy())
    logprobs = log_softmax(np.array(logits, np.float64), axis=1)
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    spaced = np.zeros(logprobs.shape[1], bool)
    spaced[: len(pieces)] = [piece.startswith(("Ġ", "▁", "<0x20>")) for piece in pieces]
    boundary = spaced | (np.arange(len(spaced)) == tokenizer.eos_token_id)
    first = len(tiny.encode(tokenizer, prompt))
    edges = [first, *(at for at in range(first + 1, len(ids) - 1) if spaced[ids[at + 1]])]
    for low, high in itertools.pairwise([*edges, len(ids) - 1]):
        surprisal = -sum(logprobs[at, ids[at + 1]] for at in range(low, high))
        before = logsumexp(logprobs[low, boundary if spaced[ids[low + 1]] else ~spaced])
        after = logsumexp(logprobs[high, boundary])
        yield surprisal, surprisal + before - after, -np.exp(logprobs[low]) @ logprobs[low]


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize(
    ("context", "stride", "prompt"), [(64, 60, ""), (8, 3, "Read this:"), (5, 4, "")]
)
@pytest.mark.slow
def test_a_word_table_agrees_with_the_models_forward_pass(kind, context, stride, prompt, wh):
    model, tokenizer = tiny.make_model(), TOKENIZERS[kind]()
    rows = [row | {"lead": prompt} for row in ROWS] if prompt else ROWS
    options = {"prompt_field": "lead", "prompt_separator": " "} if prompt else {}
    (run,) = wh.ingest(
        model, rows, tokenizer=tokenizer, context=context, stride=stride, **BY_ITEM, **options
    )
    table = wh.words(run)
    assert table.columns == [*rows[0], *SCORES]
    assert table.drop(SCORES).to_dicts() == rows
    texts = [" " * bool(prompt) + story.strip() for story in STORIES]
    expected = [s for t in texts for s in by_hand(model, tokenizer, t, prompt, context, stride)]
    np.testing.assert_allclose(table.select(SCORES).to_numpy(), expected, atol=1e-3)


def two_letters(kind):
    """So few tokens that all short words can be listed."""
    space = "Ġ" if kind == "bytes" else "▁"
    pieces = ["<s>", "</s>", space, "a", "b", space + "a", space + "b", "."]
    backend = Tokenizer(
        models.BPE({p: i for i, p in enumerate(pieces)}, [(space, "a"), (space, "b")])
    )
    if kind == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
    )


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("place", ["first", "after a prompt", "across windows"])
@pytest.mark.slow
def test_only_corrected_probabilities_of_next_words_sum_to_at_most_one(kind, place, wh):
    model = tiny.make_model(**tiny.SIZE, vocab_size=8, tie_word_embeddings=False)
    with torch.no_grad():  # a model that likes letters, but expects a space where one is due
        model.transformer.ln_f.weight[0], model.transformer.ln_f.bias[0] = 0, 1
        model.lm_head.weight *= 0.3
        model.lm_head.weight[:, 0] = torch.tensor([-30, -2, -30, 1, 1, 0.5, 0.5, -30])
        model.lm_head.weight[5:7, 1] = 1
        model.transformer.wte.weight[[7] if kind == "bytes" else [0, 7], 1] = 100
    words = ["".join(w) for n in range(1, 7) for w in itertools.product("ab", repeat=n)]
    before = "" if place == "first" else "ab ba a. "
    records, options = [{"text": before + word} for word in words], {}
    if place == "after a prompt":
        records = [{"lead": before.strip(), "text": word} for word in words]
        options = {"prompt_field": "lead", "prompt_separator": " "}
    if place == "across windows":
        options = {"context": 4, "stride": 1}
    (run,) = wh.ingest(model, records, tokenizer=two_letters(kind), keep="none", **options)
    last = wh.words(run).group_by("doc").last()
    assert sorted(last["word"]) == sorted(words)
    assert 0.5 < np.exp(-last["corrected_surprisal"]).sum() <= 1
    assert np.exp(-last["surprisal"]).sum() > 1


@pytest.mark.slow
def test_one_command_gives_the_table_back(cli, wh, small, tmp_path):
    lines = [
        ["Story", "Word", "RT", "surprisal", "note"],
        ["01", "The", "350.50", "mine", ""],
        ["01", "", "", "1", 'a "b", c'],
        ["01", "old man", "NA", "2", ""],
        ["02", "NA", "007", "3", ""],
        ["03", "", "1", "4", ""],
        ["01", "again", "2", "5", ""],
    ]
    with open(tmp_path / "in.csv", "w", newline="") as file:
        csv.writer(file).writerows(lines)
    command = ["words", "--model", small, "--corpus", "in.csv", "--word-field", "word"]
    command += ["--group-field", "story"]
    done = cli(*command, "--unit", "bits", "--format", "csv")
    header, *rows = table = list(csv.reader(io.StringIO(done.out)))
    assert [row[:5] for row in table] == lines
    assert header[5:] == ["tailwh_surprisal", *SCORES[1:]]
    assert "Ours is tailwh_surprisal" in done.err
    assert [all(row[5:]) for row in rows] == [bool(row[1]) for row in rows]

    assert not cli(*command, "-o", "out.parquet").status
    nats = pl.read_parquet("out.parquet")
    assert nats.equals(wh.words("small-in"))
    bits = [[float(cell or "nan") for cell in row[5:]] for row in rows]
    np.testing.assert_allclose(nats[:, 5:].to_numpy() / np.log(2), bits)
    cli(*command, "--unit", "bans").refused("--unit")
    cli(*command, "-o", "in.csv").refused("is the corpus")


@pytest.mark.slow
def test_sentences_get_a_row_per_word_with_their_columns(cli, small, other, tmp_path):
    records = [{"item": n, "Sentence": text, "cond": "ab"[n % 2]} for n, text in enumerate(STORIES)]
    records.append({"item": 9, "Sentence": "", "cond": "a"})
    (tmp_path / "in.json").write_text(json.dumps(records))
    command = ["words", "--corpus", "in.json", "--text-field", "sentence", "--format", "json"]
    rows = cli(*command, "--model", small).rows()
    assert list(rows[0]) == [*records[0], "doc", "word_pos", "word", *SCORES]
    assert [(r["item"], r["Sentence"], r["cond"], r["word"]) for r in rows] == [
        (*record.values(), word)
        for record in records
        for word in record["Sentence"].split() or [None]
    ]
    model, tokenizer = tiny.make_model(), tiny.byte_tokenizer()
    expected = [s for story in STORIES for s in by_hand(model, tokenizer, story.strip())]
    found = [[row[name] for name in SCORES] for row in rows[:-1]]
    np.testing.assert_allclose(found[:-1], expected[:-1], atol=1e-3)
    both = cli(*command, "--model", small, "--model", other).rows()
    assert [row["run"] for row in both] == ["small-in"] * len(rows) + ["other-in"] * len(rows)


@pytest.mark.parametrize("first", ["a", "xqz"])
@pytest.mark.slow
def test_without_a_start_token_the_first_word_stays_unscored(first, wh, small):
    words = [first, "name", "is"]
    table = wh.ingest(small, [{"w": word} for word in words], word_field="w", bos=False)
    sentence = wh.ingest(small, [" ".join(words)], bos=False)
    for found in (wh.words(table).rename({"w": "word"}), wh.words(sentence)):
        assert found["word"].to_list() == words
        for name in SCORES:
            assert found[name].is_null().to_list() == [True, False, False]


def test_columns_of_any_type_come_back(wh, small):
    rows = [
        {"w": "a", "mixed": 1, "tags": ["x"], "big": 2**70, "none": None, "RT": 1, "rt": 2.5},
        {"w": "b", "mixed": "x", "tags": [], "big": 1, "none": None, "RT": 3, "late": {"k": 1}},
    ]
    table = wh.words(wh.ingest(small, rows, word_field="w")).drop(SCORES)
    assert table.columns == [*rows[0], "late"]
    assert table.rows() == [
        ("a", "1", ["x"], str(2**70), None, 1, 2.5, None),
        ("b", "x", [], "1", None, 3, None, {"k": 1}),
    ]


def test_an_infinity_leaves_its_column_numeric(wh, small):
    rows = [{"w": "a", "x": 1.5}, {"w": "b", "x": -np.inf}]
    assert wh.words(wh.ingest(small, rows, word_field="w"))["x"].to_list() == [1.5, -np.inf]


def test_a_token_limit_cuts_the_table_and_says_so(wh, small, capsys):
    rows = [*ROWS[:6], {"item": 0, "word": "", "rt": 1}]
    table = wh.words(wh.ingest(small, rows, max_tokens=6, **BY_ITEM))
    assert 0 < len(table) < 6
    assert table.drop(SCORES).to_dicts() == rows[: len(table)]
    assert "--max-tokens" in capsys.readouterr().err


def test_the_analysis_has_each_word_and_its_fields(wh, small):
    (run,) = wh.ingest(small, ROWS, **BY_ITEM)
    found = wh.query("word_surprisal", unit="bits")
    assert [json.loads(meta)["rt"] for meta in found["meta"]] == [row["rt"] for row in ROWS]
    np.testing.assert_allclose(found.select(SCORES) * np.log(2), wh.words(run).select(SCORES))
    with pytest.raises(TailwhError, match="nats or bits"):
        wh.query("word_surprisal", unit="bans")
    with pytest.raises(TailwhError, match="nats"):
        wh.words(run, unit="bans")


def test_single_words_as_documents_get_a_notice(wh, small, capsys):
    wh.ingest(small, ROWS, text_field="word")
    assert "--word-field" in capsys.readouterr().err
    wh.ingest(small, STORIES)
    assert "--word-field" not in capsys.readouterr().err


@pytest.mark.slow
def test_an_old_run_has_no_correction_but_a_notice_makes_a_new_one(cli, wh, folder, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1", folder)
    shutil.copytree(ROOT / "tests/fixtures/format-1-inputs", tmp_path, dirs_exist_ok=True)
    ask = ["query", "word_surprisal", "--run", "old-name", "--format", "json"]
    old = cli(*ask)
    assert {row["corrected_surprisal"] for row in old.rows()} == {None}
    before = set(wh.runs()["run"])
    command = old.err[old.err.index("tailwh ingest") :].splitlines()[0]
    assert not cli(*shlex.split(command)[1:]).status
    (ask[3],) = set(wh.runs()["run"]) - before
    new = cli(*ask)
    assert "lacks" not in new.err
    before, after = old.rows()[0], new.rows()[0]
    assert after["corrected_surprisal"] > 0
    assert after["surprisal"] == pytest.approx(before["surprisal"], abs=1e-5)
