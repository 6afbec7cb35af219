"""What SQL makes of spectra, against float64 on the logits."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp
from simulator import World, reduce_tokens, write_run

import tailwh

SHARES = ("tail_calibration", "rank_calibration", "mass_calibration")


@pytest.fixture(scope="module")
def world():
    return World(30, 60, width=2000, seed=3)


@pytest.fixture(scope="module")
def spectral(tmp_path_factory, world):
    folder = tmp_path_factory.mktemp("spectral")
    meta = [{"half": doc % 2} for doc in range(30)]
    world.write(folder, "r", world.truth, spectra=True, meta=meta)
    world.write(folder, "bare", world.truth)
    for temperature in (0.3, 3):
        world.write(folder, f"heated {temperature}", world.heated(temperature), spectra=True)
    return tailwh.connect(folder)


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
@pytest.mark.slow
def test_hill_numbers_of_any_order(spectral, world, temperature):
    logprob = log_softmax(world.truth / temperature, 1)
    expected = {f"{k:g}": logsumexp(k * logprob, 1) / (1 - k) for k in (0, 0.25, 1.5, 7)}
    expected |= {"1": -(np.exp(logprob) * logprob).sum(1), "inf": -logprob.max(1)}
    found = spectral.query(
        "hill_numbers", runs="r", temperature=temperature, orders=",".join(expected)
    )
    assert found["hill_order"].to_list() == sorted(expected, key=float)
    for order, diversity in found.select("hill_order", "diversity").rows():
        assert np.log(diversity) == pytest.approx(expected[order].mean(), abs=0.002)


def test_the_rank_curve(spectral, world):
    ordered = -np.sort(-np.exp(world.truth), axis=1).mean(0)
    found = spectral.query("rank_curve", runs="r")
    assert found["rank"].to_list() == [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000]
    for rank, prob, beyond in found.select("rank", "prob", "mass_beyond").rows():
        assert prob == pytest.approx(ordered[rank - 1], rel=0.03 if rank < 2000 else 0.13)
        assert beyond == pytest.approx(ordered[rank:].sum(), abs=2e-4)


@pytest.mark.parametrize("heat", [1, 0.3, 3])
@pytest.mark.slow
def test_the_best_temperature_is_the_maximum_of_the_likelihood(spectral, world, heat):
    def loss(temperature):
        return -log_softmax(world.heated(heat) / temperature, 1)[range(1800), world.gold].mean()

    best = minimize_scalar(loss, bounds=(0.1, 5), options={"xatol": 1e-4}).x
    (row,) = spectral.query("temperature", runs="r" if heat == 1 else f"heated {heat}").to_dicts()
    assert (row["exact"], row["extrapolated"]) == (True, False)
    assert row["temperature"] == pytest.approx(best, rel=1e-3)
    assert abs(row["temperature"] - 1 / heat) < 3 * row["se"] < 0.1 / heat


@pytest.mark.slow
def test_exact_shares_are_the_models_mass_and_the_counts_stay(spectral, world):
    prob = np.exp(world.truth)
    ordered = -np.sort(-prob, axis=1)
    masses = {
        "tail_calibration": lambda r: prob[(prob >= r["prob_low"]) & (prob < r["prob_high"])].sum(),
        "rank_calibration": lambda r: ordered[:, r["rank_low"] - 1 : r["rank_high"]].sum(),
        "mass_calibration": lambda r: 1800 * (r["mass_high"] - r["mass_low"]),
    }
    for name, mass in masses.items():
        found = spectral.query(name, runs=["r", "bare"])
        exact, sampled = found.filter(run="r"), found.filter(run="bare")
        assert exact["exact"].all()
        assert not sampled["exact"].any()
        for row in exact.rows(named=True):
            assert row["model_share"] == pytest.approx(mass(row) / 1800, rel=0.02), row
        for count in ("gold_count", "model_count"):
            assert [n for n in exact[count] if n] == [n for n in sampled[count] if n]
        assert_frame_equal(
            spectral.query(name, runs="r", exact=False).drop("run"), sampled.drop("run")
        )


@pytest.mark.slow
def test_the_verdict_on_the_tail_is_exact_too(spectral, world):
    prob = np.exp(world.truth)
    rows = spectral.query("hypotheses", runs="r", tail=1e-3, by="half").filter("exact")
    assert rows["hypothesis"].to_list() == ["The tail has too much mass"] * 2
    for half, estimate in enumerate(rows["estimate"]):
        own = np.arange(1800) // 60 % 2 == half
        excess = (prob * (prob < 1e-3)).sum(1) - (prob[range(1800), world.gold] < 1e-3)
        assert estimate == pytest.approx(excess[own].mean(), abs=3e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rank_curve", "compare_samplers"])
def test_a_subset_of_spectra_is_as_if_it_were_the_whole_run(spectral, world, wh, folder, name):
    odd = np.arange(1800) // 60 % 2 == 1
    columns = reduce_tokens(world.truth[odd], world.gold[odd], world.uniform[odd])
    write_run(folder, "r", [60] * 15, columns, logits=world.truth[odd])
    split = spectral.query(name, runs="r", by="half").filter(subset="1")
    assert_frame_equal(split.drop("subset"), wh.query(name).drop("subset"))


def test_ties_keep_the_sampled_shares(wh, folder):
    world = World(20, 30, width=8)
    world.write(folder, "flat", np.zeros((600, 8)), spectra=True)
    for name in SHARES[1:]:
        assert wh.query(name).select("model_share", "gap", "exact").rows()[0][1:] == (0, False)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SHARES, "temperature", "hill_numbers", "rank_curve"])
def test_a_run_is_thinned_to_so_many_positions(spectral, name):
    for positions, tokens in ((100, 100), (1799, 1799), (None, 1800)):
        assert set(spectral.query(name, runs="r", positions=positions)["tokens"]) == {tokens}


def test_thinning_is_even(wh, folder):
    lengths, rows = [64] * 200, 12800
    write_run(folder, "r", lengths, {"gold_logprob": -1.0}, logits=np.zeros((rows, 2)))
    kept = wh.sql("SELECT doc, pos FROM spectra_at(positions := 200)")
    assert len(kept) == 200
    for column, size in (("doc", 200), ("pos", 64)):
        assert np.ptp(np.bincount(kept[column].to_numpy() * 4 // size)) <= 6


def test_a_run_without_spectra_gives_what_it_can(spectral, capsys):
    assert spectral.query("compare_samplers", runs="bare").is_empty()
    assert "bare lacks its spectra" in capsys.readouterr().err
    assert spectral.query("hill_numbers", runs="bare", orders=[1, 1.5])["hill_order"].to_list() == [
        "1"
    ]
    assert set(spectral.query("tail_calibration", runs="bare", exact=True)["exact"]) == {False}


def test_the_public_helpers(spectral, world):
    prob = np.exp(log_softmax(world.truth / 1.3, 1))
    (row,) = spectral.sql("""
        SELECT avg(mass_under(spectrum, ln(0.001))), avg(tokens_over(spectrum, ln(0.001))),
            avg(entropy), avg(gold_logprob)
        FROM spectra_at(1.3, ['r'])""").rows()
    gold = np.log(prob[range(1800), world.gold]).mean()
    expected = [prob[prob < 1e-3].sum(), (prob >= 1e-3).sum(), -(prob * np.log(prob)).sum()]
    assert row == pytest.approx([*np.divide(expected, 1800), gold], rel=0.005)
    (row,) = spectral.sql("""
        SELECT sum(mass), sum(tokens), sum(mass_above) FILTER (tokens_above = 3)
        FROM spectrum_levels(1.3, ['r'])""").rows()
    assert row == pytest.approx([1800, 1800 * 2000, np.sort(prob)[:, -3:].sum()], rel=1e-3)


@pytest.mark.slow
@pytest.mark.long
def test_exact_intervals_cover_and_are_narrower(wh, folder):
    """Each subset is a small study of a calibrated model, so every true gap is 0."""
    world = World(2500, 30, width=150, seed=4)
    meta = [{"study": doc // 25} for doc in range(2500)]
    world.write(folder, "r", world.truth, spectra=True, meta=meta)
    for name in SHARES:
        exact, sampled = (
            wh.query(name, by="study", exact=e).drop_nulls("se") for e in (True, False)
        )
        covered = ((exact["ci_low"] < 0) & (exact["ci_high"] > 0)).mean()
        both = exact.join(sampled, on=["subset", exact.columns[1]])
        ratio = (both["se"] / both["se_right"]).median()
        assert 0.93 < covered < 0.985
        # Along the line of mass, a gold and a sampled token often share their place.
        assert 0.65 < ratio < (0.95 if name == "mass_calibration" else 0.8)
