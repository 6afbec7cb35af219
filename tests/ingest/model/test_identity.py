"""A model in memory is known by what it computes, as well as by its weights."""

import json
import shutil
import sys
import types
import warnings
from contextlib import ExitStack

import numpy as np
import peft
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from support import ROOT, run
from torch.nn.utils import parametrize, prune
from transformers.models.llama import modeling_llama

from tailwh import TailwhError
from tailwh.ingest.model.hf.checkpoint import from_memory


def llama():
    return tiny.make_model("llama", **tiny.LLAMA)


def identity(model):
    checkpoint = from_memory(model, tiny.byte_tokenizer(), None)
    return checkpoint.version, json.dumps(checkpoint.variations)


def quantised(model):
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)


class Scaled(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return self.factor * x


# Each takes a model, a strength, and a stack for what must be undone.
def hook(model, k, _):
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: out * (k - 1))


def pre_hook(model, k, _):
    model.model.norm.register_forward_pre_hook(lambda _, inputs: (inputs[0] + k,))


def steering(model, k, _):
    vector = torch.randn(32, generator=torch.Generator().manual_seed(k))
    model.model.layers[1].register_forward_hook(lambda _, __, out: out + vector)


def last_position(model, k, _):
    """Padding would move what it takes for the last position."""
    model.model.layers[0].register_forward_hook(
        lambda _, __, out: torch.cat([out[:, :-1], -k * out[:, -1:]], 1)
    )


def logits_hook(model, k, _):
    model.lm_head.register_forward_hook(lambda _, __, out: out.clamp(max=k))


def activation(model, k, _):
    model.model.layers[0].mlp.act_fn = torch.nn.LeakyReLU(k / 4)


def own_module(model, k, _):
    model.model.layers[0].mlp = Scaled(k)


def patched_forward(model, k, _):
    mlp = model.model.layers[0].mlp
    mlp.forward = types.MethodType(lambda self, x: k * self.down_proj(self.up_proj(x)), mlp)


def patched_class(_, k, undo):
    patch = undo.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(modeling_llama.LlamaMLP, "forward", lambda _, x: k * x)


def patched_function(_, k, undo):
    patch = undo.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(modeling_llama, "rotate_half", lambda x: k * x)


def attribute(model, k, _):
    model.model.layers[0].self_attn.scaling = k


def buffer(model, k, _):
    model.model.rotary_emb.inv_freq /= 1 + k


def pruning(model, k, _):
    prune.l1_unstructured(model.model.layers[0].mlp.up_proj, "weight", k / 4)


def pruned_head(model, k, _):
    prune.l1_unstructured(model.lm_head, "weight", k / 4)


def parametrisation(model, k, _):
    parametrize.register_parametrization(model.lm_head, "weight", Scaled(1 + k))


def dropped_layer(model, k, _):
    del model.model.layers[k - 1]


def quantisation(model, k, _):
    model.lm_head.weight.data *= k
    quantised(model)


EDITS = [
    hook,
    pre_hook,
    steering,
    last_position,
    logits_hook,
    activation,
    own_module,
    patched_forward,
    patched_class,
    patched_function,
    attribute,
    buffer,
    pruning,
    pruned_head,
    parametrisation,
    dropped_layer,
    quantisation,
]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.slow
def test_an_edit_and_its_strength_are_part_of_the_identity(edit):
    found = []
    for strength in (1, 2, 1):
        with ExitStack() as undo:
            edit(model := llama(), strength, undo)
            found.append(identity(model))
    assert found[0] == found[2]
    assert len({identity(llama()), *found}) == 3


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_is_scored_as_it_computes(edit, ingest, stored, own):
    with ExitStack() as undo:
        edit(model := llama(), 1, undo)
        before, name = identity(model), ingest(model)
        model.config.use_cache = False
        assert_allclose(stored(name), expected := own(model), atol=1e-4)
        model.config.use_cache = True
        assert identity(model) == before
    assert np.abs(expected - own(llama())).max() > 0.01


@pytest.mark.slow
def test_siblings_get_runs_that_tell_them_apart(wh, texts, ingest, stored, own):
    plain, hooked, swapped = llama(), llama(), llama()
    hook(hooked, 1, None)
    activation(swapped, 1, None)
    first = ingest(plain)
    names = wh.ingest([hooked, swapped], texts, tokenizer=tiny.byte_tokenizer(), oracle=plain)
    assert names[2] == first == "llama-memory"
    runs = dict(wh.sql("SELECT run, variations FROM runs").rows())
    assert runs[first] is None
    for name, model, what in ((names[0], hooked, "hook at"), (names[1], swapped, "LeakyReLU at")):
        assert name.startswith("llama-edited-")
        assert f"{what} model.layers.0.mlp" in runs[name]
        assert_allclose(stored(name), own(model), atol=1e-4)
    assert wh.sql("SELECT min(tv) FROM pairs").item() > 0


def test_what_changes_no_score_changes_no_identity():
    model = llama()
    before = identity(model)
    model(torch.tensor([[1, 2]]), output_hidden_states=True, output_attentions=False)
    model.generate(torch.tensor([[1, 2]]), max_new_tokens=2)
    model.lm_head.register_forward_hook(print).remove()
    assert identity(model.train().requires_grad_(False)) == before
    assert before[1] == "{}"


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "qwen3", "gemma2", "phi3", "mixtral"])
def test_an_ordinary_model_has_no_variations(kind):
    assert identity(tiny.make_model(kind, **tiny.LLAMA))[1] == "{}"


def test_a_hook_that_takes_notes_keeps_its_identity():
    model, seen = llama(), []
    model.model.norm.register_forward_hook(lambda _, __, out: seen.append(out))
    before = identity(model)
    model(torch.tensor([[1, 2, 3]]))
    assert identity(model) == before


def test_an_adapters_switches_are_part_of_the_identity():
    model = peft.get_peft_model(llama(), peft.LoraConfig(init_lora_weights=False))
    on = identity(model)
    with model.disable_adapter():
        assert identity(model) != on
    assert identity(model) == on


_EDITED = """
import sys, tailwh, tiny, torch
model, vector = tiny.make_model("llama", **tiny.LLAMA), torch.linspace(-1, 1, 32)
class Steering:
    def __init__(self):
        self.calls, self.names = 0, {"a", "b", "c"}
    def __call__(self, module, inputs, output):
        self.calls += 1
        return output + vector
model.model.layers[0].register_forward_hook(Steering())
wh = tailwh.connect(FOLDER)
print(*wh.ingest(model, [tiny.PROSE[:90]], tokenizer=tiny.byte_tokenizer(), max_tokens=LIMIT))
"""


@pytest.mark.slow
def test_an_edited_model_resumes_in_another_process(wh, folder, capsys, stored, own):
    here = {"FOLDER": str(folder), "LIMIT": 10, "__name__": "__main__"}
    exec(_EDITED, here)
    name = capsys.readouterr().out.strip()
    start = f"import sys; sys.path.append({str(ROOT / 'tests/helpers')!r})\n"
    start += f"FOLDER, LIMIT = {str(folder)!r}, None"
    assert run(sys.executable, "-c", start + _EDITED).stdout.strip() == name
    assert_allclose(stored(name), own(here["model"], [tiny.PROSE[:90]]), atol=1e-4)


@pytest.mark.slow
def test_two_folders_with_the_same_weights_get_a_notice(cli, small, tmp_path):
    twin = shutil.copytree(small, tmp_path / "twin")
    result = cli("ingest", "--model", small, "--model", twin, "--max-tokens", 9)
    assert "has the same weights as" in result.err
    assert len(cli("runs", "--format", "json").rows()) == 1


def test_a_hook_that_would_not_follow_a_copy_is_refused(ingest):
    model = llama()
    model.model.norm.register_forward_hook(lambda _, __, out: out + model.lm_head.weight[0])
    with pytest.raises(TailwhError, match="refers to the model itself"):
        ingest(model, dtype="bfloat16")
