"""What is stored is the model in the files, whole, or nothing is."""

import copy
import json
from pathlib import Path

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers
from gguf_files import write_gguf
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file

from tailwh import TailwhError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

TARGETS = {"target_modules": ["q_proj", "down_proj"], "task_type": "CAUSAL_LM"}


@pytest.fixture
def base(tmp_path):
    return tiny.save(tmp_path / "base", tiny.make_model("llama", **tiny.LLAMA))


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def trained(model, config, folder, **saving):
    adapted = peft.get_peft_model(model, config)
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    adapted.eval().save_pretrained(folder, **saving)
    return adapted


def rewrite(folder, change):
    (path,) = Path(folder).glob("*.safetensors")
    save_file(change(load_file(path)), path, {"format": "pt"})


def configure(folder, name="config.json", **changes):
    path = Path(folder, name)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


ADAPTERS = {
    "dora": peft.LoraConfig(**TARGETS, use_dora=True, use_rslora=True),
    "pissa": peft.LoraConfig(**TARGETS, init_lora_weights="pissa"),
    "head": peft.LoraConfig(target_modules=["lm_head", "embed_tokens"]),
    "copied_head": peft.LoraConfig(**TARGETS, modules_to_save=["lm_head", "norm"]),
    "tokens": peft.LoraConfig(**TARGETS, trainable_token_indices=[0, 65, 221]),
    "replicated": peft.LoraConfig(**TARGETS, layer_replication=[(0, 2), (1, 2)]),
    "ia3": peft.IA3Config(**TARGETS, feedforward_modules=["down_proj"]),
    "vera": peft.VeraConfig(**TARGETS, r=4),
    "loha": peft.LoHaConfig(**TARGETS),
    "adalora": peft.AdaLoraConfig(**TARGETS, total_step=9),
    "ln": peft.LNTuningConfig(task_type="CAUSAL_LM"),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_adapters(kind, base, tmp_path, ingest, stored, own):
    model = trained(load(base), copy.deepcopy(ADAPTERS[kind]), tmp_path / "adapter")
    assert_allclose(stored(ingest(tmp_path / "adapter")), own(model), atol=2e-4)
    assert np.abs(own(model) - own(load(base))).max() > 0.01


@pytest.mark.parametrize("before", ["", "base_model.model."])
def test_an_adapter_saved_from_a_compiled_model(before, base, tmp_path, ingest, stored, own):
    model = trained(load(base), peft.LoraConfig(**TARGETS), folder := tmp_path / "adapter")
    rewrite(folder, lambda w: {f"{before}_orig_mod.{k.removeprefix(before)}": w[k] for k in w})
    assert_allclose(stored(ingest(folder)), own(model), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: {f"module.{k}": v for k, v in w.items()}, "has no place for"),
        (lambda w: {k: v for k, v in w.items() if "layers.1" not in k}, "lacks weights"),
        (lambda w: {}, "lacks weights"),
        (lambda w: {k: v[:-1].clone() for k, v in w.items()}, "size mismatch"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(change, cause, base, tmp_path, cli):
    trained(load(base), peft.LoraConfig(**TARGETS), folder := tmp_path / "adapter")
    rewrite(folder, change)
    cli("ingest", "--model", folder).refused(cause)


@pytest.mark.parametrize(
    ("tied", "copied"),
    [
        (False, None),
        (True, None),
        (True, ["lm_head"]),
        (True, ["lm_head", "embed_tokens"]),
        (False, ["lm_head", "embed_tokens"]),
    ],
)
def test_an_adapter_with_added_tokens(tied, copied, tmp_path, ingest, stored, own):
    model = tiny.make_model("llama", **tiny.LLAMA, tie_word_embeddings=tied)
    model = load(tiny.save(tmp_path / "base", model))
    tokenizer = copy.deepcopy(tiny.byte_tokenizer())
    tokenizer.add_tokens(["<tool>", "zebra"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = peft.LoraConfig(**TARGETS, modules_to_save=copied)
    model = trained(model, config, folder := tmp_path / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(folder)
    texts = ["a zebra and a <tool>"]
    assert 401 in tiny.encode(tokenizer, texts[0])
    assert_allclose(stored(ingest(folder, texts)), own(model, texts, tokenizer), atol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: configure(f, num_hidden_layers=1), "does not use, such as model.layers.1"),
        (lambda f: configure(f, num_hidden_layers=3), "lacks weights such as model.layers.2"),
        (lambda f: configure(f, intermediate_size=40), "its configuration says"),
        (lambda f: rewrite(f, lambda w: {f"x.{k}": v for k, v in w.items()}), "It has x.lm_head"),
    ],
)
def test_missing_and_unused_weights_are_refused(spoil, cause, base, cli):
    spoil(base)
    cli("ingest", "--model", base).refused(cause)
    assert cli("runs", "--format", "json").rows() == []


def test_a_head_that_the_configuration_wrongly_ties_is_used_and_told(base, cli, stored, own, texts):
    expected = own(load(base), texts[:1])
    configure(base, tie_word_embeddings=True)
    result = cli("ingest", "--model", base, "--corpus", "-", "--name", "r", stdin=texts[0].encode())
    assert "gave a warning" in result.err
    assert_allclose(stored("r"), expected, atol=1e-4)


def multimodal(kind):
    text = {**tiny.LLAMA, "vocab_size": 400, "initializer_range": 0.2, "head_dim": 8}
    text |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    vision = {**tiny.SIZE, "intermediate_size": 16, "image_size": 28, "patch_size": 14}
    if kind == "qwen2_5_vl":
        text["rope_parameters"] = {"rope_type": "default", "mrope_section": [2, 1, 1]}
        vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
        vision["out_hidden_size"] = 32
    elif kind == "mistral3":
        vision["head_dim"] = 8
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
    torch.manual_seed(0)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


@pytest.mark.parametrize("kind", ["qwen2_5_vl", "mistral3", "gemma3"])
def test_a_multimodal_folder_gives_its_text_models_scores(kind, tmp_path, ingest, stored, own):
    folder = tiny.save(tmp_path / kind, model := multimodal(kind))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_allclose(stored(ingest(folder)), own(model, tokenizer=tokenizer), atol=1e-4)


def test_an_adapter_on_a_multimodal_model(tmp_path, ingest, stored, own):
    folder = tiny.save(tmp_path / "base", multimodal("mistral3"))
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    model = trained(model, peft.LoraConfig(**TARGETS), tmp_path / "adapter")
    assert_allclose(stored(ingest(tmp_path / "adapter")), own(model), atol=1e-4)


@pytest.mark.parametrize("kind", ["dynamic", "yarn", "linear"])
def test_scaled_rope_reaches_beyond_the_stated_limit(kind, tmp_path, ingest, stored, own):
    rope = {"rope_type": kind, "factor": 4.0, "rope_theta": 1e4}
    model = tiny.make_model("llama", **tiny.LLAMA, rope_parameters=rope)
    folder, texts = tiny.save(tmp_path / kind, model), [tiny.PROSE[:n] for n in (480, 470, 200, 99)]
    name = ingest(folder, texts, context=256)
    assert_allclose(stored(name), own(model, texts, fresh=True), atol=2e-4)
    with pytest.raises(TailwhError, match="at most 256"):
        ingest(folder, context=257)


def test_a_gguf_file(tmp_path, ingest, stored, own):
    model = tiny.make_model("llama", **tiny.LLAMA)
    name = ingest(write_gguf(tmp_path / "Tiny.gguf", model), engine="transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, gguf_file="Tiny.gguf")
    assert name == "tiny-memory"
    assert_allclose(stored(name), own(model, tokenizer=tokenizer), atol=1e-4)


def test_a_gguf_file_that_would_not_be_read_whole_is_refused(tmp_path, cli):
    model, path = tiny.make_model("llama", **tiny.LLAMA), tmp_path / "m.gguf"
    cli("ingest", "--model", path).refused("does not exist")
    write_gguf(path, model, extra="blk.0.attn_q.bias")
    cli("ingest", "--model", path, "--engine", "transformers").refused(
        "would drop some of its weights"
    )
    write_gguf(path, model, rope_scaling=True)
    cli("ingest", "--model", path, "--engine", "transformers").refused("would drop its scaled RoPE")
    path.write_bytes(path.read_bytes()[:200])
    cli("ingest", "--model", path, "--engine", "transformers").refused("Cannot load")
    path.write_text("version https://git-lfs")
    cli("ingest", "--model", path).refused("no GGUF file")
