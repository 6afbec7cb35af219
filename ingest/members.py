"""The models of an ingest, each with its tokenizer and windows."""

import os
from typing import Any, NamedTuple

from tailwh.ingest.model import checkpoint as checkpoints
from tailwh.ingest.model.checkpoint import Checkpoint
from tailwh.ingest.request import Request
from tailwh.ingest.stages import Observer
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing, choose_windowing
from tailwh.warehouse.errors import Notify, TailwhError

_DEFAULT_CONTEXT = 2048


class Member(NamedTuple):
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    windowing: Windowing


def _open(
    model: Any, dtype: str | None, request: Request, device: str, observer: Observer
) -> Checkpoint:
    if not isinstance(model, str | os.PathLike):
        return checkpoints.from_memory(model, request.tokenizer, dtype)
    observer.stage(f"Reading {model}")
    opened = checkpoints.from_name(os.fspath(model), dtype, device, request.trust_remote_code)
    if dtype is None and opened.dtype != "float32":
        observer.notice(f"{model} does not fit in float32, so it runs in {opened.dtype}.")
    return opened


def _choose_context(models: list[Checkpoint], asked: int | None, notify: Notify) -> int:
    limits = [model.context_limit or asked or _DEFAULT_CONTEXT for model in models]
    shortest = models[limits.index(min(limits))]
    if asked and asked > min(limits):
        raise TailwhError(f"{shortest.label} takes a --context of at most {min(limits)}.")
    if not asked and min(limits) < min(max(limits), _DEFAULT_CONTEXT):
        notify(f"All models use {shortest.label}'s context, {min(limits)}.")
    return asked or min(*limits, _DEFAULT_CONTEXT)


def _require_one_tokenizer(tokenizers: list[Tokenizer]) -> None:
    *compared, oracle = tokenizers
    for ours in compared:
        if len({(t.id, t.adds_bos, t.start_id is None) for t in (ours, oracle)}) > 1:
            raise TailwhError(
                f"{ours.label} and the oracle {oracle.label} have different tokenizers, so their "
                "distributions cannot be compared.\n"
                "Ingest both without --oracle, then run: tailwh query compare_models"
            )


def open_members(request: Request, device: str, observer: Observer) -> list[Member]:
    """The oracle, if there is one, comes last. No weights are loaded yet."""
    asked = [(model, request.dtype) for model in request.models]
    if request.oracle is not None:
        asked.append((request.oracle, request.oracle_dtype))
    models = [_open(model, dtype, request, device, observer) for model, dtype in asked]
    tokenizers = [Tokenizer(model.tokenizer, model.label) for model in models]
    if request.oracle is not None:
        _require_one_tokenizer(tokenizers)
    context = _choose_context(models, request.context, observer.notice)
    windowings = [choose_windowing(t, context, request, observer.notice) for t in tokenizers]
    return list(map(Member, models, tokenizers, windowings))
