"""A run that the first release scored wrongly still opens, but is never extended."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import ROOT

from tailwh import TailwhError
from tailwh.ingest.model.files import find_model
from tailwh.ingest.score.scorer import Scorer
from tailwh.warehouse.storage.store import digest

pytestmark = pytest.mark.slow

INPUTS = ROOT / "tests/fixtures/format-1-inputs"
IDENTITY = "model_revision tokenizer_id corpus_id context stride start_token_id start_every_window"


def old_run_as(folder, **changes):
    """The stored rows of the fixture's run `old-name`, claimed for other settings."""
    shutil.copytree(ROOT / "tests/fixtures/format-1", folder)
    path = folder / "manifests/old-name-0eb09d11.json"
    manifest = json.loads(path.read_text()) | changes
    identity = {key: manifest[key] for key in [*IDENTITY.split(), "dtype", "seed"]}
    path.write_text(json.dumps(manifest | {"id": digest(identity)[:16]}))
    parts = folder / "parts" / path.stem
    (parts / manifest["id"]).rename(parts / digest(identity)[:16])


def adapter(folder, prefix):
    base = transformers.AutoModelForCausalLM.from_pretrained(INPUTS / "pupil")
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=64)
    peft.get_peft_model(base, config).save_pretrained(folder)
    path = folder / "adapter_model.safetensors"
    save_file({prefix + key: value for key, value in load_file(path).items()}, path)
    return find_model(str(folder)).version


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("prefix", "cause"),
    [("_orig_mod.", "its adapter was dropped"), ("", "does not give its stored log-probabilities")],
)
def test_a_wrong_run_is_told_and_left_alone(
    prefix, cause, folder, tmp_path, ingest, stored, capsys
):
    old_run_as(folder, model_revision=adapter(model := tmp_path / "adapter", prefix))
    before, options = stored("old-name").tolist(), {"prompt_field": "q"}
    name = ingest(model, INPUTS / "asked.jsonl", **options)
    notices = capsys.readouterr().err
    assert "old-name was scored wrongly" in notices
    assert cause in notices
    assert name != "old-name"
    assert (len(before), len(stored(name))) == (6, 40)
    with pytest.raises(TailwhError, match="exists, and is wrong"):
        ingest(model, INPUTS / "asked.jsonl", name="old-name", **options)
    assert stored("old-name").tolist() == before


def test_a_right_run_is_extended_without_a_word(folder, ingest, stored, capsys):
    old_run_as(folder)
    assert ingest(INPUTS / "pupil", INPUTS / "asked.jsonl", prompt_field="q") == "old-name"
    assert len(stored("old-name")) == 40
    assert "wrongly" not in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("rounded", [True, False])
def test_a_half_precision_run_is_kept_unless_its_logits_were_rounded(
    rounded, dtype, small, folder, ingest, capsys
):
    with pytest.MonkeyPatch.context() as patch:
        if rounded:
            patch.setattr(
                Scorer,
                "reduce",
                lambda self, measures, hidden, logits, *rest, real=Scorer.reduce: real(
                    self, measures, hidden, {0: logits[0].to(getattr(torch, dtype)).float()}, *rest
                ),
            )
        first = ingest(small, dtype=dtype, max_tokens=30)
    for path in (folder / "manifests").glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 1}))
    assert (ingest(small, dtype=dtype) != first) == rounded
    assert (f"its logits were rounded to {dtype}" in capsys.readouterr().err) == rounded
