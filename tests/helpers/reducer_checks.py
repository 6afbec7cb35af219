"""Hard logits, and the comparison of any reducer with float64 on them."""

import numpy as np
import pyarrow as pa
import torch
from float64 import log_softmax, logsumexp, pair_record, token_record

from tailwh.ingest.kernels.layout import BOUNDARY_LAYOUT, PAIR_LAYOUT, SPECTRUM_LAYOUT, TOKEN_LAYOUT

SHAPES = ["natural", "offset", "peaked", "certain", "flat", "tied", "masked", "few", "one_lane"]
SPECTRUM_SHAPES = [*SHAPES, "outliers", "huge_mask", "wide", "cliff"]


def make_logits(shape, rows, width, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rows, width)) * rng.uniform(1, 5, size=(rows, 1))
    peak = np.arange(rows), rng.integers(width, size=rows)
    if shape == "offset":  # like GPT-2
        logits -= 110
    elif shape == "peaked":
        logits[peak] = logits.max(1) + rng.uniform(10, 45, rows)
    elif shape == "certain":
        logits[peak] += 300
    elif shape == "flat":
        logits[:] = 3.25
    elif shape == "tied":
        logits = logits.round()
    elif shape in ("masked", "few"):
        masked = rng.random(logits.shape) < (0.3 if shape == "masked" else 1 - 3 / width)
        masked[peak] = False
        logits[masked] = -np.inf
    elif shape == "one_lane":  # the kernels find the top tokens through strided maxima
        logits[:, ::512] += 12
    elif shape == "outliers":  # like Pythia's unused tokens
        logits += 1000
        logits[:, ::20] -= rng.uniform(100, 850, logits[:, ::20].shape)
    elif shape == "huge_mask":
        logits[:, 1::2], logits[0, 5:] = -3e38, -3e38
    elif shape == "wide":  # more levels than a spectrum holds
        logits *= 30
    elif shape == "cliff":
        logits[:, 32:] -= 200
    return logits.astype(np.float32)


def make_gold(logits, seed=0):
    """Alternately a likely token and any token, masked ones included."""
    rng = np.random.default_rng(seed)
    likely = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    anywhere = rng.integers(logits.shape[1], size=len(logits))
    return np.where(np.arange(len(logits)) % 2, anywhere, likely)


def padded_rows(logits, device):
    """As a head that pads its width gives them. The padding must be ignored."""
    padded = np.pad(logits, [(0, 0), (0, 5)], constant_values=5000)
    return torch.from_numpy(padded).to(device)[:, :-5]


def odd_offset(vector, device):
    """As a chunk's slice of its batch."""
    return torch.from_numpy(np.r_[vector[:1], vector]).to(device)[1:]


def assert_record(layout, row, expected):
    assert {column.name for column in layout.columns} == expected.keys()
    for name, value in expected.items():
        got = row[layout.index[name] :][: np.size(value)]
        tolerance = 0 if name.endswith(("_id", "_rank")) or "_size" in name else 1e-4
        np.testing.assert_allclose(got, value, rtol=tolerance / 2, atol=tolerance / 2, err_msg=name)


def check_tokens(reducer, shape, rows, width, device="cpu"):
    logits = make_logits(shape, rows, width)
    gold, uniform = make_gold(logits), np.random.default_rng(1).random(rows)
    inputs = padded_rows(logits, device), odd_offset(gold, device), odd_offset(uniform, device)
    for index, row in enumerate(reducer.tokens(*inputs).cpu().numpy()):
        sample = int(row[TOKEN_LAYOUT.index["sample_id"]])
        p = np.exp(log_softmax(logits[index].astype(np.float64)))
        assert p[sample] > 0
        assert p[:sample].sum() - 1e-6 <= uniform[index] <= p[: sample + 1].sum() + 1e-6
        expected = token_record(logits[index], gold[index], sample)
        assert_record(TOKEN_LAYOUT, row, {**expected, "sample_id": sample})


def check_pairs(reducer, shape, rows, width, device="cpu"):
    oracle = make_logits(shape, rows, width)
    noise = np.random.default_rng(2).normal(size=oracle.shape) * 1.5
    model = (0.9 * oracle + (noise.round() if shape == "tied" else noise)).astype(np.float32)
    model[0] = oracle[0]
    model[1] = make_logits("masked" if shape == "few" else "natural", 1, width, seed=3)[0]
    gold = make_gold(oracle)
    # Padding rows of the heads, far likelier than any token, must be ignored.
    padded = [
        np.pad(x, [(0, 0), (0, n)], constant_values=500) for x, n in ((model, 3), (oracle, 8))
    ]
    inputs = [torch.from_numpy(array).to(device) for array in padded] + [odd_offset(gold, device)]
    for index, row in enumerate(reducer.pairs(*inputs, width, 1e-7).cpu().numpy()):
        assert_record(PAIR_LAYOUT, row, pair_record(model[index], oracle[index], gold[index], 1e-7))


def check_broken_rows(reducer, device="cpu"):
    logits = torch.from_numpy(make_logits("natural", 4, 300)).to(device)
    clean, gold = logits.clone(), torch.zeros(4, dtype=torch.int64, device=device)
    logits[0, 7], logits[1, 299], logits[2] = torch.nan, torch.inf, -torch.inf
    tokens = reducer.tokens(logits, gold, gold.double())
    pairs = reducer.pairs(logits, clean, gold, 300, 1e-7)
    broken = [True, True, True, False]
    for layout, rows in ((TOKEN_LAYOUT, tokens), (PAIR_LAYOUT, pairs)):
        assert rows[:, layout.index["entropy"]].isnan().tolist() == broken
    assert (
        reducer.spectra(logits)[:, SPECTRUM_LAYOUT.index["top_logprob"]].isnan().tolist() == broken
    )
    classes = torch.arange(300, device=device).remainder(3).to(torch.int8)
    assert reducer.boundaries(logits, gold, classes).isnan().all(1).tolist() == broken


def expand_spectra(values):
    """Each row's levels, counts and top ids."""
    for row in pa.table(SPECTRUM_LAYOUT.to_columns(values)).to_pylist():
        depths = np.r_[row["head_depths"], row["tail_offset"] + np.array(row["tail_depths"])]
        counts = np.array([1] * len(row["head_depths"]) + row["tail_counts"])
        yield row["top_logprob"] - depths, counts, row["top_ids"]


def assert_spectrum(logits, levels, counts, top_ids):
    order = np.argsort(-logits, kind="stable")[: np.isfinite(logits).sum()]
    truth = log_softmax(logits.astype(np.float64))[order]
    assert list(top_ids) == order[:10].tolist()
    assert counts.min() > 0
    assert counts.sum() == len(truth)
    assert (np.diff(levels) <= 0).all()
    np.testing.assert_allclose(levels[:32], truth[:32], rtol=2e-7, atol=1e-6)
    np.testing.assert_allclose(counts @ np.exp(levels), 1, atol=2e-6)
    np.testing.assert_allclose(levels[-1], truth[-1], rtol=1e-6, atol=0.2501)
    # Only a full list, or a depth of over 1,000 nats, lets tokens share the last level.
    lumped = len(levels) == 32 + 512 or truth[-1] < truth[:32][-1] - 1023
    binned = len(truth) - counts[-1] * lumped
    assert not lumped or truth[binned] < truth[31] - 127
    spread = np.repeat(levels, counts)
    np.testing.assert_allclose(spread[:binned], truth[:binned], rtol=1e-6, atol=0.2501)
    if len(truth) > 32 and truth[32] > truth[31] - 40:
        tails = [logsumexp(logprobs[32:]) for logprobs in (spread, truth)]
        np.testing.assert_allclose(*tails, rtol=1e-6, atol=1e-5)


def check_spectra(reducer, shape, rows, width, device="cpu"):
    logits = make_logits(shape, rows, width)
    values = reducer.spectra(padded_rows(logits, device)).cpu().numpy()
    for row, spectrum in zip(logits, expand_spectra(values), strict=True):
        assert_spectrum(row, *spectrum)


def check_boundaries(reducer, shape, rows, width, device="cpu"):
    logits = make_logits(shape, rows, width)
    gold, classes = make_gold(logits), (np.arange(width) % 3 == 1).astype(np.int8)
    classes[-1] = 2
    gold[:2] = 1, width - 1
    logits[0, classes > 0] -= 500  # masses far under what float32 holds
    logits[1, classes != 1] -= 500
    inputs = [odd_offset(array, device) for array in (gold, classes)]
    values = reducer.boundaries(padded_rows(logits, device), *inputs).cpu().numpy()
    for row, token, logprob in zip(values, gold, log_softmax(logits.astype(float)), strict=True):
        opening = logsumexp(logprob[classes > 0])
        before = opening if classes[token] == 1 else logsumexp(logprob[classes != 1])
        assert_record(BOUNDARY_LAYOUT, row, {"before": before, "opening": opening})
