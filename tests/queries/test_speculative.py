"""`speculative_decoding`, against a decoder that really drafts, accepts and rejects."""

import numpy as np
import pytest
from simulator import write_run

import tailwh

DRAFT_LENGTH, LENGTH, DOCUMENTS, WIDTH = 4, 30, 1500, 6


def chains(rng):
    """Two Markov chains. They agree in three states that follow each other, so luck is streaky."""
    target = rng.dirichlet(np.ones(WIDTH), WIDTH) + 2 * np.kron(np.eye(2), np.ones((3, 3))) / 3
    target /= target.sum(1, keepdims=True)
    return np.vstack([target[:3], rng.dirichlet(np.ones(WIDTH) / 3, 3)]), target


def draw(rng, weights):
    return int(np.searchsorted(np.cumsum(weights), rng.random() * weights.sum()))


def decode(rng, draft, target, start):
    """Returns the text, and the number of steps that it took."""
    text, steps = [start], 0
    while len(text) <= LENGTH:
        steps += 1
        for _ in range(DRAFT_LENGTH):
            p, q = draft[text[-1]], target[text[-1]]
            token = draw(rng, p)
            if rng.random() * p[token] >= q[token]:
                text.append(draw(rng, np.maximum(q - p, 0)))
                break
            text.append(token)
        else:
            text.append(draw(rng, target[text[-1]]))
    return text[: LENGTH + 1], steps


@pytest.mark.parametrize("sampler", ["pure", "greedy"])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_tokens_per_step_match_a_simulated_decoder(sampler, is_reversed, tmp_path):
    rng = np.random.default_rng(3)
    draft, target = chains(rng)
    used = [np.eye(WIDTH)[m.argmax(1)] if sampler == "greedy" else m for m in (draft, target)]
    texts, steps = zip(*(decode(rng, *used, n % WIDTH) for n in range(DOCUMENTS)), strict=True)
    state, gold = np.array(texts)[:, :-1].ravel(), np.array(texts)[:, 1:].ravel()
    names, models = ["draft", "target"], [draft, target]
    if is_reversed:
        names, models = names[::-1], models[::-1]
    lengths, logprobs = [LENGTH] * DOCUMENTS, [np.log(m[state, gold]) for m in models]
    write_run(tmp_path, "draft", lengths, {"token_id": gold}, judged_run="target")
    write_run(tmp_path, "target", lengths, {"token_id": gold}, sampler=sampler)
    pair = {"gold_logprob": logprobs[0], "oracle_gold_logprob": logprobs[1]}
    pair["tv"] = np.abs(draft - target).sum(1)[state] / 2
    pair["top1_agrees"] = (draft.argmax(1) == target.argmax(1))[state]
    write_run(tmp_path, names[0], lengths, pair, oracle_run=names[1])

    result = tailwh.connect(tmp_path).query("speculative_decoding", lengths=DRAFT_LENGTH)
    (row,) = result.rows(named=True)
    assert (row["target"], row["warning"]) == ("target", None)
    rate = np.minimum(*used).sum(1)[state].mean()
    assert 0.2 < row["acceptance"] == pytest.approx(rate)
    expected = LENGTH / np.mean(steps)
    assert row["tokens_per_step"] == pytest.approx(
        expected, rel=0.01 if sampler == "pure" else 1e-9
    )
    # The usual formula takes the positions to be independent, and is far off here.
    assert sum(rate**n for n in range(DRAFT_LENGTH + 1)) != pytest.approx(expected, rel=0.03)
