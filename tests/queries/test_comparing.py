"""Runs side by side, and lists of documents."""

import json
from pathlib import Path

import numpy as np
import pytest
import tiny
from scipy import stats
from simulator import World, write_run
from support import contents

from tailwh import TailwhError


def test_unpaired_runs_get_welchs_interval(wh, folder):
    rng = np.random.default_rng(0)
    losses = {"a": rng.normal(3, 0.2, 25), "b": rng.normal(3.5, 1, 60)}
    for run, loss in losses.items():
        write_run(folder, run, [1] * len(loss), {"gold_logprob": -loss}, corpus_id=run)
    (row,) = wh.query("compare_runs").filter(metric="loss").to_dicts()
    welch = stats.ttest_ind(losses["b"], losses["a"], equal_var=False).confidence_interval()
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(welch, abs=1e-4)
    write_run(folder, "c", [1] * 25, {"gold_logprob": -losses["a"]}, tokenizer_id="another")
    assert set(wh.query("compare_runs", runs=["a", "c"])["metric"]) == {"bits_per_byte"}


@pytest.mark.slow
def test_a_curve_goes_by_size_or_label_and_not_by_name(wh, folder):
    runs = {"a": (900, "step10000", "q16"), "b": (80, "step512", "q4_k"), "c": (1000, "2k", "q8")}
    for loss, (run, (size, step, kind)) in enumerate(runs.items(), 1):
        facts = {"parameters": size, "labels": {"step": step, "kind": kind + "_x"}}
        write_run(folder, run, [3] * 20, {"gold_logprob": -float(loss)}, **facts)
    assert wh.query("scaling", metric="loss").select("x", "estimate").rows() == [
        (80, 2),
        (900, 1),
        (1000, 3),
    ]
    assert wh.query("scaling", metric="loss", against="step")["x"].to_list() == [512, 2000, 10000]
    (axes,) = wh.plot("scaling", metric="loss", against="kind").axes
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["q4_k_x", "q8_x", "q16_x"]
    with pytest.raises(TailwhError, match="Their labels: kind, step"):
        wh.query("scaling", against="stp")


def test_divergence_has_the_figures_for_quantisation(wh, folder):
    world = World(20, 100)
    noisy = world.truth + 0.3 * world.noise(world.truth.shape)
    world.write(folder, "truth", world.truth)
    world.write(folder, "noisy", noisy, "truth")
    p, q = np.exp(noisy) / np.exp(noisy).sum(1, keepdims=True), np.exp(world.truth)
    gold_p, gold_q = p[range(2000), world.gold], q[range(2000), world.gold]
    rows = {row["metric"]: row for row in wh.query("divergence").rows(named=True)}
    shares = {"min": 0, "p0_1": 0.001, "p5": 0.05, "median": 0.5, "p99_9": 0.999, "max": 1}
    for metric, values in {
        "kl": stats.entropy(q, p, axis=1),
        "gold_prob_change": gold_p - gold_q,
    }.items():
        expected = [values.mean(), *np.quantile(values, list(shares.values()))]
        assert [rows[metric][c] for c in ("mean", *shares)] == pytest.approx(expected, abs=1e-5)
    assert [
        rows[m]["mean"] for m in ("perplexity_ratio", "gold_prob_rms", "top1_agreement")
    ] == pytest.approx(
        [
            stats.gmean(gold_q / gold_p),
            np.sqrt(((gold_p - gold_q) ** 2).mean()),
            (p.argmax(1) == q.argmax(1)).mean(),
        ],
        abs=1e-5,
    )


@pytest.mark.slow
def test_the_percentiles_of_a_large_run_come_from_a_sample_and_say_so(wh, folder):
    rows = 4_400_000
    write_run(
        folder,
        "r",
        [rows // 100] * 100,
        {
            "gold_logprob": -1.0,
            "simpson": 0.5,
            "support_size": 1,
            "min_logprob": -np.arange(rows) / rows,
        },
    )
    (row,) = wh.query("uniform_mixing").to_dicts()
    assert np.log(row["ceiling_median"]) == pytest.approx(-0.5, abs=5e-4)
    assert "even sample" in row["warning"]


@pytest.mark.slow
def test_contexts_matter_only_where_a_document_fills_one(wh, small):
    for texts, warns in ((["Short."] * 3, False), ([tiny.PROSE[:300]], True)):
        runs = [wh.ingest(small, texts, context=context)[0] for context in (32, 48)]
        assert wh.query("compare_models", runs=runs)["warning"].is_not_null().any() == warns


def test_document_scores(undisturbed):
    expected = []
    for rows in contents(undisturbed, "tokens", "run = 'small-mixed'").partition_by("doc"):
        logprob, spread = rows["gold_logprob"].to_numpy(), rows["varentropy"].to_numpy()
        excess = logprob + rows["entropy"].to_numpy()
        lowest = np.sort(excess / np.sqrt(spread))[: max(1, len(rows) // 5)]
        ratio = -logprob.sum() / np.log(rows["gold_rank"].to_numpy()).sum()
        expected.append(
            [
                rows["doc"][0],
                -logprob.mean(),
                lowest.mean(),
                excess.sum() / np.sqrt(spread.sum()),
                ratio,
            ]
        )
    found = undisturbed.query("document_scores", runs="small-mixed")
    names = ["doc", "loss", "min_k", "fast_detect_gpt", "log_rank_ratio"]
    assert found.select(names).to_numpy() == pytest.approx(np.array(expected), abs=1e-5)
    worst = [row[0] for row in sorted(expected, key=lambda row: -row[1])[:3]]
    for name in ("document_scores", "by_document"):
        assert (
            undisturbed.query(name, runs="small-mixed", sort="-loss", limit=3)["doc"].to_list()
            == worst
        )
        with pytest.raises(TailwhError, match="sort must be one of doc, tokens, loss"):
            undisturbed.query(name, sort="los")


TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
CHAT = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]


@pytest.mark.parametrize(
    ("record", "options"),
    [
        (
            {"body": "Some text", "q": "Ask", "loss": "mine"},
            {"text_field": "body", "prompt_field": "q", "prompt_separator": " "},
        ),
        ({"t": [5, 6], "p": [7]}, {"ids_field": "t", "prompt_ids_field": "p"}),
        ({"messages": CHAT}, {"chat_template": "chat.jinja"}),
    ],
)
@pytest.mark.slow
def test_json_lines_are_a_corpus_again(cli, wh, small, record, options):
    Path("chat.jinja").write_text(TEMPLATE)
    record = record | {"id": 2**60, "nested": {"empty": None, "é": [1.5]}}
    (first,) = wh.ingest(small, [record], **options)
    assert not cli("query", "document_scores", "-o", "kept.jsonl").status
    line = json.loads(Path("kept.jsonl").read_text())
    assert {key: line[key] for key in record} == record
    (second,) = wh.ingest(small, "kept.jsonl", **options)
    losses = wh.query("summary", runs=[first, second])["loss"]
    assert losses[0] == losses[1] == pytest.approx(line.get("tailwh_loss", line["loss"]))
