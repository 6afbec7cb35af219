"""Token by token, a model gives what its own forward pass gives on each whole sample."""

import copy
from contextlib import ExitStack

import numpy as np
import pytest
import tiny
import torch
from transformers.models.gpt2.modeling_gpt2 import GPT2LMHeadModel

from tailwh.ingest.model.engine import load_models
from tailwh.ingest.model.hf.checkpoint import from_memory

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

PROMPTS = [np.arange(5, 19), np.arange(40, 43)]


def decoded(model):
    """The ids and the logits after four more tokens, and any notices."""
    notices, checkpoint = [], from_memory(model, tiny.byte_tokenizer(), None)
    with ExitStack() as undo, torch.inference_mode():
        (engine,) = load_models([checkpoint], "cpu", 64, undo, notices.append)
        decoder = engine.decoder(undo, notices.append)
        decoding = decoder.start(PROMPTS, 4).select(np.arange(2), 4)
        for token in range(4):
            decoding = decoder.advance(decoding, np.array([token, token]))
        return engine.logits(decoding.states), " ".join(notices)


@torch.no_grad()
def expected(model):
    samples = (torch.tensor([[*prompt, *range(4)]]) for prompt in PROMPTS)
    return torch.cat([copy.deepcopy(model)(ids).logits[:, -1] for ids in samples])


def llama(**settings):
    return tiny.make_model("llama", **tiny.LLAMA, **settings)


def neo():
    sizes = {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "window_size": 9}
    return tiny.make_model("gpt_neo", **sizes, attention_types=[[["global", "local"], 1]])


def other_activation():
    model = llama()
    model.model.layers[0].mlp.act_fn = torch.nn.Tanh()
    return model


def patched_linear():
    model = llama()
    model.model.layers[0].mlp.down_proj.forward = lambda x: x[..., :32]
    return model


def hook_by_position():
    def flip(_, __, out):
        return out * torch.where(torch.arange(out.shape[1]) == 15, -1, 1)[:, None]

    model = llama()
    model.model.layers[0].register_forward_hook(flip)
    return model


def dynamic_rope():
    rope = {"rope_type": "dynamic", "factor": 8.0, "rope_theta": 1e4}
    return llama(max_position_embeddings=16, rope_parameters=rope)


@pytest.mark.parametrize(
    ("make", "cached"),
    [
        (tiny.make_model, True),
        (neo, True),
        (other_activation, True),
        (patched_linear, False),
        (hook_by_position, False),
        (dynamic_rope, False),
    ],
)
def test_decoding_gives_the_models_own_logits(make, cached):
    logits, notices = decoded(model := make())
    torch.testing.assert_close(logits, expected(model), atol=1e-4, rtol=0)
    assert ("without a cache" not in notices) == cached


def test_a_bfloat16_model_that_is_not_split_decodes_float32_logits():
    model = llama().to(torch.bfloat16)
    model.lm_head = torch.nn.Sequential(model.lm_head, torch.nn.Softsign())
    logits, notices = decoded(model)
    assert "own forward pass" in notices
    assert "without a cache" not in notices
    assert (logits != logits.bfloat16()).float().mean() > 0.9


@pytest.mark.parametrize("ignored", [None, "attention_mask", "use_cache"])
def test_a_faulty_cache_is_found_in_bfloat16(ignored, monkeypatch):
    real = GPT2LMHeadModel.forward

    def forward(self, input_ids, **arguments):
        if ignored == "use_cache":
            return real(self, input_ids)
        return real(self, input_ids, **{k: v for k, v in arguments.items() if k != ignored})

    model, notices = tiny.make_model().to(torch.bfloat16), []
    with ExitStack() as undo, torch.inference_mode():
        checkpoint = from_memory(model, tiny.byte_tokenizer(), None)
        (engine,) = load_models([checkpoint], "cpu", 64, undo, notices.append)
        monkeypatch.setattr(model, "forward", forward.__get__(model))
        engine.decoder(undo, notices.append)
    assert ["without a cache" in notice for notice in notices] == [True] * bool(ignored)
