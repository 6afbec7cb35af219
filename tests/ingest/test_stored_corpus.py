"""--corpus run:NAME scores the very tokens of a stored run."""

import numpy as np
import pytest
import tiny
from bigram import bigram
from polars.testing import assert_frame_equal
from support import contents

from tailwh import TailwhError
from tailwh.ingest.corpus import records

pytestmark = pytest.mark.slow

TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}"
OF_THE_TEXT = ["doc", "pos", "token_id", "token", "context", "word_pos", "byte_start", "turn"]


def rows(wh, view, run):
    return contents(wh, view, f"run = '{run}'").drop("run", "model", "corpus", strict=False)


def assert_same_run(wh, ours, theirs):
    for view in ("tokens", "documents"):
        assert len(rows(wh, view, theirs))
        assert_frame_equal(rows(wh, view, ours), rows(wh, view, theirs), check_exact=True)
    assert wh.sql("SELECT DISTINCT status FROM runs").rows() == [("complete",)]


@pytest.mark.parametrize("kind", ["plain", "strided", "partitioned", "prompted", "chat", "words"])
def test_it_equals_scoring_the_corpus(kind, wh, small, other, corpus, tmp_path, monkeypatch):
    options = {"context": 64, "stride": 24 if kind == "strided" else None}
    if kind == "partitioned":
        monkeypatch.setattr(records, "PARTITION_BYTES", 3000)
    elif kind == "prompted":
        corpus = [{"q": text[:9], "text": text[9:]} for text in tiny.sentences(9)]
        options |= {"prompt_field": "q", "bos": False}
    elif kind == "chat":
        (tmp_path / "chat.jinja").write_text(TEMPLATE)
        turns = [{"role": role, "content": "a name"} for role in ["user", "assistant"] * 2]
        corpus, options = [{"messages": turns}] * 2, options | {"chat_template": "chat.jinja"}
    elif kind == "words":
        corpus = [{"item": n // 3, "w": w, "rt": n} for n, w in enumerate(tiny.PROSE.split()[:9])]
        options |= {"word_field": "w", "group_field": "item"}
    (first,) = wh.ingest(small, corpus, **options)
    (direct,) = wh.ingest(other, corpus, **options)
    (again,) = wh.ingest(other, f"run:{first}")
    assert again != direct
    assert_same_run(wh, again, direct)
    assert wh.ingest(other, f"run:{first}") == [again]
    wh.pair(first, again)
    assert len(wh.sql("FROM pairs")) == len(rows(wh, "tokens", first))


def test_it_is_limited_sharded_and_follows_its_run(wh, cli, other, corpus):
    (first,) = wh.ingest(bigram(), corpus, max_tokens=3000)
    command = ["ingest", "--model", other, "--corpus", f"run:{first}", "--name", "again"]
    assert "100 tokens" in cli(*command, "--max-tokens", 100).out
    assert "3,000 tokens" in cli(*command).out
    wh.ingest(bigram(), corpus)
    assert "partial" in cli(*command, "--shard", "1/2").out
    assert "complete" in cli(*command, "--shard", "0/2").out
    (direct,) = wh.ingest(other, corpus, context=64)
    ours, theirs = rows(wh, "tokens", "again"), rows(wh, "tokens", direct)
    assert_frame_equal(ours[OF_THE_TEXT], theirs[OF_THE_TEXT])
    np.testing.assert_allclose(ours["gold_logprob"], theirs["gold_logprob"], atol=1e-4)


def test_samples_are_scored_as_their_judge_does_and_can_be_paired(wh, small, other):
    prompts = ["", *tiny.sentences(40, words=6)]
    wh.generate(small, prompts, new_tokens=9, samples=2, judge=other, oracle=other, name="s")
    (again,) = wh.ingest(other, "run:s")
    ours, theirs = rows(wh, "tokens", again), rows(wh, "tokens", "s-judge-other")
    assert_frame_equal(ours[OF_THE_TEXT], theirs[OF_THE_TEXT])
    np.testing.assert_allclose(ours["gold_logprob"], theirs["gold_logprob"], atol=1e-4)
    for oracle in (again, "s-judge-other"):
        wh.pair("s", oracle)
        late, live = (
            contents(wh, "pairs", f"oracle_run = '{name}'")["kl"]
            for name in (oracle, "s-oracle-other")
        )
        np.testing.assert_allclose(late, live, atol=1e-3)


def test_what_cannot_apply_is_refused(wh, cli, small, tmp_path):
    wh.ingest(small, ["a text"], name="first")
    odd = tiny.save(tmp_path / "odd", tiny.make_model(), tiny.byte_tokenizer(350))
    cli("ingest", "--model", odd, "--corpus", "run:first").refused("another tokenizer")
    cli("ingest", "--model", small, "--corpus", "run:frist").refused("Did you mean first")
    for flag in (["--no-bos"], ["--text-field", "body"]):
        cli("ingest", "--model", small, "--corpus", "run:first", *flag).refused(flag[0])
    with pytest.raises(TailwhError, match="has gaps or no rows"):
        wh.ingest(bigram(), [tiny.PROSE], shard=(1, 2), name="half")
        wh.ingest(small, "run:half")
    assert sorted(wh.runs()["run"]) == ["first", "half"]
