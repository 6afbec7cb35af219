"""`training_data`, against the tokenizer, the model's own loss, and transformers' Trainer."""

import math

import polars as pl
import pytest
import tiny
import torch
import transformers
from support import contents

from tailwh.warehouse.errors import TailwhError

pytestmark = pytest.mark.slow

c = pl.col


def labelled(examples):
    return [one for labels in examples["labels"] for one in labels if one != -100]


@pytest.mark.parametrize("rank_by", ["entropy", "loss", "excess_loss"])
def test_the_top_share_is_labelled_and_every_piece_fits(undisturbed, rank_by):
    tokens = contents(undisturbed, "tokens", "run = 'small-mixed'")
    other = contents(undisturbed, "tokens", "run = 'other-mixed'")["gold_logprob"]
    scores = {"entropy": c("entropy"), "loss": -c("gold_logprob")}
    scores["excess_loss"] = other - c("gold_logprob")
    tokens = tokens.with_columns(score=scores[rank_by]).filter(c("pos") > 2)
    expected = tokens.top_k(math.ceil(len(tokens) / 5), by="score").sort("doc", "pos")
    options = {"reference": "other-mixed"} if rank_by == "excess_loss" else {}
    found = undisturbed.query(
        "training_data", runs="small-mixed", top=0.2, rank_by=rank_by, where="pos > 2", **options
    )
    assert labelled(found) == expected["token_id"].to_list()
    assert found["piece"].max() > 10
    assert found["input_ids"].list.len().max() == 64
    for ids, labels in found.select("input_ids", "labels").rows():
        assert labels[0] == -100 < max(labels)
        assert all(label in (-100, own) for own, label in zip(ids, labels, strict=True))


@pytest.mark.parametrize("bos", [True, False])
def test_the_trainer_takes_the_file_and_finds_the_stored_loss(cli, wh, small, bos):
    datasets = pytest.importorskip("datasets")
    records = [
        {"prompt": "Say:" * (n % 2), "text": f" {t}"} for n, t in enumerate(tiny.sentences(4, 5))
    ]
    wh.ingest(small, records, prompt_field="prompt", bos=bos)
    assert not cli("query", "training_data", "-p", "where=gold_rank > 99", "-o", "t.jsonl").status
    data = datasets.Dataset.from_json("t.jsonl", cache_dir="cache")
    tokenizer = transformers.AutoTokenizer.from_pretrained(small, pad_token="<|endoftext|>")
    assert data[1]["input_ids"] == [0] * bos + tiny.encode(tokenizer, "Say:" + records[1]["text"])

    no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    model = transformers.AutoModelForCausalLM.from_pretrained(small, **no_dropout)
    before = model.lm_head.weight.clone()
    arguments = transformers.TrainingArguments("out", max_steps=1, use_cpu=True, save_strategy="no")
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = transformers.Trainer(model, arguments, collator, train_dataset=data)
    expected = -contents(wh, "tokens", "gold_rank > 99")["gold_logprob"].mean()
    assert trainer.train().training_loss == pytest.approx(expected, abs=1e-4)
    assert not torch.equal(before, model.lm_head.weight)
    with pytest.raises(TailwhError, match="needs a second run"):
        wh.query("training_data", top=0.5, rank_by="excess_loss")


def test_only_the_assistants_turns_are_labelled(wh, small, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
    )
    said = zip(["user", "assistant"] * 2, ["Why?", "Because.", "And?", "No more."], strict=True)
    chat = [{"role": role, "content": content} for role, content in said]
    wh.ingest(small, [{"messages": chat}], chat_template=template)
    found, decode = wh.query("training_data"), tiny.byte_tokenizer().decode
    assert decode(found["input_ids"][0].to_list()) == contents(wh, "documents")["text"].item()
    assert decode(labelled(found)).split() == ["Because.<|endoftext|>", "No", "more.<|endoftext|>"]
