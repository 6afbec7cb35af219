"""Each step against transformers, float64 or a linear program, and the draws against the steps."""

import math

import numpy as np
import pytest
import torch
import transformers
from scipy import optimize, special, stats

from tailwh.ingest.sampling import basis, draws
from tailwh.ingest.sampling.chain import Chain, Context, step_columns
from tailwh.ingest.sampling.rules import RULES
from tailwh.ingest.sampling.sampler import STEPS, parse_sampler, parse_samplers
from tailwh.ingest.score.batches import uniforms as control_uniforms
from tailwh.warehouse.errors import TailwhError

WIDTH = 700


def random_logits(seed=0, rows=40, width=WIDTH):
    """From nearly flat to nearly certain."""
    noise = np.random.default_rng(seed).normal(size=(rows, width))
    return torch.tensor(noise * np.geomspace(0.3, 9, rows)[:, None] + 2, dtype=torch.float32)


def apply(sampler, logits, oracle=None, shared=WIDTH):
    ids = torch.tensor([3, 5, 5])
    context = Context(range(len(logits)), lambda _: ids, oracle, shared, None)
    return Chain(parse_sampler(sampler))(logits, context)


def probabilities(logits):
    return special.softmax(logits.double().numpy(), axis=1)


PEERS = {
    "temperature": (transformers.TemperatureLogitsWarper, [0.5, 1.7]),
    "top_k": (transformers.TopKLogitsWarper, [1, 50, 5000]),
    "top_p": (transformers.TopPLogitsWarper, [0.01, 0.5, 0.95, 1.0]),
    "epsilon": (transformers.EpsilonLogitsWarper, [0.0006, 0.9]),
    "eta": (transformers.EtaLogitsWarper, [0.002, 0.3]),
    "typical": (transformers.TypicalLogitsWarper, [0.2, 0.9]),
    "min_p": (transformers.MinPLogitsWarper, [0.0, 0.05, 1.0]),
    "top_h": (transformers.TopHLogitsWarper, [0.1, 0.4, 0.9]),
}


@pytest.mark.parametrize(("name", "value"), [(n, v) for n in PEERS for v in PEERS[n][1]])
def test_steps_equal_those_of_transformers(name, value):
    logits = random_logits()
    theirs = PEERS[name][0](value)(None, logits.double())
    ours = apply(f"{name}={value}", logits)
    assert torch.equal(ours.isfinite(), theirs.isfinite())
    np.testing.assert_allclose(probabilities(ours), probabilities(theirs), atol=1e-6)


def test_steps_apply_from_left_to_right():
    logits, rng, seen = random_logits(), np.random.default_rng(0), set()
    usual = [("temperature", 1.7), ("top_k", 50), ("top_p", 0.8), ("eta", 0.02), ("typical", 0.7)]
    for _ in range(8):
        chain = [usual[index] for index in rng.permutation(5)]
        theirs = transformers.LogitsProcessorList(PEERS[name][0](value) for name, value in chain)
        ours = apply(",".join(f"{name}={value}" for name, value in chain), logits)
        assert torch.equal(ours.isfinite(), theirs(None, logits.double()).isfinite())
        seen.add(int(ours.isfinite().sum()))
    assert len(seen) > 4


@pytest.mark.parametrize("before", ["pure", "top_k=90"])
def test_the_other_rules_follow_their_definitions(before):
    logits = apply(before, random_logits())
    p, x = probabilities(logits), np.ma.masked_invalid(logits.double().numpy())
    top, sd = p.max(1, keepdims=True), x.std(1, ddof=1, keepdims=True)
    expected = {
        "top_a=0.2": p >= 0.2 * top**2,
        "p_less": p >= (p**2).sum(1, keepdims=True),
        "top_n_sigma=1.5": (x >= x.max(1, keepdims=True) - 1.5 * sd).filled(False),
        "greedy": p == top,
    }
    for sampler, kept in expected.items():
        assert (apply(sampler, logits).isfinite().numpy() == kept).all(), sampler


@pytest.mark.parametrize("name", RULES)
def test_ties_stay_together_and_something_always_stays(name):
    logits = torch.zeros(2, WIDTH)
    logits[1, 1:] = -math.inf
    kept = apply(name if STEPS[name] is None else f"{name}={STEPS[name].usual}", logits).isfinite()
    assert kept.sum(1).tolist() == [1 if name == "greedy" else WIDTH, 1]


@pytest.mark.parametrize("split", [1e-3, 0.9])
def test_each_arm_takes_one_part_from_the_oracle(split):
    model, oracle = random_logits(), random_logits(1, width=WIDTH + 9)
    p, q = probabilities(model[:, :690]), probabilities(oracle[:, :690])
    head = (p >= split) | (p == p.max(1, keepdims=True))

    def mass(x):
        return np.where(head, (x * head).sum(1, keepdims=True), (x * ~head).sum(1, keepdims=True))

    expected = {
        f"oracle_mass={split}": p / mass(p) * mass(q),
        f"oracle_head={split}": np.where(head, q / mass(q) * mass(p), p),
        f"oracle_tail={split}": np.where(head, p, q / mass(q) * mass(p)),
        "oracle": q,
    }
    for sampler, wanted in expected.items():
        found = probabilities(apply(sampler, model, oracle, shared=690))
        np.testing.assert_allclose(found[:, :690], wanted, rtol=1e-4, atol=1e-12)
        assert not found[:, 690:].any()


def test_an_arm_after_a_rule_brings_no_tail_back():
    model, oracle = random_logits()[20:], random_logits(1)[20:]
    for arm in ("oracle_mass", "oracle_tail"):
        found = apply(f"greedy,{arm}", model, oracle)
        assert (probabilities(found).max(1) == 1).all()


def must_be_possible(token, p, directions, threshold):
    """The linear program as its authors state it."""
    equal = np.vstack([np.ones_like(p), directions.T])
    most = p / (1 - threshold)
    most[token] = 0
    bounds = np.column_stack([np.zeros_like(p), most])
    return optimize.linprog(0 * p, A_eq=equal, b_eq=equal @ p, bounds=bounds).status == 2


@pytest.mark.slow
@pytest.mark.parametrize(("hidden", "threshold"), [(24, 0.02), (24, 0.2), (6, 0.01)])
def test_basis_aware_agrees_with_one_linear_program_per_token(hidden, threshold):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(150, hidden, generator=generator) * torch.linspace(1, 0.5, hidden)
    logits = torch.randn(1, hidden, generator=generator) @ weight.T * 2.4 / hidden**0.5
    kept = basis.basis_aware(logits, threshold, basis.leading_directions(weight))[0].numpy()
    p, left = probabilities(logits)[0], np.linalg.svd(weight.double(), full_matrices=False)[0]
    expected = [must_be_possible(token, p, left[:, :20], threshold) for token in range(150)]
    assert kept.tolist() == [e or p[i] == p.max() for i, e in enumerate(expected)]
    assert (p >= threshold).sum() < kept.sum() < 150


def test_the_columns_of_steps():
    logits = random_logits()
    sampled, drawn = apply("temperature=0.7,top_p=0.9", logits), logits.argmax(1)
    p, after = probabilities(logits), probabilities(sampled)
    kept = after > 0
    expected = [np.log(after.max(1)), stats.entropy(after, axis=1), kept.sum(1), (p * kept).sum(1)]
    found = step_columns(logits, sampled, sampled.softmax(1), drawn)
    np.testing.assert_allclose(found, np.column_stack(expected), atol=5e-6)


@pytest.mark.parametrize("sampler", ["pure", "temperature=1.5,top_p=0.8"])
def test_draws_follow_the_samplers_distribution(sampler):
    prob = apply(sampler, random_logits()[18:19]).softmax(1)
    batch = prob.expand(2000, -1)
    drawn = torch.cat([draws.draw(batch, 5, np.arange(2000), pos) for pos in range(10)])
    counts, expected = np.bincount(drawn, minlength=WIDTH), prob[0].double().numpy() * len(drawn)
    assert not counts[expected == 0].any()
    cell = np.where(expected > 5, np.arange(WIDTH), expected.argmax())
    counts, expected = (np.bincount(cell, x)[np.unique(cell)] for x in (counts, expected))
    assert stats.chisquare(counts, expected / expected.sum() * len(drawn)).pvalue > 0.01


def test_a_draw_depends_only_on_seed_sample_and_position():
    prob, samples = random_logits(rows=300)[:100].softmax(1), np.arange(100)
    drawn = draws.draw(prob, 0, samples, 3)
    assert torch.equal(draws.draw(prob[60:], 0, samples[60:], 3), drawn[60:])
    assert torch.equal(draws.draw(prob * (1 + 1e-5 * torch.randn_like(prob)), 0, samples, 3), drawn)
    for seed, first, pos in [(1, 0, 3), (0, 1, 3), (0, 0, 4), (0, 3, 0)]:
        assert (draws.draw(prob, seed, samples + first, pos) == drawn).sum() < 5


def test_draws_are_independent_of_the_control():
    samples = np.arange(5000)
    control = control_uniforms(0, samples, np.full(5000, 2))
    ours = draws.uniforms(0, samples, 2, 260)
    assert np.abs(np.corrcoef(control, ours.T)[0, 1:]).max() < 4.5 / math.sqrt(5000)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("topp=0.9", "Did you mean top_p"),
        ("top_p", "needs a value"),
        ("top_p=1.5", "at most 1"),
        ("top_p=nan", "at most 1"),
        ("top_k=2.5", "whole number"),
        ("top_k=inf", "whole number"),
        ("temperature=0", "greedy"),
        ("temperature=0,7", "greedy"),
        ("greedy=1", "takes no value"),
        ("pure,", "empty step"),
        (0.9, "LogitsProcessor"),
        (transformers.TopKLogitsWarper, "LogitsProcessor"),
    ],
)
def test_a_bad_sampler_gets_one_line(text, phrase):
    with pytest.raises(TailwhError, match=phrase) as refusal:
        parse_sampler(text)
    assert "\n" not in str(refusal.value)


def test_a_list_is_several_samplers_and_a_processor_list_is_one():
    chain = transformers.LogitsProcessorList(["temperature=0.7", transformers.TopKLogitsWarper(5)])
    assert [s.label for s in parse_samplers(chain)] == ["temperature=0.7,TopKLogitsWarper(top_k=5)"]
    assert len(parse_samplers(list(chain))) == 2
    assert parse_sampler(" Top-P = .90").identity == parse_sampler("top_p=0.9").identity


def test_processors_get_raw_logits_and_cannot_change_the_models():
    logits, penalty = random_logits(), transformers.RepetitionPenaltyLogitsProcessor(1.5)
    expected = penalty(torch.tensor([[3, 5, 5]] * len(logits)), logits)
    assert torch.equal(apply(penalty, logits), expected)
    apply(lambda _, scores: scores.zero_(), logits)
    assert torch.equal(logits, random_logits())
    with pytest.raises(TailwhError, match="no token to draw"):
        apply(lambda _, scores: scores - math.inf, logits)


SOURCE = """
import transformers
SCALE = {scale}
def helper(scores): return scores {operator} SCALE
class Mine(transformers.LogitsProcessor):
    def __init__(self, value): super().__init__(); self.value = value
    def __call__(self, ids, scores): return helper(scores) + {constant} * self.value
"""


def identity_of(value=1, scale=2, operator="*", constant=1):
    names = {"__name__": "__main__"}
    exec(SOURCE.format(scale=scale, operator=operator, constant=constant), names)
    return parse_sampler(names["Mine"](value)).identity


def test_a_processors_identity_follows_its_code_and_settings():
    changes = [{}, {"scale": 3}, {"operator": "/"}, {"constant": 2}, {"value": 2}]
    changes += [{"value": make(n)} for n in (1, 2) for make in (torch.ones, np.ones)]
    changes += [{"value": (lambda held: lambda: held)(n)} for n in (1, 2)]
    assert len({identity_of(**change) for change in changes}) == len(changes)
    assert identity_of(torch.ones(2)) == identity_of(torch.ones(2))
    same, again, other = (parse_sampler(transformers.TopKLogitsWarper(k)) for k in (5, 5, 6))
    assert same.identity == again.identity != other.identity
    with pytest.raises(TailwhError, match="cannot be hashed"):
        identity_of(n for n in range(3))
