"""Planted effects, pushed through the real reducer and the real SQL."""

import numpy as np
import polars as pl
import pytest
from simulator import World, reduce_tokens, write_run

import tailwh

approx, c = pytest.approx, pl.col
TEMPERATURES = [0.8, 0.9, 1.1, 1.25]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    path, world = tmp_path_factory.mktemp("planted"), World()
    world.write(path, "exact", world.truth)
    world.write(path, "mixed", world.mixed(0.2), "exact")
    world.write(path, "disordered", world.disordered(below=2), "exact")
    world.write(path, "less disordered", world.disordered(below=12), "exact")
    for temperature in [*TEMPERATURES, 3]:
        world.write(path, f"T{temperature}", world.heated(temperature))
    return tailwh.connect(path)


def one(warehouse, name, run, **which):
    return warehouse.query(name, runs=run).filter(True, **which).row(0, named=True)


@pytest.mark.slow
def test_the_planted_mixing_is_recovered(planted):
    row = one(planted, "uniform_mixing", "mixed")
    assert row["ci_low"] < 0.2 < row["ci_high"] < 0.22
    assert row["ceiling_min"] == approx(0.2, rel=1e-3)
    assert row["verdict"] == "supported"
    assert one(planted, "uniform_mixing", "T1.25")["verdict"] == "refuted"


@pytest.mark.parametrize("heat", TEMPERATURES)
def test_the_planted_temperature_is_recovered(heat, planted):
    row = one(planted, "temperature", f"T{heat}")
    assert (row["inverse_temperature"], row["temperature"]) == approx((heat, 1 / heat), rel=0.015)
    assert row["control_temperature"] == approx(1, rel=0.015)
    assert not row["extrapolated"]


def test_a_temperature_out_of_reach_is_flagged(planted):
    row = one(planted, "temperature", "T3")
    assert (row["extrapolated"], row["se"]) == (True, None)


@pytest.mark.slow
@pytest.mark.parametrize(("run", "sign"), [("mixed", 1), ("T1.25", 1), ("T0.8", -1)])
def test_every_sign(run, sign, planted):
    for name, which, direction in [
        ("gold_vs_expected", {"metric": "simpson"}, 1),
        ("gold_vs_expected", {"metric": "entropy"}, 1),
        ("binned_gold_vs_expected", {"bin_low": 0.3}, 1),
        ("tail_calibration", {"prob_low": 1e-4}, 1),
        ("rank_calibration", {"rank_low": 65}, 1),
        ("mass_calibration", {"mass_low": 0.9}, 1),
        ("truncation_sweep", {"rule": "top_p", "usual": True}, 1),
        ("kurtosis", {"moment": "mean"}, 1),
        ("confidence", {"bin_low": 0.5}, -1),
        ("by_context", {"context_low": 129}, 1),
        ("uniform_mixing", {}, 1),
    ]:
        row = one(planted, name, run, **which)
        assert np.sign([row["ci_low"], row["ci_high"]]).tolist() == [sign * direction] * 2, name


@pytest.mark.slow
def test_nothing_is_found_in_the_exact_model(planted):
    names = ["gold_vs_expected", "binned_gold_vs_expected", "confidence", "kurtosis", "by_context"]
    names += ["tail_calibration", "rank_calibration", "mass_calibration", "truncation_sweep"]
    scores = pl.concat(
        planted.query(name, runs="exact").select(c("gap") / c("se")) for name in names
    )
    scores = scores["gap"].drop_nulls().abs()
    assert len(scores) > 80
    assert scores.max() < 3.5
    assert (scores > 2).mean() < 0.1
    assert set(planted.query("hypotheses", runs="exact")["verdict"]) == {"undecided"}
    for row in planted.query("mass_calibration", runs="exact").rows(named=True):
        width = row["mass_high"] - row["mass_low"]
        assert row["gold_share"] == approx(width, abs=4 * np.sqrt(width / row["tokens"]))


@pytest.mark.parametrize("run", ["exact", "mixed", "T0.8", "disordered"])
@pytest.mark.slow
def test_the_true_diversity_is_under_its_bound(run, planted):
    truth = planted.query("true_diversity", runs="exact")["model_diversity"]
    bounds = planted.query("true_diversity", runs=run)
    assert (truth <= bounds["max_diversity"] + 3 * bounds["se"]).all()
    assert bounds["control_max_diversity"].to_list() == approx(
        bounds["model_diversity"].to_list(), rel=0.04
    )


def test_mixing_is_told_from_disorder(planted):
    mixed, disordered = (one(planted, "smoothing", run) for run in ("mixed", "disordered"))
    assert (mixed["cosine"], mixed["scale"], mixed["mixing"]) == approx((1, 0.8, 0.2), abs=1e-5)
    assert disordered["scale"] == approx(1, abs=1e-5)
    assert disordered["cosine_ci_high"] < 0.99
    assert disordered["ci_low"] > disordered["ceiling_median"]
    mixed, disordered = (one(planted, "crossover", run) for run in ("mixed", "disordered"))
    assert (mixed["crossover"], mixed["crossover_reverse"], mixed["order_kept"]) == approx(
        (1, 0, 1), abs=0.01
    )
    assert abs(disordered["diff"]) < 0.01
    assert disordered["order_kept"] < 0.75


@pytest.mark.slow
def test_hypotheses_name_the_planted_truth(planted):
    def verdicts(*runs):
        return "".join(
            v[0]
            for v in planted.query("hypotheses", runs=runs, tail=1e-3).filter(run=runs[0])[
                "verdict"
            ]
        )

    # smoothed, heavy tail, uniform mixing, better is less diverse, mistakes in the tail, zone grows
    assert verdicts("mixed") == "sssssu"
    found = verdicts("less disordered", "disordered")
    assert found[0] != "s"
    assert (found[1:3], found[4:]) == ("rr", "ss")
    assert verdicts("T1.25", "exact") == "ssrsuu"
    assert verdicts("T0.8", "exact") == "rrrruu"


@pytest.mark.slow
def test_a_worse_oracle_gets_a_warning(wh, folder, capsys):
    world = World(20, 50)
    better, world.truth = world.truth, world.heated(2)
    world.write(folder, "worse", world.truth)
    world.write(folder, "better", better, "worse")
    for name in ("divergence", "smoothing", "safe_zone", "crossover", "hypotheses"):
        wh.query(name)
        assert "the oracle worse is worse than better" in capsys.readouterr().err


REPEATS = 1000


@pytest.mark.slow
@pytest.mark.parametrize("design", ["25 documents", "250 documents", "one book"])
@pytest.mark.long
def test_intervals_cover(design, wh, folder):
    """The text is flatter or sharper than the model by turns, and matches it on average."""
    rng = np.random.default_rng(1)
    if design == "one book":
        lengths = np.full(REPEATS, 512 * 10)
        moods = np.repeat(rng.uniform(-1, 1, lengths.sum() // 20), 20)
    else:
        count = int(design.split()[0])
        lengths = np.ceil(rng.lognormal(np.log(2000 / count), 0.6, REPEATS * count)).astype(int)
        moods = np.repeat(rng.uniform(-1, 1, len(lengths)), lengths)
    p = np.array([0.6, 0.25, 0.1, 0.05])
    cumulative, draws = np.cumsum(p), rng.random(len(moods))
    gold = sum(draws > edge + 0.5 * (1 - edge) * moods for edge in cumulative[:-1])
    records = reduce_tokens(np.log(np.tile(p, (4, 1))), np.arange(4), np.zeros(4))
    columns = {
        name: records[name].to_numpy()[gold] for name in ("gold_logprob", "simpson", "entropy")
    }
    meta = [{"repeat": n * REPEATS // len(lengths)} for n in range(len(lengths))]
    write_run(folder, "r", lengths, columns, meta=meta)
    for _, rows in wh.query("gold_vs_expected", by="repeat").group_by("metric"):
        assert len(rows) == REPEATS
        assert 0.92 <= ((rows["ci_low"] < 0) & (rows["ci_high"] > 0)).mean() <= 0.98
        assert (rows["gap"].abs() < 1.96 * rows["se_token"]).mean() < 0.92  # the naive one fails
