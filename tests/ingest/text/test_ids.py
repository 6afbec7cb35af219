"""Documents given as token ids, and prompts that users render themselves."""

import json

import numpy as np
import pytest
import tiny
import torch
from scipy.special import log_softmax
from support import contents

from tailwh import TailwhError

TOKENIZERS = {"bytes": tiny.byte_tokenizer, "sentencepiece": tiny.sentencepiece_tokenizer}


@pytest.mark.parametrize(
    ("kind", "context", "stride"), [("bytes", 64, 60), ("sentencepiece", 8, 3)]
)
def test_ids_are_scored_as_given(kind, context, stride, wh):
    model, tokenizer, rng = tiny.make_model(), TOKENIZERS[kind](), np.random.default_rng(0)
    # Random ids spell broken UTF-8, special tokens, and rows of the head that have no token.
    records = [
        {"q": rng.integers(400, size=asked).tolist(), "a": rng.integers(400, size=size).tolist()}
        for asked, size in [(0, 30), (5, 1), (3, 0), (20, 90)]
    ]
    options = {"ids_field": "a", "prompt_ids_field": "q", "context": context, "stride": stride}
    wh.ingest(model, records, tokenizer=tokenizer, **options)
    documents, pinned = contents(wh, "documents"), kind == "sentencepiece"
    for doc, record in enumerate(records):
        ids = [int(pinned), *record["q"], *record["a"]]
        own = tiny.own_logits(model, ids, context, stride, pinned)
        theirs = [log_softmax(logits)[gold] for (logits, _), gold in zip(own, ids[1:], strict=True)]
        rows = contents(wh, "tokens", f"doc = {doc}")
        assert rows["token_id"].to_list() == json.loads(documents["source"][doc])["ids"]
        assert rows["token_id"].to_list() == record["a"]
        assert rows["gold_logprob"].to_list() == pytest.approx(theirs[len(record["q"]) :], abs=1e-3)
        assert [*rows["byte_start"], documents["bytes"][doc]] == [0, *rows["byte_end"]]


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_ids_are_decoded_for_display(kind, wh):
    tokenizer, text = TOKENIZERS[kind](), "the né 🙂 name"
    ids = tiny.encode(tokenizer, text)
    (run,) = wh.ingest(tiny.make_model(), [ids, torch.tensor(ids)], tokenizer=tokenizer)
    assert contents(wh, "documents")["text"].to_list() == [text] * 2
    assert wh.words(run)["word"].to_list() == text.split() * 2


@pytest.mark.slow
def test_a_model_passes_the_test_on_its_own_samples(wh):
    model = tiny.make_model(**tiny.SIZE, initializer_range=0.7)
    torch.manual_seed(0)
    ids = torch.zeros(100, 1, dtype=torch.int64)
    with torch.no_grad():
        for _ in range(20):
            ids = torch.cat([ids, model(ids).logits[:, -1].softmax(1).multinomial(1)], 1)
    tokenizer, samples = tiny.byte_tokenizer(), ids[:, 1:]
    wh.ingest(model, samples, tokenizer=tokenizer, name="ids")
    wh.ingest(model, tokenizer.batch_decode(samples), tokenizer=tokenizer, name="text")
    found = wh.query("gold_vs_expected").group_by("run", maintain_order=True).first()
    as_ids, as_text = found.sort("run").iter_rows(named=True)
    assert as_ids["ci_low"] < 0 < as_ids["ci_high"]
    assert as_text["ci_high"] < 0


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 400], "Item 1 .* has the id 400, .* from 0 to 399"),
        ([1, -100], "Item 1 .* holds -100 at index 1"),
        ([1.0], "Item 1 .* holds 1.0"),
        ([True], "Item 1 .* holds True"),
        ([[1], [2]], "Item 1 .* holds a list"),
        (7, "Item 1 .* not a list of token ids"),
    ],
)
@pytest.mark.slow
def test_a_bad_id_names_its_record(ids, message, wh, small):
    with pytest.raises(TailwhError, match=message):
        wh.ingest(small, [{"ids": [1, 2]}, {"ids": ids}], ids_field="ids")


def test_special_strings_are_text_unless_asked(wh, small, capsys):
    wh.ingest(small, ["a<|endoftext|>a"], name="text")
    assert "--special-tokens" in capsys.readouterr().err
    wh.ingest(small, ["a<|endoftext|>a"], name="token", special_tokens=True)
    assert "--special-tokens" not in capsys.readouterr().err
    assert contents(wh, "tokens", "run = 'token'")["token"].to_list() == ["a", "<|endoftext|>", "a"]
    assert 0 not in contents(wh, "tokens", "run = 'text'")["token_id"]


@pytest.mark.slow
def test_a_text_glued_to_its_prompt_gets_a_notice_and_a_separator_mends_it(wh, small, capsys):
    records = [{"q": "It is bound to", "text": "the name"}]
    wh.ingest(small, records, prompt_field="q", name="glued")
    assert "'tothe'. If a space belongs between them, pass --prompt-sep" in capsys.readouterr().err
    wh.ingest(small, records, prompt_field="q", prompt_separator=" ", name="apart")
    assert "glued" not in capsys.readouterr().err
    wh.ingest(small, ["It is bound to the name"], name="whole")
    apart, whole = (contents(wh, "tokens", f"run = '{run}'") for run in ("apart", "whole"))
    assert apart["token"].to_list() == [" the", " name"]
    assert apart["gold_logprob"].to_list() == pytest.approx(whole["gold_logprob"][-2:], abs=1e-4)
