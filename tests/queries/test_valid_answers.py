"""valid_answers and its neighbours, against sums over whole distributions in float64."""

import numpy as np
import polars as pl
import pytest
import torch
from choosing import Table, brute_force, cut_by, tokenizer, word
from scipy.optimize import brentq
from scipy.special import entr, softmax

import tailwh

c = pl.col
WIDTH = 300


def answers(rng, count):
    """Of one or two words, so that some share their first."""
    firsts = rng.choice(np.arange(3, WIDTH), count, replace=False)
    found = [(first,) for first in firsts]
    found += [(first, rng.integers(3, WIDTH)) for first in firsts[:12] for _ in range(2)]
    return sorted(set(found))


def fair(rng, valid, noise):
    """A model that prefers what is valid, with a third of its valid tokens beyond the head."""
    table = Table(rng.normal(0, 1.5, (WIDTH, WIDTH)))
    for prompt, paths in valid.items():
        for path in paths:
            for before, token in zip((prompt, *path), (*path, 2), strict=True):
                table.logits[before, token] = 5 + rng.normal(0, noise) + 2 * (token == 2)
    return table


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    rng = np.random.default_rng(0)
    valid = {prompt: answers(rng, count) for prompt, count in ((3, 20), (4, 60), (5, 100))}
    model = fair(rng, valid, 1)
    records = [
        {"prompt": word(prompt), "valid": [" ".join(map(word, path)) for path in paths]}
        for prompt, paths in valid.items()
    ]
    records[0]["valid"] += records[0]["valid"][:5]  # duplicates count once
    wh = tailwh.connect(tmp_path_factory.mktemp("valid"))
    options = {"choices_field": "valid", "choice_end": f" {word(2)}"}
    wh.ingest(model, records, tokenizer=tokenizer(WIDTH), name="m", **options)
    return wh, model, {prompt: [(*path, 2) for path in paths] for prompt, paths in valid.items()}


@pytest.mark.parametrize("temperature", [1, 0.7, 1.5])
def test_every_sampler_has_the_precision_and_diversity_of_a_brute_force_sum(scored, temperature):
    wh, model, valid = scored
    rows = wh.query("valid_answers", temperature=temperature)
    assert rows["rule"].n_unique() == 11
    for row in rows.rows(named=True):
        sampler = cut_by(row["rule"], row["threshold"], temperature)
        precision, entropy = brute_force(model, valid, sampler)
        assert row["precision"] == pytest.approx(precision, abs=0.005), row
        assert row["valid_diversity"] == pytest.approx(np.exp(entropy), rel=0.03), row


def test_the_gain_is_over_the_temperature_with_the_same_valid_diversity(scored):
    wh, model, valid = scored

    def heated(t):
        return brute_force(model, valid, cut_by("temperature", t, 1))

    for row in wh.query("valid_answers", rule="min_p", threshold="0.02,0.1").rows(named=True)[-2:]:
        precision, entropy = brute_force(model, valid, cut_by("min_p", row["threshold"], 1))
        same = brentq(lambda t, entropy=entropy: heated(t)[1] - entropy, 0.1, 1.2)
        assert row["gain"] == pytest.approx(precision - heated(same)[0], abs=0.003)


def test_a_matched_rule_keeps_that_share_of_the_diversity(scored):
    wh, model, valid = scored
    _, pure = brute_force(model, valid, cut_by("temperature", 1, 1))
    rows = wh.query("valid_answers", diversity=0.8, rule="min_p,top_p,epsilon")
    assert rows["rule"].to_list() == ["temperature", "epsilon", "min_p", "top_p"]
    for row in rows.rows(named=True):
        precision, entropy = brute_force(model, valid, cut_by(row["rule"], row["threshold"], 1))
        assert np.exp(entropy - pure) == pytest.approx(0.8, abs=0.02)
        assert row["precision"] == pytest.approx(precision, abs=0.006)


def test_the_best_cut_is_the_best_of_all_cuts_at_each_position(scored):
    wh, model, valid = scored
    rows = wh.query("valid_answers", rule="best_cut").filter(rule="best_cut")

    for row in rows.rows(named=True):

        def best(logits, allowed, worth=row["threshold"]):
            p, order = softmax(logits), np.argsort(-logits)
            is_valid = np.isin(order, allowed)

            def value(size):
                kept = p[order[:size]][is_valid[:size]]
                precision = round(kept.sum() / p[order[:size]].sum(), 12)
                return precision + worth * entr(kept / kept.sum()).sum(), size

            p[order[max(np.flatnonzero(is_valid) + 1, key=value) :]] = 0
            return p / p.sum()

        assert row["precision"] == pytest.approx(brute_force(model, valid, best)[0], abs=0.005)


def test_the_invalid_tokens_hold_all_that_is_not_valid(scored):
    wh, model, valid = scored
    tokens = wh.query("invalid_tokens", limit=10_000)
    pure, _ = brute_force(model, valid, cut_by("temperature", 1, 1))
    assert tokens["mass"].sum() == pytest.approx(1 - pure, abs=1e-4)
    assert wh.query("invalid_mass")["invalid"].item() == pytest.approx(1 - pure, abs=1e-5)
    for row in tokens.filter(c("token_id").is_not_null(), after="").rows(named=True):
        chances = [softmax(model.logits[prompt])[row["token_id"]] for prompt in valid]
        assert min(abs(row["mass"] - chance / 3) for chance in chances) < 1e-6


def zipf(count):
    weights = np.zeros((WIDTH, WIDTH))
    weights[:, 10 : 10 + count] = 1 / np.arange(1, count + 1)
    return weights / weights.sum(1, keepdims=True)


def test_a_perfect_a_smoothed_and_a_disordered_model_are_told_apart(wh):
    truth, records = zipf(20), [{"prompt": word(3), "valid": list(map(word, range(10, 30)))}]
    intruded = 0.8 * truth
    intruded[:, 100] = 1.01 * intruded[0, 19]  # just above the tenth answer
    models = {"perfect": truth, "smoothed": 0.8 * truth + 0.2 / WIDTH, "intruded": intruded}
    for name, probabilities in models.items():
        model = Table(torch.tensor(probabilities).log().numpy())
        wh.ingest(model, records, tokenizer=tokenizer(WIDTH), choices_field="valid", name=name)
    found = {row["run"]: row for row in wh.query("invalid_mass").rows(named=True)}
    assert (found["perfect"]["invalid"], found["perfect"]["under_invalid"]) == (0, 0)
    assert found["smoothed"]["invalid"] == pytest.approx(0.2 * 280 / WIDTH, abs=1e-5)
    assert (found["smoothed"]["among_valid"], found["smoothed"]["safe_mass"]) == (0, 1)
    assert found["smoothed"]["in_tail"] == pytest.approx(1, abs=1e-3)
    assert found["intruded"]["among_valid"] == pytest.approx(1, abs=1e-3)
    assert found["intruded"]["under_invalid"] == pytest.approx(11 / 20)
    assert wh.query("invalid_tokens", runs="intruded")["token_id"].to_list() == [100]

    for name in ("valid_answers", "invalid_mass", "invalid_tokens"):  # zeros give no NaN
        assert all(one.is_finite().all() for one in wh.query(name).select(pl.selectors.float()))
    gains = wh.query("valid_answers", rule="top_k", threshold=15).filter(rule="top_k")
    by_run = dict(gains.select("run", "gain").iter_rows())
    assert by_run["perfect"] == pytest.approx(0, abs=1e-5)
    assert by_run["smoothed"] > 0.01


def test_an_answer_that_begins_another_needs_an_end(wh):
    records = [{"prompt": word(3), "valid": [word(10), word(11), f"{word(10)} {word(12)}"]}]
    model = Table(np.zeros((WIDTH, WIDTH)))
    wh.ingest(model, records, tokenizer=tokenizer(WIDTH), choices_field="valid")
    for name in ("valid_answers", "invalid_mass", "invalid_tokens"):
        with pytest.raises(tailwh.TailwhError, match=r'"w010" begins .*"w010 w012".*--choice-end'):
            wh.query(name)
