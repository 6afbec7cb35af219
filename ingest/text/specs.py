"""A tokenizer's description, as in tokenizer.json: its identity, and the variants that we need."""

import json
import re
from typing import Any

from tokenizers import Tokenizer as Backend

from tailwh.warehouse.hashing import digest

Spec = dict[str, Any]

_MARKUP = re.compile(r"[<\[].*[>\]]")
_UNTYPEABLE = "\U0010fffd\ufdd0\U0010fffe"  # private and non-characters, in a row that no text has
DROPPED = _UNTYPEABLE + "dropped"
_SAMPLING = ("dropout", "alpha", "nbest_size")


def load(spec: Spec, *, special_tokens: bool) -> Backend:
    backend = Backend.from_str(json.dumps(spec))
    backend.encode_special_tokens = not special_tokens
    return backend


def bare(spec: Spec) -> Spec:
    """Makes it deterministic, and drops the post-processor, which adds tokens and trims offsets."""
    model = {key: value for key, value in spec["model"].items() if key not in _SAMPLING}
    return {**spec, "model": model, "post_processor": None, "truncation": None, "padding": None}


def _merges(model: Spec) -> list[tuple[str, str, str]]:
    """Gives each merge's two pieces, and the piece that they make."""
    continuing = model.get("continuing_subword_prefix") or ""
    pairs = (m.split(" ") if isinstance(m, str) else m for m in model.get("merges", ()))
    return [(left, right, left + right.removeprefix(continuing)) for left, right in pairs]


def control_tokens(spec: Spec) -> dict[str, int]:
    """Gives the special tokens, less ordinary pieces with a role, such as "!" for padding."""
    special = {t["content"]: t["id"] for t in spec["added_tokens"] if t["special"]}
    ordinary = {text for text in special if len(text) == 1}
    if doubtful := {text for text in special if not _MARKUP.fullmatch(text)}:
        ordinary |= doubtful & {made for *_, made in _merges(spec["model"])}
    return {text: index for text, index in special.items() if text not in ordinary}


def without_controls(spec: Spec, controls: dict[str, int]) -> Spec:
    """Renames the control tokens, since a model would match them like any other piece."""

    def hide(piece: str) -> str:
        return _UNTYPEABLE + piece if piece in controls else piece

    model = dict(spec["model"])
    if model["type"] == "Unigram":
        model["vocab"] = [(hide(piece), score) for piece, score in model["vocab"]]
    else:
        model["vocab"] = {hide(piece): index for piece, index in model["vocab"].items()}
        model["unk_token"] = model["unk_token"] and hide(model["unk_token"])
    if "merges" in model:
        model["merges"] = [m[:2] for m in _merges(model) if controls.keys().isdisjoint(m)]
    added = [{**token, "content": hide(token["content"])} for token in spec["added_tokens"]]
    return {**spec, "model": model, "added_tokens": added}


def unknown_id(spec: Spec) -> int | None:
    model = spec["model"]
    found = (
        model["unk_id"] if model["type"] == "Unigram" else model["vocab"].get(model["unk_token"])
    )
    return None if found is None else int(found)


def unmerged(spec: Spec) -> Spec:
    """Makes a BPE with a token for each character, and DROPPED for those that `spec` omits."""
    vocab = spec["model"]["vocab"]
    changes = {"merges": [], "ignore_merges": False, "unk_token": DROPPED, "fuse_unk": False}
    vocab = {**vocab, DROPPED: max(vocab.values()) + 1}
    return {**spec, "model": {**spec["model"], **changes, "vocab": vocab}}


def identity(spec: Spec, vocab: dict[str, int]) -> str:
    """The identity is equal for tokenizers that turn every text into the same ids."""
    model = spec["model"]
    added = [token for token in spec["added_tokens"] if not token["special"]]
    special = {token["content"] for token in spec["added_tokens"] if token["special"]}
    vocabulary = [(index, piece) for piece, index in vocab.items() if piece not in special]
    return digest(
        [
            sorted(vocabulary),
            model["vocab"] if model["type"] == "Unigram" else model.get("merges"),
            [model.get(key) or None for key in ("byte_fallback", "ignore_merges")],
            [token["content"] for token in added],
            *(_behaviour(spec[stage]) for stage in ("normalizer", "pre_tokenizer")),
        ]
    )


def _behaviour(stage: Any) -> Any:
    """Gives a tokenizer stage less the settings that change only offsets."""
    if isinstance(stage, dict):
        if stage.get("type") == "Sequence" and not any(v for k, v in stage.items() if k != "type"):
            return None
        return {key: _behaviour(value) for key, value in stage.items() if key != "trim_offsets"}
    return [_behaviour(item) for item in stage] if isinstance(stage, list) else stage
