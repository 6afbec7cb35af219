"""The models of an ingest, each with its tokenizer and windows."""

import os
from typing import Any, NamedTuple

from tailwh.ingest.model import checkpoint as checkpoints
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import Checkpoint
from tailwh.ingest.request import Request
from tailwh.ingest.stages import Documents, Observer
from tailwh.ingest.text.fitting import Reader, fit_to_corpus
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing, choose_windowing
from tailwh.warehouse.errors import Notify, TailwhError

_DEFAULT_CONTEXT = 2048


class Member(NamedTuple):
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    windowing: Windowing


def _open(model: Any, dtype: str | None, request: Request, observer: Observer) -> Checkpoint:
    if not isinstance(model, str | os.PathLike):
        return checkpoints.from_memory(model, request.tokenizer, dtype)
    observer.stage(f"Reading {model}")
    name, trusted = os.fspath(model), request.trust_remote_code
    return checkpoints.from_name(name, dtype, "cpu", trusted, observer.notice)


def _fit_dtypes(
    models: list[tuple[Checkpoint, str | None]], gpus: list[devices.Gpu], notify: Notify
) -> None:
    """For models that are loaded together, each with the dtype that was asked for."""
    sizes = [(model.parameters, asked if model.files else model.dtype) for model, asked in models]
    for (model, _), dtype in zip(models, devices.choose_dtypes(gpus, sizes), strict=True):
        if dtype != model.dtype:
            model.dtype = dtype
            notify(
                f"{model.label} does not fit in float32, so it runs in {dtype}. Its logits stay "
                "float32, but rounding in its layers moves every log-probability a little."
            )


def offer_bfloat16(request: Request, members: list[Member], gpus: list[devices.Gpu]) -> str | None:
    """What to tell a user who is about to wait for float32 without having chosen it."""
    by_default = request.dtype is None and members[0].checkpoint.dtype == "float32"
    if not (by_default and members[0].checkpoint.files and gpus and gpus[0].half == "bfloat16"):
        return None
    return (
        "This keeps float32's precision. --dtype bfloat16 is much faster on this GPU, with at most "
        "half the multiplications, but moves each distribution by 1% or more and the mean entropy "
        "by 0.01 to 0.1 nats."
    )


def _choose_context(models: list[Checkpoint], asked: int | None, notify: Notify) -> int:
    if asked:
        shortest = min(models, key=lambda model: model.context_limit or asked)
        if asked > (shortest.context_limit or asked):
            raise TailwhError(
                f"{shortest.label} takes a --context of at most {shortest.context_limit}."
            )
        return asked
    limits = [min(model.stated_limit or _DEFAULT_CONTEXT, _DEFAULT_CONTEXT) for model in models]
    if min(limits) < max(limits):
        notify(
            f"All models use {models[limits.index(min(limits))].label}'s context, {min(limits)}."
        )
    return min(limits)


def _require_one_tokenizer(tokenizers: list[Tokenizer]) -> None:
    *compared, oracle = tokenizers
    for ours in compared:
        if len({(t.id, t.adds_bos, t.start_id is None) for t in (ours, oracle)}) > 1:
            raise TailwhError(
                f"{ours.label} and the oracle {oracle.label} have different tokenizers, so their "
                "distributions cannot be compared.\n"
                "Ingest both without --oracle, then run: tailwh query compare_models"
            )


def open_members(
    request: Request, device: str, observer: Observer, gpus: list[devices.Gpu] | None = None
) -> list[Member]:
    """The oracle, if there is one, comes last. No weights are loaded yet.

    `gpus` are those of one worker, if there are workers.
    """
    asked = [(model, request.dtype) for model in request.models]
    if request.oracle is not None:
        asked.append((request.oracle, request.oracle_dtype))
    models = [_open(model, dtype, request, observer) for model, dtype in asked]
    if gpus is None:
        gpus = devices.gpus(device)
    opened = [(model, dtype) for model, (_, dtype) in zip(models, asked, strict=True)]
    for together in [[one] for one in opened] if request.oracle is None else [opened]:
        _fit_dtypes(together, gpus, observer.notice)
    tokenizers = [Tokenizer(model.tokenizer, model.label) for model in models]
    if request.oracle is not None:
        _require_one_tokenizer(tokenizers)
    context = _choose_context(models, request.context, observer.notice)
    for model in models:
        model.context = context
    windowings = [choose_windowing(t, context, request, observer.notice) for t in tokenizers]
    return list(map(Member, models, tokenizers, windowings))


def fitted(
    members: list[Member], corpus: Documents, request: Request, notify: Notify
) -> list[Member]:
    """With the windows that suit this kind of document."""
    readers = [Reader(m.tokenizer, m.windowing, m.checkpoint.vocab_size) for m in members]
    together = request.oracle is not None
    windowings = fit_to_corpus(readers, corpus, request, notify, together=together)
    return [m._replace(windowing=w) for m, w in zip(members, windowings, strict=True)]
