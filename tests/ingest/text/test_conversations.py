"""Conversations, scored and stored."""

import json
import re

import numpy as np
import pytest
import tiny
import torch
import transformers
from chats import (
    RECORDS,
    TEMPLATES,
    chat_model,
    chat_tokenizer,
    expected,
    said,
    unmarked,
)
from scipy.special import log_softmax
from support import ROOT, contents

from tailwh import TailwhError


def assert_agrees(wh, model, tokenizer, template, records, context=256, stride=256, pinned=False):
    for doc, record in enumerate(records):
        ids, places = expected(tokenizer, template, record)
        rows = contents(wh, "tokens", f"doc = {doc}")
        own = list(tiny.own_logits(model, ids, context, stride, pinned))
        assert rows["token_id"].to_list() == [ids[at] for at in places]
        assert rows["context"].to_list() == [own[at - 1][1] for at in places]
        logprobs = [log_softmax(own[at - 1][0])[ids[at]] for at in places]
        assert rows["gold_logprob"].to_list() == pytest.approx(logprobs, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "name", "context", "stride"),
    [
        ("bytes", "calls tools", 256, 256),
        ("bytes", "drops earlier reasoning", 16, 5),
        ("sentencepiece", "moves the system message", 16, 15),
    ],
)
def test_scores_agree_with_the_models_forward_pass(kind, name, context, stride, wh):
    model, tokenizer = chat_model(), chat_tokenizer(kind, TEMPLATES[name])
    wh.ingest(model, RECORDS, tokenizer=tokenizer, context=context, stride=stride)
    pinned = kind == "sentencepiece"
    assert_agrees(wh, model, tokenizer, TEMPLATES[name], RECORDS, context, stride, pinned)


@pytest.mark.slow
def test_the_real_template_of_smollm2(wh):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = chat_model(vocab_size=len(tokenizer))
    records = [*RECORDS[:4], {"messages": said("Code?", "\n\n  x = 1\n")}]
    wh.ingest(model, records, tokenizer=tokenizer)
    for doc, record in enumerate(records):
        messages, rows = record["messages"], contents(wh, "tokens", f"doc = {doc}")
        ids = tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
        with torch.no_grad():
            logprobs = model(torch.tensor([ids])).logits[0].log_softmax(1)
        places = []
        for turn in (at for at, m in enumerate(messages) if m["role"] == "assistant"):
            asked = tokenizer.apply_chat_template(
                messages[:turn], add_generation_prompt=True, return_dict=True
            )["input_ids"]
            # A token that joins the header's line break to the answer's is the assistant's.
            first = len(asked) - (ids[: len(asked)] != asked)
            places += [(turn, at) for at in range(first, ids.index(2, first) + 1)]
        assert rows.select("turn", "token_id").rows() == [(turn, ids[at]) for turn, at in places]
        theirs = [logprobs[at - 1, ids[at]].item() for _, at in places]
        assert rows["gold_logprob"].to_list() == pytest.approx(theirs, abs=1e-3)


def test_text_is_the_rendered_conversation_and_spans_lie_in_it(wh):
    tokenizer, record = chat_tokenizer(), RECORDS[1]
    (run,) = wh.ingest(chat_model(), [record | {"id": 7}], tokenizer=tokenizer)
    document = contents(wh, "documents").row(0, named=True)
    text = tokenizer.apply_chat_template(record["messages"], tokenize=False)
    assert (document["text"], document["bytes"]) == (text, len(text.encode()))
    assert (json.loads(document["source"]), json.loads(document["meta"])) == (record, {"id": 7})
    spans = wh.sql("SELECT turn, min(byte_start), max(byte_end) FROM tokens GROUP BY 1 ORDER BY 1")
    assert [(turn, text.encode()[low:high].decode()) for turn, low, high in spans.rows()] == [
        (2, "yes<|end|>"),
        (4, "né 🙂 assistant <|end|>"),
    ]
    words = wh.words(run)
    assert words["word"].to_list() == ["yes", "<|end|>", "né", "🙂", "assistant", "<|end|>"]
    assert words["corrected_surprisal"].is_null().equals(words["word"] == "<|end|>")


def test_conversations_with_no_answer_leave_no_run(wh, cli):
    with pytest.raises(TailwhError, match="no tokens to score"):
        wh.ingest(chat_model(), RECORDS[4:5], tokenizer=chat_tokenizer())
    assert "No runs" in cli("runs").err


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    base = tiny.save(folder / "base", chat_model(1), chat_tokenizer("bytes", None))
    return base, tiny.save(folder / "tuned", chat_model(), chat_tokenizer())


@pytest.mark.slow
def test_a_base_model_against_its_tuned_version(models, wh, cli, tmp_path):
    base, tuned = models
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    (tmp_path / "t.jinja").write_text(unmarked(TEMPLATES["plain"]))
    common = ["ingest", "--corpus", "c.jsonl", "--context", 32, "--model", base]
    assert "gets that of" in cli(*common, "--oracle", tuned).err
    together = contents(wh, "pairs")
    ours, theirs = (contents(wh, "tokens", f"run = '{name}-c'") for name in ("base", "tuned"))
    assert together["gold_logprob"].to_list() == pytest.approx(ours["gold_logprob"], abs=1e-4)
    assert together["oracle_entropy"].to_list() == pytest.approx(theirs["entropy"], abs=1e-4)

    assert not cli(*common, "--chat-template", "t.jinja", "--name", "alone").status
    wh.pair("alone", "tuned-c")
    later = contents(wh, "pairs", "run = 'alone'")
    assert later["kl"].to_list() == pytest.approx(together["kl"], abs=1e-4)

    compared = wh.query("compare_models", runs=["base-c", "tuned-c"], by="turn")
    row = compared.filter(metric="entropy", subset="3").row(0, named=True)
    gain = (theirs["entropy"] - ours["entropy"]).filter(ours["turn"] == 3)
    assert (row["tokens"], row["diff"]) == (len(gain), pytest.approx(gain.mean(), abs=1e-5))

    shown = cli("show", "tuned-c", 0, "--cut", "top_p=1e-9").out
    assert shown.startswith("<|start|>user↵\nHi<|end|>↵\n<|start|>assistant↵\n⟦H")


@pytest.mark.slow
def test_the_cookbooks_recipes(models, wh):
    base, tuned = models
    page = (ROOT / "docs/cookbook.md").read_text()
    for real, stand_in in {
        "HuggingFaceTB/SmolLM2-135M-Instruct": tuned,
        "HuggingFaceTB/SmolLM2-135M": base,
        "distilbert/distilgpt2": base,
        "docs/guides/data": f"{ROOT}/docs/guides/data",
    }.items():
        page = page.replace(real, stand_in)

    def cook(title):
        made = {}
        exec(re.search(f"## {title}.*?```python\n(.*?)```", page, re.DOTALL)[1], made)
        return made, [contents(wh, "tokens", f"run = '{run}'") for run in made["runs"]]

    made, (ours, theirs) = cook("A base model against")
    gains = [(theirs["entropy"] - ours["entropy"]).filter(ours["turn"] == n) for n in (1, 3)]
    assert made["result"]["diff"].to_list() == pytest.approx([g.mean() for g in gains], abs=1e-5)

    made, (rows,) = cook("Score the ids")
    assert rows["token_id"].to_list() == torch.cat([s["ids"] for s in made["samples"]]).tolist()
    assert rows["context"][0] == made["start"]["input_ids"].shape[1]

    made, (rows,) = cook("Surprisal beside")
    assert made["result"].select(made["times"].columns).equals(made["times"])
    assert made["result"]["surprisal"].sum() == pytest.approx(
        -rows["gold_logprob"].sum() / np.log(2)
    )
    assert made["result"]["previous"].is_null().to_list() == [True, False, False, True, False]
