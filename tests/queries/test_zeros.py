"""A truth with zeros, given as a function, as the model, the oracle and the judge."""

import math

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from samples import sequences

import tailwh
from tailwh.warehouse.sql import analyses

pytestmark = pytest.mark.slow

_random = torch.Generator().manual_seed(0)
TABLE = 2 * torch.randn(400, 400, generator=_random)
ZEROS = torch.rand(400, 400, generator=_random) < 0.3
SAMPLERS = ["pure", "temperature=0.8", "temperature=0.6", "epsilon=0.003"]
SAMPLING = {"prompt_tokens": 3, "new_tokens": 10, "samples": 4, "tokenizer": tiny.byte_tokenizer()}


def truth(ids):
    return TABLE.masked_fill(ZEROS, -math.inf)[ids]


def student(ids):
    """It gives the impossible tokens the same small probability, which a threshold removes."""
    return TABLE.masked_fill(ZEROS, 1.0)[ids]


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    warehouse = tailwh.connect(tmp_path_factory.mktemp("zeros"))
    texts = enumerate(tiny.sentences(60, 6))
    records = [{"text": text, "answer": "a", "label": n % 2} for n, text in texts]
    for model, oracle in ((student, truth), (truth, student)):
        warehouse.ingest(model, records, oracle=oracle, tokenizer=tiny.byte_tokenizer())
    samplers = [*SAMPLERS, "oracle_tail=0.003"]
    warehouse.generate(
        student, records, sampler=samplers, judge=truth, oracle=truth, name="s", **SAMPLING
    )
    warehouse.generate(truth, records, sampler=SAMPLERS, judge=truth, name="perfect", **SAMPLING)
    return warehouse


def steps(warehouse, run):
    """Each token's predecessor, and itself."""
    pairs = [
        np.c_[(prompt + ids)[len(prompt) - 1 : -1], ids]
        for prompt, ids in sequences(warehouse, run)
    ]
    return tuple(torch.from_numpy(np.vstack([pair for pair in pairs if len(pair)])).T)


def test_impossible_tokens_are_counted_and_said(known, capsys):
    before, gold = steps(known, "truth-memory")
    count = int(ZEROS[before, gold].sum())
    summary = known.query("summary", runs="truth-memory").row(0, named=True)
    assert (summary["loss"], summary["impossible_tokens"]) == (math.inf, count)
    assert f"{count:,} of the {len(gold):,} tokens of truth-memory" in capsys.readouterr().err
    assert known.runs().filter(run="truth-memory")["impossible_tokens"].item() == count
    stored = known.sql(
        "SELECT impossible_mass FROM pairs WHERE run = 'student-memory' ORDER BY doc, pos"
    )
    expected = (student(before).double().softmax(1) * ZEROS[before]).sum(1)
    np.testing.assert_allclose(stored.to_series(), expected, atol=1e-6)


OF_CHOICES = {name for name, one in analyses.built_in().items() if one.group == "choices"}


@pytest.mark.parametrize(
    "name", sorted(analyses.built_in().keys() - {"minimal_pairs", "scaling", *OF_CHOICES})
)
@pytest.mark.long
def test_zeros_give_no_nan(known, name):
    is_of_samples = "steps" in analyses.built_in()[name].required_views
    found = known.query(name, runs=["s-pure", "s-e*3", "s-o*3"] if is_of_samples else "*-memory")
    assert len(found)
    for column in found.select(pl.selectors.float()):
        assert not column.is_nan().any(), column.name


def test_a_temperature_is_fitted_to_the_possible_tokens(wh):
    rng, texts = torch.Generator().manual_seed(1), [torch.zeros(200, dtype=torch.int64)]
    for _ in range(30):
        texts.append(truth(texts[-1]).div(1.25).softmax(1).multinomial(1, generator=rng)[:, 0])
    texts.append(ZEROS[texts[-1]].int().argmax(1))
    wh.ingest(truth, torch.stack(texts[1:], 1).tolist(), tokenizer=tiny.byte_tokenizer())
    fit = wh.query("temperature").row(0, named=True)
    assert fit["ci_low"] < 1.25 < fit["ci_high"] < 1.3


def test_the_share_of_impossible_samples(known):
    found = known.query("impossible_tokens", runs="s-pure").row(0, named=True)
    assert found["share"] == pytest.approx(ZEROS[steps(known, "s-pure")].double().mean().item())
    samples = sequences(known, "s-pure")
    clean = [not ZEROS[(p + ids)[len(p) - 1 : -1], ids].any() for p, ids in samples]
    assert found["valid"] == pytest.approx(np.mean(clean))
    assert found["rise_ci_low"] < 0 < found["rise_ci_high"]


def rise_of(marks):
    later = (marks.cumsum(-1) - marks) > 0
    return marks[later].mean() - marks[~later].mean()


@pytest.mark.parametrize("spreads", [False, True])
def test_hard_prompts_are_not_taken_for_mistakes_that_spread(wh, spreads):
    def sampler(ids):
        """It draws the tokens 1 and 2, of which 2 is impossible. Prompts are 3, or 4 if hard."""
        is_hard = (ids == (2 if spreads else 4)).cumsum(1) > 0
        chances = torch.zeros(*ids.shape, 400)
        chances[..., 2] = torch.where(is_hard, 0.5, 0.05)
        chances[..., 1] = 1 - chances[..., 2]
        return chances.log()

    def judge(ids):
        return torch.zeros(*ids.shape, 400).index_fill(2, torch.tensor(2), -math.inf)

    prompts = [{"prompt": [3 + n % 2], "ids": []} for n in range(300)]
    options = {"ids_field": "ids", "prompt_ids_field": "prompt", "new_tokens": 20, "keep": "none"}
    wh.generate(sampler, prompts, judge=judge, name="s", tokenizer=tiny.byte_tokenizer(), **options)
    found = wh.query("impossible_tokens").row(0, named=True)
    marks = np.array([ids for _, ids in sequences(wh, found["run"])]) == 2
    shuffled = np.random.default_rng(0).permuted(np.tile(marks, (200, 1)), axis=1)
    assert found["rise"] == pytest.approx(rise_of(marks))
    assert found["null_rise"] == pytest.approx(rise_of(shuffled), abs=0.003)
    assert found["rise_ci_low"] > 0.1
    assert found["verdict"] == ("rises" if spreads else "undecided")


@pytest.mark.parametrize("metric", ["mistakes", "impossible", "valid"])
def test_a_threshold_gains_where_it_is_planted_and_a_perfect_model_nothing(known, metric):
    found = known.query("gain_over_temperature", metric=metric)
    verdicts = dict(found.select("run", "verdict").rows())
    assert verdicts["s-epsilon=0.003"] == "better"
    assert verdicts["perfect-epsilon=0.003"] == "undecided"


def test_an_infinite_loss_points_to_the_other_metric(known):
    found = known.query("gain_over_temperature").filter(run="s-epsilon=0.003").row(0, named=True)
    assert found["gain"] is None and "metric=impossible" in found["warning"]
    repaired = known.query("interventions", metric="impossible").filter(arm="oracle_tail")
    assert repaired["verdict"].item() == "helps"


def test_equal_diversity_is_read_off_the_same_curve(wh, small, other):
    samplers = [
        "temperature=0.05",
        "temperature=0.1",
        "temperature=0.2",
        "temperature=0.1,top_k=400",
    ]
    options = SAMPLING | {"tokenizer": None, "new_tokens": 24}
    wh.generate(small, tiny.sentences(21, 5), sampler=samplers, judge=other, **options)
    found = wh.query("gain_over_temperature", at="diversity").row(0, named=True)
    overlap = wh.query("sample_diversity").filter(run=found["run"])["overlap"].item()
    assert found["diversity"] == pytest.approx(1 - overlap)
    assert found["gain"] == pytest.approx(0, abs=1e-5)


def test_a_transformers_model_may_have_zeros_too(wh, small):
    model = tiny.make_model("phi", **tiny.SIZE, intermediate_size=48)
    model.lm_head.bias.data[::3] = -math.inf
    options = {"tokenizer": tiny.byte_tokenizer(), "keep": ["spectrum", "states"]}
    (run,) = wh.ingest(model, tiny.sentences(5), **options)
    wh.pair(*wh.ingest(small, tiny.sentences(5)), run)
    found = wh.sql(
        "SELECT bool_and(isinf(oracle_gold_logprob) = (token_id % 3 = 0)), avg(impossible_mass) "
        "FROM pairs JOIN tokens USING (run, doc, pos)"
    )
    assert found.row(0) == (True, pytest.approx(1 / 3, abs=0.05))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda ids: TABLE[ids[:, -1]], "batch, length, vocabulary"),
        (lambda ids: TABLE[ids.flip(1)], "later tokens"),
        (lambda ids: TABLE[ids] + math.inf, "NaN or infinite"),
    ],
)
def test_a_faulty_function_is_refused(wh, small, function, cause):
    with pytest.raises(tailwh.TailwhError, match=cause):
        wh.ingest(small, ["A name"], oracle=function)


def narrow(ids):
    return TABLE[ids, :50]


def test_tokens_beyond_a_functions_logits_are_impossible(wh):
    wh.generate(student, ["The name"], oracle=narrow, judge=narrow, name="s", **SAMPLING)
    before, drawn = steps(wh, "s")
    stored = wh.sql("SELECT impossible_mass FROM pairs WHERE run = 's' ORDER BY doc, pos")
    np.testing.assert_allclose(stored.to_series(), student(before).softmax(1)[:, 50:].sum(1), 1e-5)
    judged = wh.runs().filter(run="s-judge-narrow").select("tokens", "impossible_tokens")
    assert judged.row(0) == (len(drawn), (drawn >= 50).sum())


def peeking(after):
    def function(ids):
        return TABLE[torch.where(torch.arange(ids.shape[1]) > after, ids.roll(-1, 1), ids)]

    return function


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda ids: TABLE[ids].softmax(-1), "returns probabilities"),
        (peeking(4), "looks at later tokens"),
        (peeking(70), "looks at later tokens"),
        (lambda ids: TABLE[:50][ids], "must take any ids"),
    ],
)
def test_a_function_that_is_no_model_is_refused(wh, function, cause):
    with pytest.raises(tailwh.TailwhError, match=cause):
        wh.ingest(function, [tiny.PROSE[:400]], tokenizer=tiny.byte_tokenizer())
    assert not len(wh.runs())


@pytest.mark.parametrize("role", ["oracle", "judge"])
def test_a_head_that_lacks_real_tokens_is_refused(wh, role):
    short = tiny.make_model(**tiny.SIZE, vocab_size=300)
    with pytest.raises(tailwh.TailwhError, match=r"no logits for 100 tokens|has only 300"):
        wh.generate(student, ["A"], **{role: short}, **SAMPLING)


def test_such_a_head_is_not_paired_later_either(wh):
    models = [tiny.make_model(**tiny.SIZE, vocab_size=size) for size in (400, 300)]
    runs = wh.ingest(models, ["A"], tokenizer=tiny.byte_tokenizer(), keep="none")
    with pytest.raises(tailwh.TailwhError, match="only 300 of 400"):
        wh.pair(*runs)
