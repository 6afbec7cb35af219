import copy

import numpy as np
import pytest
import tiny
import torch


@pytest.fixture
def texts():
    """Of different lengths, so that a batch needs padding."""
    return [tiny.PROSE[:90], "a short one", tiny.PROSE[200:260]]


@pytest.fixture
def stored(wh):
    def gold_logprobs(run):
        rows = wh.sql(f"SELECT gold_logprob FROM tokens WHERE run = '{run}' ORDER BY doc, pos")
        return rows["gold_logprob"].to_numpy()

    return gold_logprobs


@pytest.fixture
def own(texts):
    """The gold log-probabilities by a model's own forward pass, a document at a time."""

    @torch.no_grad()
    def gold_logprobs(model, documents=texts, tokenizer=None, fresh=False):
        found = []
        for text in documents:
            ids = torch.tensor([[0, *tiny.encode(tokenizer or tiny.byte_tokenizer(), text)]])
            logits = (copy.deepcopy(model) if fresh else model)(input_ids=ids[:, :-1]).logits[0]
            found.append(logits.double().log_softmax(1).gather(1, ids[0, 1:, None])[:, 0])
        return np.concatenate(found)

    return gold_logprobs


@pytest.fixture
def ingest(wh, texts):
    """Gives the first run's name."""

    def run(model, documents=texts, **options):
        if isinstance(model, torch.nn.Module):
            options.setdefault("tokenizer", tiny.byte_tokenizer())
        return wh.ingest(model, documents, progress=False, **options)[0]

    return run
