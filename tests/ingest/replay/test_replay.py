"""States, pairs made afterwards, and derived views, against the models' own forward passes."""

import shutil

import numpy as np
import pytest
import tiny
import torch
import transformers
from polars.testing import assert_frame_equal
from support import DUCKDB, contents, run

from tailwh import TailwhError
from tailwh.ingest.model import devices
from tailwh.ingest.model.head import Head
from tailwh.ingest.model.hf.checkpoint import Checkpoint
from tailwh.ingest.score.scorer import Scorer
from tailwh.ingest.write import committer, states

TEXTS = [tiny.PROSE[:900], "", *tiny.sentences(60)]
SMOOTH = ["run", "oracle_run", "doc", "pos", "kl", "tv", "dot", "gold_logprob", "oracle_entropy"]


def entropy(logprobs, gold):
    return {"h": -(logprobs.exp() * logprobs).sum(1), "hit": logprobs.argmax(1) == gold, "id": gold}


def assert_same_pairs(wh, undisturbed, tolerance):
    ours, theirs = (contents(w, "pairs").select(SMOOTH) for w in (wh, undisturbed))
    assert_frame_equal(ours, theirs, abs_tol=tolerance)


def assert_entropy(wh, name, tolerance=1e-3):
    both = wh.sql(f"FROM tokens FULL JOIN {name} USING (run, doc, pos)")
    assert both["id"].to_list() == both["token_id"].to_list()
    np.testing.assert_allclose(both["h"], both["entropy"], atol=tolerance)


def test_quantised_states_are_within_half_a_step():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(50, 6)) * [0, 1e-6, 1, 1, 300, 5] + 40).astype(np.float32)
    tables = [states.quantise(values[a:b], a) for a, b in ((0, 1), (1, 50))]
    import pyarrow as pa

    restored = states.restore(
        *(pa.concat_tables(map(pa.table, t)) for t in zip(*tables, strict=True))
    )
    assert (restored[0] == values[0]).all()
    assert (np.abs(restored - values) <= np.ptp(values, axis=0) / 2**17 + 1e-4).all()


@pytest.mark.parametrize("kind", ["gpt2", "gemma2"])
def test_states_replay_the_distribution_after_the_model_is_gone(kind, wh, tmp_path, capsys):
    settings = (
        {**tiny.LLAMA, "head_dim": 8, "final_logit_softcapping": 2.0} if kind != "gpt2" else {}
    )
    model = tiny.make_model(kind, **settings)
    model.set_attn_implementation("eager")
    (name,) = wh.ingest(tiny.save(tmp_path / "m", model), TEXTS[:3], keep="states")
    assert "64 bytes per token" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "m")
    seen = []
    wh.derive("seen", name, lambda logprobs, gold: seen.append(logprobs) or {"id": gold})
    sequences = ([0, *tiny.encode(tiny.byte_tokenizer(), text)] for text in TEXTS[:3])
    own = np.array([row for ids in sequences for row, _ in tiny.own_logits(model, ids, 64, 64)])
    distance = (torch.cat(seen).exp() - torch.from_numpy(own).softmax(1)).abs().sum(1) / 2
    assert distance.mean() < 2e-4


@pytest.mark.slow
@pytest.mark.parametrize("kept", [(), (0,), (1,), (0, 1)])
def test_a_later_pair_equals_an_ingests(kept, wh, small, other, corpus, undisturbed, monkeypatch):
    names = [
        wh.ingest(model, corpus, context=64, keep="states" if index in kept else "none")[0]
        for index, model in enumerate((small, other))
    ]
    load, loaded = Checkpoint.read_weights, []

    def one_at_a_time(self, *arguments, **options):
        import weakref

        assert not any(model() for model in loaded)
        model = load(self, *arguments, **options)
        loaded.append(weakref.ref(model))
        return model

    monkeypatch.setattr(Checkpoint, "read_weights", one_at_a_time)
    wh.pair(*names)
    assert len(loaded) == 2 - len(kept)
    assert_same_pairs(wh, undisturbed, 2e-3 if kept else 1e-5)
    ours, theirs = (w.query("crossover").select("tokens", "in_blocks") for w in (wh, undisturbed))
    assert ours.equals(theirs)


@pytest.mark.slow
def test_pairs_shard_and_extend_either_way(wh, cli, small, other, corpus, undisturbed):
    options = {"context": 64, "keep": "states"}
    names = [wh.ingest(m, corpus, max_tokens=5000, **options)[0] for m in (small, other)]
    assert "partial" in cli("pair", *names, "--shard", "1/2").out
    assert "5,000 tokens, complete" in cli("pair", *names, "--shard", "0/2").out
    wh.ingest(small, corpus, oracle=other, max_tokens=7000)
    wh.ingest([small, other], corpus)
    wh.pair(*names)
    assert_same_pairs(wh, undisturbed, 2e-3)


@pytest.mark.slow
def test_what_cannot_be_paired_is_refused(wh, cli, small, other, tmp_path):
    (first,) = wh.ingest(small, TEXTS[:3])
    (elsewhere,) = wh.ingest(other, TEXTS[2:5])
    odd = tiny.save(tmp_path / "odd", tiny.make_model(), tiny.byte_tokenizer(350))
    (foreign,) = wh.ingest(odd, TEXTS[:3])
    (fleeting,) = wh.ingest(tiny.make_model(seed=5), TEXTS[:3], tokenizer=tiny.byte_tokenizer())
    (changed,) = wh.ingest(tiny.save(tmp_path / "m", tiny.make_model(seed=6)), TEXTS[:3])
    tiny.save(tmp_path / "m", tiny.make_model(seed=7))
    causes = {first: "itself", elsewhere: "different texts", foreign: "tokenizers"}
    causes |= {fleeting: "keep='states'", changed: "has changed", "nope": "Unknown run"}
    for oracle, cause in causes.items():
        cli("pair", first, oracle).refused(cause)
    assert wh.sql("SELECT count(*) FROM pairs").item() == 0
    assert "partial" not in cli("runs").err


@pytest.mark.slow
@pytest.mark.catalog
def test_a_derived_view_resumes_and_is_replaced(wh, small, corpus, folder, cli, monkeypatch):
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    (name,) = wh.ingest(small, corpus, keep="none")
    wh.derive("mine", name, entropy, shard=(0, 2))
    assert "mine) is partial" in cli("sql", "FROM mine LIMIT 1").err
    wh.derive("mine", name, entropy)
    assert_entropy(wh, "mine", 1e-4)
    parts = sorted(folder.rglob("*.derived.parquet"))
    wh.derive("mine", name, entropy)
    assert sorted(folder.rglob("*.derived.parquet")) == parts
    assert not cli("compact").status
    assert len(list(folder.rglob("*.derived.parquet"))) == 1 < len(parts)
    assert_entropy(wh, "mine", 1e-4)
    for factor in (2, 3):
        wh.derive("mine", name, lambda _, gold, factor=factor: {"x": gold * factor})
    wrong = "SELECT count_if(x <> 3 * token_id) FROM mine JOIN tokens USING (run, doc, pos)"
    assert run(*DUCKDB, "-csv", "-noheader", folder / "tailwh.duckdb", wrong).stdout == "0\n"
    assert not cli("rm", name).status
    assert not list(folder.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("view", "function", "cause"),
    [
        ("tokens", entropy, "own views"),
        ("a b", entropy, "letters"),
        ("v", lambda logprobs, _: logprobs.sum(1), "dict"),
        ("v", lambda logprobs, _: {"x": logprobs}, "one value per row"),
        ("v", lambda _, gold: {"doc": gold}, "cannot be named"),
    ],
)
@pytest.mark.slow
def test_a_bad_derivation_loses_nothing(view, function, cause, wh, small):
    (name,) = wh.ingest(small, TEXTS[:3], keep="states")
    wh.derive("v", name, entropy)
    with pytest.raises(TailwhError, match=cause):
        wh.derive(view, name, function)
    assert_entropy(wh, "v")


@pytest.mark.slow
def test_a_damaged_head_is_found_and_repaired(wh, cli, small, corpus, folder, monkeypatch):
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    (name,) = wh.ingest(small, corpus, keep="states", shard=(1, 2))
    wh.ingest(small, corpus)
    (head,) = folder.rglob("*.head.parquet")
    head.write_bytes(head.read_bytes()[::-1])
    assert "altered" in cli("verify").out
    wh.ingest(small, corpus)
    assert not cli("compact").status
    assert not cli("verify").status
    monkeypatch.delattr(Scorer, "score")
    wh.derive("mine", name, entropy)
    assert_entropy(wh, "mine")


@pytest.mark.slow
def test_a_model_without_a_separable_head_is_run_again(wh, small, other, monkeypatch, capsys):
    monkeypatch.setattr(transformers.GPT2LMHeadModel, "get_output_embeddings", lambda _: None)
    with pytest.raises(TailwhError, match="--keep states"):
        wh.ingest(small, TEXTS[:3], keep="states")
    names = wh.ingest([small, other], TEXTS[:3])
    wh.pair(*names)
    own = contents(wh, "tokens", f"run = '{names[0]}'")["gold_logprob"]
    np.testing.assert_allclose(contents(wh, "pairs")["gold_logprob"], own, atol=1e-5)


@pytest.mark.slow
def test_a_pair_never_stores_nan(wh, small, other, monkeypatch):
    names = wh.ingest([small, other], TEXTS[:3], keep="states")
    project = Head.__call__

    def broken(head, hidden):  # after the rows that are checked against the stored ones
        logits = project(head, hidden)
        logits[-1, 7] = torch.nan if len(seen) > 1 else logits[-1, 7]
        seen.append(head)
        return logits

    seen = []
    monkeypatch.setattr(devices, "choose_chunk_rows", lambda *_: 64)
    monkeypatch.setattr(Head, "__call__", broken)
    with pytest.raises(TailwhError, match="NaN"):
        wh.pair(*names)
    assert wh.sql("SELECT count(*) FROM pairs").item() == 0
