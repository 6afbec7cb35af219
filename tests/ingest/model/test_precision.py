"""Logits are float32 on every path, and no score follows the caller's settings or a neighbour."""

import copy
from contextlib import ExitStack

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers
from numpy.testing import assert_allclose
from torch import backends

from tailwh.ingest.kernels.cpu import gelu as cpu_gelu
from tailwh.ingest.model.hf import fast_body
from tailwh.ingest.model.hf.engine import TransformersEngine
from tailwh.ingest.model.precision import full_precision

NEO = {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "window_size": 9}
NEO["attention_types"] = [[["global", "local"], 1]]


class Subclass(torch.nn.Linear):
    def forward(self, x):
        return x @ self.weight.T + self.bias


class Bent(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.abs())


def offset_model(head=torch.nn.Linear):
    """Like Pythia's, its logits lie near 1,000, where bfloat16 moves in steps of 4."""
    model = tiny.make_model("llama", **tiny.LLAMA)
    model.lm_head = head(32, 400)
    model.lm_head.bias.data += 1000
    model.lm_head.weight.data *= 10
    return model.to(torch.bfloat16)


def with_a_precise_head(model):
    model = copy.deepcopy(model)
    model.get_output_embeddings().double()
    model.get_output_embeddings().register_forward_pre_hook(lambda _, x: (x[0].double(),))
    return model


def hooked():
    model = offset_model()
    model.lm_head.register_forward_hook(lambda _, __, out: out - 3)
    return model


def adapted():
    config = peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False)
    return peft.get_peft_model(offset_model(), config).eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "split"),
    [
        (offset_model, True),
        (lambda: offset_model(Subclass), True),
        (adapted, True),
        (lambda: offset_model(Bent), False),
        (hooked, False),
    ],
)
def test_a_bfloat16_model_has_float32_logits(make, split, ingest, stored, own, texts, capsys):
    model = make()
    expected = own(with_a_precise_head(model), texts[:1])
    assert np.abs(own(model, texts[:1]) - expected).mean() > 0.3
    assert_allclose(stored(ingest(model, texts[:1])), expected, atol=2e-3)
    assert ("own forward pass" not in capsys.readouterr().err) == split


@pytest.mark.slow
def test_pythia_in_bfloat16(ingest, stored, capsys):
    text = (
        "The committee met on Tuesday and agreed that the old bridge over the river should be "
        "closed until the spring."
    )
    loss = -stored(ingest("pythia-70m", [text], dtype="bfloat16")).mean()
    assert loss == pytest.approx(3.75, abs=0.25)  # with bfloat16 logits it is 5.86
    assert "own forward pass" not in capsys.readouterr().err


def without_a_layer(module, hidden_states, *arguments, real=fast_body._neo_attention, **options):
    output, weights = real(module, hidden_states, *arguments, **options)
    return output * (module.layer_id != 1), weights


def without_the_window(query, key, value, window, real=fast_body._attention):
    return real(query, key, value, query.shape[2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "bug",
    [
        None,
        (fast_body, "_neo_attention", without_a_layer),
        (fast_body, "_attention", without_the_window),
        (cpu_gelu, "tanh_gelu", torch.relu),
    ],
)
def test_the_check_rejects_a_planted_bug_and_nothing_else(bug, dtype, monkeypatch):
    if bug:
        monkeypatch.setattr(*bug)
    model, notices = tiny.make_model("gpt_neo", **NEO).to(dtype), []
    ids = torch.arange(40)[None]
    with ExitStack() as undo, torch.inference_mode():
        expected = model.transformer(ids).last_hidden_state
        states = TransformersEngine(model, "m", 64, undo, notices.append).body(ids)
    assert (states - expected).abs().max() < (0.2 if dtype == torch.bfloat16 else 0.03)
    if bug is None:
        assert notices == []
    elif without_the_window not in bug:  # there the other fast layers stay, and need no notice
        assert "differs from it" in notices[0]


@pytest.mark.slow
def test_a_callers_settings_neither_leak_in_nor_get_lost(ingest, stored, own):
    model, matmuls = tiny.make_model(), (backends.cuda.matmul, backends.mkldnn.matmul)
    expected = own(model)
    with torch.autocast("cpu", torch.bfloat16), ExitStack() as undo:
        for matmul, precision in zip(matmuls, ("tf32", "bf16"), strict=True):
            undo.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = precision
        name = ingest(model)
        assert torch.is_autocast_enabled("cpu")
        assert [matmul.fp32_precision for matmul in matmuls] == ["tf32", "bf16"]
    assert_allclose(stored(name), expected, atol=1e-4)


@pytest.mark.slow
def test_a_callers_defaults_do_not_reach_a_model_in_files(small, ingest, stored, own):
    expected = own(transformers.AutoModelForCausalLM.from_pretrained(small))
    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.float32)
        torch.set_default_dtype(torch.bfloat16)
        state = torch.get_rng_state()
        name = ingest(small)
        assert torch.get_default_dtype() == torch.bfloat16
    assert torch.equal(torch.get_rng_state(), state)
    assert_allclose(stored(name), expected, atol=1e-4)


def settings():
    owners = backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [owner.fp32_precision for owner in owners], backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("level", ["high", "medium"])
def test_the_older_matmul_setting_is_restored_also_after_a_failure(level):
    untouched = settings()
    with full_precision():  # which also undoes this test's own setting
        torch.set_float32_matmul_precision(level)
        before = settings()
        with pytest.raises(KeyError), full_precision():
            inside = torch.get_float32_matmul_precision(), settings()
            raise KeyError
        assert (torch.get_float32_matmul_precision(), settings()) == (level, before)
    assert inside == ("highest", (["ieee"] * 4, False))
    assert settings() == untouched


def long_rope():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 64}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [2.0, 4.0, 6.0, 8.0]}
    limits = {"max_position_embeddings": 256, "original_max_position_embeddings": 64}
    return tiny.make_model("phi3", **tiny.LLAMA, **limits, rope_parameters=rope)


@pytest.mark.slow
def test_padding_does_not_switch_a_documents_long_rope(ingest, stored, own):
    model, texts = long_rope(), [("~^" * 40)[:length] for length in (60, 68, 64, 65)]
    assert_allclose(stored(ingest(model, texts)), own(model, texts), atol=1e-4)


@pytest.mark.slow
def test_a_model_that_mixes_its_batch_scores_each_window_alone(
    ingest, stored, own, small, monkeypatch, capsys
):
    def forward(self, x, real=transformers.models.gpt2.modeling_gpt2.GPT2MLP.forward):
        return real(self, x + x.mean(0))

    # In a model that is loaded by name, only a probe can find this.
    monkeypatch.setattr(transformers.models.gpt2.modeling_gpt2.GPT2MLP, "forward", forward)
    model = transformers.AutoModelForCausalLM.from_pretrained(small)
    assert_allclose(stored(ingest(small)), own(model), atol=1e-4)
    assert "depend on the other windows" in capsys.readouterr().err
