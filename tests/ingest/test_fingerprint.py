"""Hooks, samplers and derived functions share one fingerprint, which follows the user's code."""

import functools
import importlib
import sys

import pytest
import tiny
import torch
import transformers

from tailwh.ingest.fingerprint import fingerprint
from tailwh.ingest.model.hf import checkpoint
from tailwh.ingest.sampling.sampler import parse_sampler

USES = """
import transformers
import pkg.util

def derived(logprobs, gold):
    return {"x": pkg.util.g(gold)}

def hook(module, inputs, output):
    return pkg.util.g(output)

class Processor(transformers.LogitsProcessor):
    def __call__(self, ids, scores):
        return pkg.util.g(scores)
"""


def of_a_hook(uses):
    model = tiny.make_model()
    model.transformer.ln_f.register_forward_hook(uses.hook)
    return checkpoint.from_memory(model, tiny.byte_tokenizer(), None).id


IDENTITIES = {
    "derived": lambda uses: fingerprint(uses.derived, "It"),
    "sampler": lambda uses: parse_sampler(uses.Processor()).identity,
    "hook": of_a_hook,
}


@pytest.mark.parametrize("role", IDENTITIES)
def test_an_edit_in_another_file_changes_it(role, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/__init__.py").touch()
    (tmp_path / "uses.py").write_text(USES)

    def identity(util):
        (tmp_path / "pkg/util.py").write_text(util)
        importlib.invalidate_caches()
        found = IDENTITIES[role](importlib.import_module("uses"))
        for name in ("uses", "pkg", "pkg.util"):
            del sys.modules[name]
        return found

    first = identity("def g(x): return 2 * x")
    assert identity("# A comment.\n\ndef g(x):\n    return 2 * x\ndef unused(): pass") == first
    assert identity("def g(x): return 3 * x") != first


class Biased(transformers.LogitsProcessor):
    def __init__(self, value):
        self.layer = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
        self.layer.weight.fill_(value)

    @functools.cached_property
    def bias(self):
        return self.layer.weight.item()

    def __call__(self, ids, scores):
        return scores + self.bias * torch.arange(scores.shape[1])


def test_a_processor_may_hold_a_module_and_a_cached_property(wh, small):
    runs = [wh.generate(small, ["A"], sampler=Biased(v), new_tokens=2) for v in (1, 1, -1)]
    assert runs[0] == runs[1] != runs[2]
