"""How runs relate: each one's role, the run that it was made from, and its experiment.

All of it follows from a run's own manifest, so it holds for old runs, and no other run changes it.
"""

from collections.abc import Mapping
from typing import Any

from tailwh.warehouse.hashing import digest
from tailwh.warehouse.identity import model_id, model_of, weights_of

Manifest = Mapping[str, Any]


def _variations(run: Manifest) -> Manifest:
    return run.get("variations") or {}


def serves(run: Manifest) -> str | None:
    """Gives the run on whose samples this is a judge or an oracle.

    It means nothing without that.
    """
    return run.get("judged_run") or next(iter(_variations(run).get("oracle_of", ())), None)


def made_from(run: Manifest) -> str | None:
    """Gives the run whose tokens this one scores."""
    return serves(run) or next(iter(_variations(run).get("tokens_of", ())), None)


def role(run: Manifest) -> str:
    if serves(run) or run.get("on_samples"):
        return "judge"
    if run.get("engine") == "imported":
        return "imported"
    if run.get("sampler"):
        return "generated"
    return "real" if run.get("prompts_id") else "scored"


def experiment(run: Manifest) -> str | None:
    """The id is equal for runs that differ only in sampler, seed and number of samples."""
    if role(run) not in ("generated", "real"):
        return None
    return digest([model_of(run), run.get("prompts_id"), run.get("start_token_id")])[:16]


def sampler_oracle_id(run: Manifest) -> str | None:
    """Gives the model_id of the oracle that its sampler drew on."""
    if not run.get("sampler_oracle"):
        return None
    revision, dtype, *edited = _variations(run).get("oracle", [run["sampler_oracle"], None])
    return edited[0] if edited else model_id(revision, dtype, None)


def has_words(run: Manifest) -> bool:
    """Says whether its corpus was a table of words, each with fields of its own."""
    return "word_field" in (run.get("corpus_options") or {})


def has_choices(run: Manifest) -> bool:
    """Says whether its documents are the choices of their records."""
    return "choices_field" in (run.get("corpus_options") or {})


def has_answers(run: Manifest) -> bool:
    """Returns whether some of those choices are marked as right."""
    return not {"answer_field", "answer_file"}.isdisjoint(run.get("corpus_options") or {})


def has_rollouts(run: Manifest) -> bool:
    """Says whether its documents were imported, or are those of an imported run."""
    is_imported = "logprobs_field" in (run.get("corpus_options") or {})
    return is_imported or role(run) == "imported"


def is_noise_floor(run: Manifest, oracle: Manifest) -> bool:
    """Says whether it is the oracle's own weights in another precision."""
    engine, oracle_engine = (one.get("engine", "transformers") for one in (run, oracle))
    is_same = weights_of(run) is not None and weights_of(run) == weights_of(oracle)
    is_coarser = run.get("dtype") != "float32" or oracle_engine == "transformers"
    differs = engine == "transformers" and run.get("dtype") != oracle.get("dtype")
    return is_same and differs and is_coarser


def is_version_of(run: Manifest, oracle: Manifest) -> bool:
    """Says whether it seems to be the same model, as a quantised or converted copy is."""
    sizes = [one.get("parameters") or 0 for one in (run, oracle)]
    if role(run) != "scored" or not all(sizes):
        return False
    # A GGUF file may count tied weights twice.
    return sizes[0] == sizes[1] or (
        run.get("engine") == "llama.cpp" and max(sizes) < 1.5 * min(sizes)
    )
