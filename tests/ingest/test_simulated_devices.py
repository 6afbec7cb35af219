"""Whole jobs on simulated GPUs, against the same jobs on the CPU."""

import numpy as np
import pytest
import simulated_devices
import tiny
import torch
import transformers
from simulated_devices import simulated

import tailwh
from tailwh import TailwhError
from tailwh.ingest.model import devices
from tailwh.ingest.model.hf.cache import _ReservedLayer
from tailwh.ingest.model.hf.decoder import CachedDecoder
from tailwh.ingest.model.hf.engine import TransformersEngine
from tailwh.ingest.score import results

pytest.importorskip("triton")

TEXTS = tiny.sentences(12)
SIZE = {"hidden_size": 64, "num_attention_heads": 2, "initializer_range": 0.1}
LLAMA = {**SIZE, "num_hidden_layers": 2, "intermediate_size": 96, "num_key_value_heads": 1}
NEO = {**SIZE, "num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 9}
MACHINES = {
    "one GPU": ("cuda", {}),
    "a spread model": ("cuda", {"spread": True}),
    "a T4": ("cuda", {"name": "T4", "major": 7}),
    "a Mac": ("mps", {}),
}
CHECKED = {
    "tokens": "gold_logprob, entropy, top10_mass",
    "spectra": "logprobs[1], logprobs[32], list_sum(counts)",
    "words": "coalesce(corrected_surprisal, -1)",
    "pairs": "kl, tv, oracle_entropy",
    "steps": "COLUMNS(lambda name: name != 'run')",
    "mine": "h",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    made = {
        "llama": tiny.make_model("llama", **LLAMA),
        "teacher": tiny.make_model("llama", seed=1, **LLAMA).bfloat16(),
        "neo": tiny.make_model("gpt_neo", **NEO),
        "gpt2": tiny.make_model("gpt2", **SIZE, num_hidden_layers=2),
    }
    return {name: tiny.save(folder / name, model) for name, model in made.items()}


def entropy(logprobs, gold):
    return {"h": -(logprobs.exp() * logprobs).sum(1)}


def all_jobs(path, models, device):
    wh, model, oracle = tailwh.connect(path), models["llama"], models["teacher"]
    wh.ingest(model, TEXTS, oracle=oracle, keep=["spectrum", "states"], name="a", device=device)
    for name in ("b", "c"):  # without states, so pairing them needs both models
        wh.ingest(model if name == "b" else oracle, TEXTS, name=name, device=device)
    wh.pair("b", "c", device=device)
    wh.pair("a-teacher", "a", device=device)
    for run in ("a", "b"):
        wh.derive("mine", run, entropy, device=device)
    samplers = ["top_p=0.9", "oracle_head"]
    options = {"sampler": samplers, "new_tokens": 5, "prompt_tokens": 9, "name": "g"}
    wh.generate(model, TEXTS[:5], oracle=oracle, judge=oracle, device=device, **options)
    return wh


def values(wh, view):
    order = {"pairs": "oracle_run, doc, pos", "words": "doc, word_pos"}.get(view, "doc, pos")
    return wh.sql(f"SELECT {CHECKED[view]} FROM {view} ORDER BY run, {order}").to_numpy()


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory, models):
    return all_jobs(tmp_path_factory.mktemp("cpu"), models, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.long
def test_every_job_stores_what_the_cpu_does(machine, models, on_the_cpu, tmp_path, monkeypatch):
    device, kind = MACHINES[machine]
    with simulated(monkeypatch, **kind):
        wh = all_jobs(tmp_path, models, device)
    for view in CHECKED:
        expected = values(on_the_cpu, view)
        assert len(expected)
        np.testing.assert_allclose(values(wh, view), expected, atol=1e-3, err_msg=view)
    splits = machine in ("one GPU", "a spread model")
    recorded = wh.sql("SELECT DISTINCT device LIKE '%cpu%', arithmetic FROM runs").rows()
    assert recorded == [(False, "split bfloat16" if splits else "float32")]


def test_the_simulation_shows_a_copy_that_is_read_too_soon(models, wh, monkeypatch):
    with simulated(monkeypatch):
        monkeypatch.setattr(results, "_fetch", lambda t: t.to("cpu", non_blocking=True).numpy())
        (run,) = wh.ingest(models["llama"], TEXTS, keep="none", device="cuda")
    assert wh.sql(f"SELECT DISTINCT entropy FROM tokens WHERE run = '{run}'").rows() == [(1,)]


@pytest.mark.parametrize("name", ["neo", "gpt2", "teacher"])
def test_split_products_are_as_exact_as_promised(name, models, wh, monkeypatch, capsys):
    kept = []

    def keep(logprobs, gold):
        kept.append(logprobs.cpu().double().exp())
        return {"gold": gold}

    with simulated(monkeypatch):
        (run,) = wh.ingest(models[name], [TEXTS[0][:60]], dtype="float32", progress=False)
        wh.derive("kept", run, keep, progress=False)
    assert not capsys.readouterr().err
    ids = torch.tensor([[0, *tiny.encode(tiny.byte_tokenizer(), TEXTS[0][:60])]])
    model = transformers.AutoModelForCausalLM.from_pretrained(models[name], dtype=torch.float64)
    distance = (kept[0] - model(ids).logits[0, :-1].softmax(1)).abs().sum(1).mean() / 2
    assert 1e-6 < distance < 1e-4
    assert wh.sql("SELECT arithmetic FROM runs").item() == "split bfloat16"


def test_products_that_are_not_exact_are_left_out_with_a_notice(models, wh, monkeypatch, capsys):
    def without_low_parts(matrix, copies, low, real=simulated_devices.side_by_side):
        return real(matrix.bfloat16().float(), copies, low)

    monkeypatch.setattr(simulated_devices, "side_by_side", without_low_parts)
    with simulated(monkeypatch):
        wh.ingest(models["llama"], TEXTS, name="gpu")
    assert "without split bfloat16 products: they differ from float64" in capsys.readouterr().err
    wh.ingest(models["llama"], TEXTS, name="cpu")
    assert wh.sql("SELECT DISTINCT arithmetic FROM runs").item() == "float32"
    gaps = "SELECT max(entropy) - min(entropy) FROM tokens GROUP BY doc, pos"
    assert wh.sql(gaps).to_numpy().max() < 1e-5


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [({}, {}, 1), ({}, {"dtype": "float32"}, 0), ({"major": 7}, {}, 0), ({}, {"device": "cpu"}, 0)],
)
def test_one_notice_says_what_bfloat16_gains(kind, options, said, models, wh, monkeypatch, capsys):
    with simulated(monkeypatch, **kind):
        wh.ingest([models["llama"], models["gpt2"]], TEXTS[:2], **options)
        assert capsys.readouterr().err.count("--dtype bfloat16") == said
        wh.ingest([models["llama"], models["gpt2"]], TEXTS[:2], **options)
        assert "--dtype bfloat16" not in capsys.readouterr().err  # there was nothing to do


def test_an_old_gpu_gets_float16_and_can_still_run_bfloat16(models, wh, monkeypatch, capsys):
    with simulated(monkeypatch, name="T4", major=7, memory=500_000):
        wh.ingest(models["llama"], TEXTS[:3])
        assert "so it runs in float16" in capsys.readouterr().err
        wh.ingest(models["llama"], TEXTS[:3], dtype="bfloat16")
    assert "own forward pass" not in capsys.readouterr().err
    wh.ingest(models["llama"], TEXTS[:3])
    losses = dict(wh.sql("SELECT dtype, loss FROM summary() JOIN runs USING (run)").rows())
    assert losses == pytest.approx(
        dict.fromkeys(["float32", "float16", "bfloat16"], losses["float32"]), abs=0.01
    )


@pytest.mark.parametrize("prompts", [TEXTS[:3], ["a", TEXTS[0]]], ids=["even", "padded"])
@pytest.mark.parametrize("name", ["llama", "neo", "gpt2"])
def test_generation_waits_once_per_position(name, prompts, models, wh, monkeypatch):
    counts, advance = [], CachedDecoder.advance

    def counting(*arguments):
        counts.append(gpus.waits)
        return advance(*arguments)

    monkeypatch.setattr(CachedDecoder, "advance", counting)
    options = {"sampler": "temperature=0.9,top_p=0.9", "new_tokens": 14, "prompt_tokens": 3}
    with simulated(monkeypatch) as gpus:
        wh.generate(models[name], prompts, name="gpu", **options)
    assert np.diff(counts[-14:]).tolist() == [1] * 13
    wh.generate(models[name], prompts, name="cpu", **options)
    gpu, cpu = (
        wh.sql(f"SELECT token_id, entropy FROM tokens WHERE run = '{run}' ORDER BY doc, pos")
        for run in ("gpu", "cpu")
    )
    np.testing.assert_allclose(gpu.to_numpy(), cpu.to_numpy(), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("prompts", [TEXTS[:3], ["a", TEXTS[0]]], ids=["even", "padded"])
def test_a_step_attends_to_the_cache_as_it_is(prompts, dtype, models, wh, monkeypatch):
    seen, caches = [], set()
    attend, update = torch.nn.functional.scaled_dot_product_attention, _ReservedLayer.update

    def updating(*arguments, **options):
        keys, values = update(*arguments, **options)
        seen.append([keys.data_ptr()])
        caches.add(keys.data_ptr())
        return keys, values

    def attending(query, key, *others, **options):
        if seen and len(seen[-1]) == 1:
            seen[-1].append(key.data_ptr())
        return attend(query, key, *others, **options)

    monkeypatch.setattr(_ReservedLayer, "update", updating)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attending)
    with simulated(monkeypatch):
        wh.generate(models["llama"], prompts, new_tokens=6, prompt_tokens=3, dtype=dtype)
    assert len(seen) > 2 * len(caches)
    assert all(kept == read for kept, read in seen)


@pytest.mark.parametrize("machine", ["one GPU", "a spread model", "a Mac"])
def test_a_shared_prompt_is_read_once_without_waiting(machine, models, wh, monkeypatch):
    records = [{"q": TEXTS[0][:70], "text": text[:20]} for text in TEXTS]
    device, kind = MACHINES[machine]
    waits, read_tree = [], TransformersEngine.read_tree

    def counting(*arguments):
        before = gpus.waits
        states = read_tree(*arguments)
        waits.append(gpus.waits - before)
        return states

    options = {"prompt_field": "q", "dtype": "float32"}
    wh.ingest(models["llama"], records, name="cpu", **options)
    monkeypatch.setattr(TransformersEngine, "read_tree", counting)
    with simulated(monkeypatch, **kind) as gpus:
        wh.ingest(models["llama"], records, name="gpu", device=device, **options)
    assert len(waits) == 1
    assert waits == [0] or device == "mps"  # which shares its memory with the host
    gaps = "SELECT max(gold_logprob) - min(gold_logprob) FROM tokens GROUP BY doc, pos"
    assert wh.sql(gaps).to_numpy().max() < 1e-3


def test_a_processors_tensors_follow_the_scores(models, wh, monkeypatch):
    banned = torch.arange(400) > 9

    def ban(ids, scores):
        return scores.masked_fill(banned, -torch.inf)

    options = {"new_tokens": 4, "prompt_tokens": 3, "samples": 2}
    longer = transformers.MinLengthLogitsProcessor(50, list(range(390)))
    with simulated(monkeypatch):
        wh.generate(models["llama"], TEXTS[:2], sampler=longer, name="g", **options)
        with pytest.raises(TailwhError, match=r"ban failed .* cuda:0(.|\n)*\.to\(scores.device\)"):
            wh.generate(models["llama"], TEXTS[:2], sampler=ban, **options)
    assert wh.sql("SELECT min(token_id) >= 390, count(*) FROM tokens WHERE run = 'g'").rows() == [
        (True, 16)
    ]


def test_batches_follow_the_weights_and_not_the_free_memory(models, wh, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (1, 1))
    with simulated(monkeypatch, memory=2**29 + 2**20):
        wh.ingest(models["llama"], TEXTS[:2])
    assert wh.sql("SELECT batch_tokens FROM runs").item() == 2**14


def test_the_default_samples_of_a_large_model_fit_its_gpu(models, wh, monkeypatch):
    # pythia-6.9b in float32 leaves 57 GB of an H100, and caches a megabyte for each token.
    assert devices.choose_samples(57 * 10**9, 2**20 * (32 + 160), 256) == 128
    per_sample = 2 * 2 * 32 * 4 * (4 + 4 + 8)  # keys and values, layers, size, bytes, tokens
    weights = (
        4 * transformers.AutoModelForCausalLM.from_pretrained(models["llama"]).num_parameters()
    )
    with simulated(monkeypatch, memory=weights + 7 * per_sample):
        options = {"prompt_tokens": 3, "new_tokens": 8, "dtype": "float32", "name": "g"}
        wh.generate(models["llama"], TEXTS, **options)
    assert wh.sql("SELECT batch_tokens FROM runs WHERE run = 'g'").item() == 4
