"""The truncation rules, against the samplers that people use."""

import numpy as np
import torch
import transformers
from simulator import World, reduce_tokens, write_run

from tailwh.report.viewer import USUAL_THRESHOLDS


def test_truncation_agrees_with_transformers_token_by_token(wh, folder):
    world = World(1, 40, width=6000, seed=1)
    logits = torch.from_numpy(world.truth.astype(np.float32)).repeat_interleave(50, 0)
    ranks = np.tile(np.geomspace(1, 6000, 50).astype(int) - 1, 40)
    gold = logits.argsort(1, descending=True).numpy()[np.arange(2000), ranks]
    write_run(folder, "r", [2000], reduce_tokens(logits.numpy(), gold, np.zeros(2000)))
    processors = {
        "top_k": lambda k: transformers.TopKLogitsWarper(int(k)),
        "top_p": transformers.TopPLogitsWarper,
        "epsilon": transformers.EpsilonLogitsWarper,
        "eta": transformers.EtaLogitsWarper,
        "typical": transformers.TypicalLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
        "top_n_sigma": lambda n: (
            lambda _, x: x.masked_fill(x < x.amax(1, True) - n * x.std(1, keepdim=True), -np.inf)
        ),
    }
    sweep = wh.query("truncation_sweep")
    assert dict(sweep.filter("usual").select("rule", "threshold").rows()) == USUAL_THRESHOLDS
    ours = wh.sql("""
        SELECT list(_survives(rule, threshold, _candidate(gold_logprob, gold_rank, gold_mass_above,
            gold_typical_mass, entropy, top1_mass, logprob_sd)) ORDER BY pos)
        FROM tokens, truncation_sweep() GROUP BY rule, threshold ORDER BY rule, threshold""")
    for row, (kept,) in zip(sweep.rows(named=True), ours.rows(), strict=True):
        scores = processors[row["rule"]](row["threshold"])(None, logits[::50].double())
        theirs = scores.isfinite().numpy()[np.arange(2000) // 50, gold]
        assert kept == theirs.tolist(), row
        assert row["gold_count"] == (~theirs).sum()
