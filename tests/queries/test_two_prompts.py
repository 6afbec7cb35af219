"""Two runs that score the same text after different prompts."""

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from scipy.special import rel_entr
from support import contents
from transformers import AutoModelForCausalLM

import tailwh
from tailwh.warehouse.errors import TailwhError

pytestmark = pytest.mark.slow

c = pl.col
RECORDS = [
    {"text": text, "short": "Say:", "long": f"Say {text[:9]}:"} for text in tiny.sentences(5, 5)
]


@pytest.fixture(scope="module")
def prompted(tmp_path_factory, small):
    wh = tailwh.connect(tmp_path_factory.mktemp("prompted"))
    wh.ingest(small, RECORDS, name="bare")
    for name, field, separator in [
        ("short", "short", " "),
        ("long", "long", " "),
        ("lined", "long", "\nSo\n"),
    ]:
        wh.ingest(small, RECORDS, prompt_field=field, prompt_separator=separator, name=name)
    wh.pair("short", "long")
    return wh


def tokens_of(wh, run, keep=False):
    """Gives its tokens, and with `keep` also those that lie wholly in the separator."""
    separator = 0 if keep else {"lined": 4, "short": 1, "long": 1}.get(run, 0)
    return contents(wh, "tokens", f"run = '{run}' AND byte_end > {separator}")


def test_a_pair_compares_the_distributions_after_each_prompt(prompted, small):
    model, record = AutoModelForCausalLM.from_pretrained(small), RECORDS[0]
    found = contents(prompted, "pairs", "doc = 0")["kl"].to_numpy()
    sides = []
    for field in ("long", "short"):
        ids = [0, *tiny.encode(tiny.byte_tokenizer(), f"{record[field]} {record['text']}")]
        with torch.no_grad():
            sides.append(
                model(torch.tensor([ids[:-1]])).logits[0, -len(found) :].softmax(1).numpy()
            )
    assert found == pytest.approx(rel_entr(*sides).sum(1), abs=1e-4)
    worst = prompted.query("worst_positions", runs=["short", "long"], top=1)
    assert worst["kl"].item() == pytest.approx(contents(prompted, "pairs")["kl"].max())
    with pytest.raises(TailwhError, match="the same --prompt-separator"):
        prompted.pair("bare", "long")


@pytest.mark.parametrize("runs", [("short", "long"), ("bare", "lined"), ("lined", "bare")])
def test_equal_tokens_are_compared_one_by_one(prompted, runs):
    a, b = (tokens_of(prompted, run, keep="bare" not in runs) for run in runs)
    assert a["token_id"].equals(b["token_id"])
    gain = b["gold_logprob"] - a["gold_logprob"]
    found = prompted.query("compare_models", runs=runs, by="token_class")
    for metric, expected in [("loss", -gain), ("entropy", b["entropy"] - a["entropy"])]:
        rows = found.filter(metric=metric)
        assert len(rows) > 1
        assert (rows["diff"] * rows["tokens"]).sum() == pytest.approx(expected.sum())
    if "bare" in runs:
        worst = prompted.query("worst_positions", runs=runs, top=len(a))
        assert worst.sort("doc", "pos")["diff"].to_list() == pytest.approx(gain.to_list(), abs=1e-6)
    passages = prompted.query("disagreements", runs=runs, length=2, top=1000)
    if "lined" not in runs:  # whose last line break belongs to the first word
        assert passages["diff"].sum() == pytest.approx(-gain.sum())
    assert passages["doc"].n_unique() == len(RECORDS)


@pytest.mark.parametrize("run", ["long", "lined"])
def test_a_separator_on_one_side_loses_no_part_of_the_text(prompted, run):
    bare, own = (tokens_of(prompted, name) for name in ("bare", run))
    nats = bare["gold_logprob"].sum() - own["gold_logprob"].sum()
    size = sum(len(record["text"].encode()) for record in RECORDS)
    found = prompted.query("compare_models", runs=["bare", run])
    assert found.filter(metric="bits_per_byte")["diff"].item() == pytest.approx(
        nats / np.log(2) / size
    )
    means = [
        rows.group_by("doc").agg(m=c("gold_logprob").mean()).sort("doc")["m"]
        for rows in (own, bare)
    ]
    ratios = prompted.query("document_scores", runs=run, reference="bare")["perplexity_ratio"]
    assert ratios.to_list() == pytest.approx(np.exp(means[1] - means[0]).to_list())
    losses = prompted.query("summary", runs=[run, "bare"]).sort(c("run") == "bare")["loss"]
    difference = prompted.query("summary", runs=run, baseline="bare")["loss"].item()
    assert difference == pytest.approx(losses[0] - losses[1])


def test_conversations_with_the_same_replies_are_compared(wh, small, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
    )
    for name, question in [("asked", "Why?"), ("told", "Tell me more.")]:
        chats = [
            [{"role": "user", "content": question}, {"role": "assistant", "content": one["text"]}]
            for one in RECORDS
        ]
        wh.ingest(small, [{"messages": chat} for chat in chats], chat_template=template, name=name)
    gain = tokens_of(wh, "told")["gold_logprob"] - tokens_of(wh, "asked")["gold_logprob"]
    assert wh.query("compare_models").filter(metric="loss")["diff"].item() == pytest.approx(
        -gain.mean()
    )
    assert wh.query("summary", runs="told", baseline="asked")["loss"].item() == pytest.approx(
        -gain.mean()
    )
    assert wh.query("worst_positions", top=1)["diff"].abs().item() == pytest.approx(
        gain.abs().max()
    )
    assert wh.query("mismatch").is_empty()  # that is for two engines on one input
    wh.pair("asked", "told")
    assert len(contents(wh, "pairs")) == len(gain)
