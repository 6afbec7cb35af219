"""Hard logits, and the comparison of any reducer with float64 on them."""

import numpy as np
import torch
from float64 import pair_record, token_record
from scipy.special import softmax

from tailwh.ingest.kernels.layout import PAIR_LAYOUT, TOKEN_LAYOUT

SHAPES = ["natural", "offset", "peaked", "certain", "flat", "tied", "masked", "few", "one_lane"]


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
    return logits.astype(np.float32)


def make_gold(logits, seed=0):
    """Alternately a likely token and any token, masked ones included."""
    rng = np.random.default_rng(seed)
    likely = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    anywhere = rng.integers(logits.shape[1], size=len(logits))
    return np.where(np.arange(len(logits)) % 2, anywhere, likely)


def assert_record(layout, row, expected):
    assert {column.name for column in layout.columns} == expected.keys()
    for name, value in expected.items():
        got = row[layout.index[name] :][: np.size(value)]
        tolerance = 0 if name.endswith(("_id", "_rank")) or "_size" in name else 1e-4
        np.testing.assert_allclose(got, value, rtol=tolerance / 2, atol=tolerance / 2, err_msg=name)


def check_tokens(reducer, shape, rows, width, device="cpu"):
    logits = make_logits(shape, rows, width)
    gold, uniform = make_gold(logits), np.random.default_rng(1).random(rows)
    inputs = [torch.from_numpy(array).to(device) for array in (logits, gold, uniform)]
    for index, row in enumerate(reducer.tokens(*inputs).cpu().numpy()):
        sample = int(row[TOKEN_LAYOUT.index["sample_id"]])
        p = softmax(logits[index].astype(np.float64))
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
    inputs = [torch.from_numpy(array).to(device) for array in (*padded, gold)]
    for index, row in enumerate(reducer.pairs(*inputs, width, 1e-7).cpu().numpy()):
        assert_record(PAIR_LAYOUT, row, pair_record(model[index], oracle[index], gold[index], 1e-7))


def check_broken_rows(reducer, device="cpu"):
    logits = torch.from_numpy(make_logits("natural", 4, 300)).to(device)
    clean, gold = logits.clone(), torch.zeros(4, dtype=torch.int64, device=device)
    logits[0, 7], logits[1, 299], logits[2] = torch.nan, torch.inf, -torch.inf
    tokens = reducer.tokens(logits, gold, gold.double())
    pairs = reducer.pairs(logits, clean, gold, 300, 1e-7)
    for layout, rows in ((TOKEN_LAYOUT, tokens), (PAIR_LAYOUT, pairs)):
        assert rows[:, layout.index["entropy"]].isnan().tolist() == [True, True, True, False]
