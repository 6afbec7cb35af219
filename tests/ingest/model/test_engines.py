"""The seam for models: an engine that is not transformers, and the one identity of a model."""

import numpy as np
import polars as pl
import pytest
import tiny
import torch
import transformers
from bigram import bigram, table
from support import contents

from tailwh import TailwhError

TEXTS = [tiny.PROSE[:600], "", *tiny.sentences(5)]
SHORT = {"tokenizer": tiny.byte_tokenizer(), "new_tokens": 5, "prompt_tokens": 4}


def logprobs(seed, tokens):
    """Of the next token at each row, in float64."""
    before = tokens.select(pl.col("token_id").shift().over("doc").fill_null(0))
    return table(seed).double().log_softmax(1)[before.to_series().to_list()]


def test_another_engine_scores_and_is_an_oracle(wh):
    run, _ = wh.ingest(bigram(), TEXTS, oracle=bigram(1))
    tokens = contents(wh, "tokens", f"run = '{run}'")
    p, q = logprobs(0, tokens), logprobs(1, tokens)
    gold = p[range(len(p)), tokens["token_id"].to_list()]
    np.testing.assert_allclose(tokens["gold_logprob"], gold, atol=1e-5)
    np.testing.assert_allclose(tokens["entropy"], -(p.exp() * p).sum(1), atol=1e-5)
    kl = (q.exp() * (q - p)).sum(1)
    np.testing.assert_allclose(contents(wh, "pairs")["kl"], kl, atol=1e-4)


def test_another_engine_judges_and_says_what_it_cannot_do(wh, small):
    wh.generate(small, TEXTS, judge=bigram(), name="s", new_tokens=5)
    judged = contents(wh, "tokens", "run = 's-judge-bigram0'")
    gold = logprobs(0, judged)[range(len(judged)), judged["token_id"].to_list()]
    later = ~judged["doc"].is_first_distinct().to_numpy()  # a first token follows the prompt
    np.testing.assert_allclose(judged["gold_logprob"].filter(later), gold[later], atol=1e-5)
    with pytest.raises(TailwhError, match="cannot generate"):
        wh.generate(bigram(), TEXTS, new_tokens=5)
    with pytest.raises(TailwhError, match="--keep states"):
        wh.ingest(bigram(), TEXTS, keep="states")


def hooked(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.transformer.h[0].register_forward_hook(lambda _, __, out: torch.mul(out, 2))
    return model


@pytest.mark.slow
def test_an_edited_model_is_another_model_in_every_role(wh, small):
    plain = transformers.AutoModelForCausalLM.from_pretrained(small)
    wh.generate(hooked(small), TEXTS, oracle=plain, judge=[plain, hooked(small)], name="s", **SHORT)
    ids = dict(wh.sql("SELECT run, model_id FROM runs").rows())
    (oracle,) = {ids[run] for run in ids if "-oracle-" in run}
    judges = wh.sql("SELECT model_id FROM runs WHERE judged_run = 's'")["model_id"]
    assert sorted(judges) == sorted([ids["s"], oracle])
    assert ids["s"] != oracle
    assert wh.sql("SELECT min(kl) FROM pairs").item() > 0
