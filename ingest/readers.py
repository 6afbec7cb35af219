"""The models of a command, each with the tokenizer and the windows through which it reads."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

from tailwh.ingest.model import devices
from tailwh.ingest.model.engine import Model
from tailwh.ingest.model.hf import checkpoint
from tailwh.ingest.model.llamacpp.vocabulary import Vocabulary
from tailwh.ingest.opening import Opener
from tailwh.ingest.options import declared, flag_of
from tailwh.ingest.request import Request
from tailwh.ingest.text.fitting import fit_windowings
from tailwh.ingest.text.gguf import GgufTokenizer
from tailwh.ingest.text.options import TextOptions
from tailwh.ingest.text.tokenizer import Tokenizer, same_ids
from tailwh.ingest.text.windows import Windowing, choose_windowing
from tailwh.ingest.types import Documents, Observer
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.outputs import Output

_DEFAULT_CONTEXT = 2048
_GGUF_ADVICE = "\nA GGUF file can take its original's tokenizer: name that with --tokenizer."


class Reader(NamedTuple):
    """A model, and how text becomes its inputs."""

    model: Model
    tokenizer: Tokenizer
    windowing: Windowing


def _fit_dtypes(
    models: list[tuple[Model, str | None]], gpus: list[devices.Gpu], notify: Notify
) -> None:
    """Fits the dtypes of models that are loaded together, each with the one that was asked for."""
    models = [pair for pair in models if pair[0].takes_dtype]
    sizes = [(model.parameters, asked if model.source else model.dtype) for model, asked in models]
    for (model, _), dtype in zip(models, devices.choose_dtypes(gpus, sizes), strict=True):
        if dtype != model.dtype:
            model.dtype = dtype
            notify(
                f"{model.label} does not fit in float32, so it runs in {dtype}. Its logits stay "
                "float32, but rounding in its layers moves every log-probability a little."
            )


def _fit_beside_oracle(
    models: list[Model], request: Request, gpus: list[devices.Gpu], notify: Notify
) -> None:
    """Each model must fit beside the oracle, whose dtype the largest model decides."""
    *compared, oracle = models
    dtype = request.oracle_dtype
    for model in sorted(compared, key=lambda model: -model.parameters):
        _fit_dtypes([(model, request.dtype), (oracle, dtype)], gpus, notify)
        dtype = oracle.dtype


def _choose_context(models: list[Model], asked: int | None, notify: Notify) -> int:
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


def _tokenizer_of(model: Model) -> Tokenizer:
    kind = GgufTokenizer if isinstance(model.tokenizer, Vocabulary) else Tokenizer
    return kind(model.tokenizer, model.label)


def _read_alike(models: list[Model], own: list[Tokenizer], notify: Notify) -> list[Tokenizer]:
    """A GGUF file and its original may cut a text otherwise. Both then read the first's tokens."""
    first, tokenizers = own[0], list(own)
    for index, (model, tokenizer) in enumerate(zip(models, own, strict=True)):
        is_gguf = any(isinstance(one, GgufTokenizer) for one in (first, tokenizer))
        is_alike = (tokenizer.id, tokenizer.own_prefix) == (first.id, first.own_prefix)
        if is_gguf and not is_alike and same_ids(first.marks, tokenizer.marks):
            notify(f"{model.label} reads the text as the tokenizer of {first.label} cuts it.")
            tokenizers[index] = first
            if model.file_bytes:  # a checkpoint would keep its own in spite of --tokenizer
                model.tokenizer_source = models[0].tokenizer_source or models[0].source
            if not first.chat_source.chat_template:
                first.chat_source = tokenizer.original
    return tokenizers


def _disputed(lent: Tokenizer, own: Tokenizer) -> tuple[str, ...]:
    """Gives the added tokens of a lent tokenizer whose ids mean something else to the model."""
    if lent is own:
        return ()
    return tuple(
        text
        for text, index in lent.added.items()
        if own.spellings[index : index + 1] != [lent.spellings[index]]
    )


def _require_one_tokenizer(tokenizers: list[Tokenizer]) -> None:
    *compared, oracle = tokenizers
    for ours in compared:
        if len({(t.id, t.adds_bos, t.start_id is None) for t in (ours, oracle)}) > 1:
            raise TailwhError(
                f"{ours.label} and the oracle {oracle.label} have different tokenizers, so their "
                "distributions cannot be compared.\n"
                "Ingest both without --oracle, then run: tailwh query compare_models"
            )


def _require_whole_heads(models: list[Model], tokenizers: list[Tokenizer]) -> None:
    """A pair is over the ids that both have. That may leave out padding and added tokens only."""
    for model, tokenizer in zip(models, tokenizers, strict=True):
        end = min(tokenizer.size, max(other.vocab_size for other in models))
        if lacking := set(range(model.vocab_size, end)) - set(tokenizer.added.values()):
            raise TailwhError(
                f"{model.label} has no logits for {len(lacking):,} tokens of its tokenizer, so the "
                "distributions cannot be compared.\nUse the tokenizer that it was trained with."
            )


def open_readers(
    request: Request, gpus: list[devices.Gpu], observer: Observer, *, as_judges: bool = False
) -> list[Reader]:
    """The oracle, if there is one, comes last. No weights are loaded yet."""
    models = Opener(request, observer).models(as_judges=as_judges)
    if request.oracle is not None:
        _fit_beside_oracle(models, request, gpus, observer.notice)
    for model in models if request.oracle is None else ():
        _fit_dtypes([(model, request.dtype)], gpus, observer.notice)
    tokenizers = own = list(map(_tokenizer_of, models))
    if request.oracle is not None:
        tokenizers = _read_alike(models, own, observer.notice)
        _require_one_tokenizer(tokenizers)
        _require_whole_heads(models, tokenizers)
    context, readers = _choose_context(models, request.context, observer.notice), []
    for model, tokenizer, its_own in zip(models, tokenizers, own, strict=True):
        windowing = choose_windowing(tokenizer, context, request, observer.notice)
        disputed = _disputed(tokenizer, its_own)
        windowing = replace(windowing, vocab_size=model.vocab_size, disputed=disputed)
        readers.append(Reader(model, tokenizer, windowing))
    return readers


def block_rows_for(readers: list[Reader], device: str, batch_tokens: int | None = None) -> int:
    """Sizes the blocks of models that are scored together.

    One that runs on the CPU sets the pace.
    """
    models, windowing = [reader.model for reader in readers], readers[0].windowing
    slow = [model for model in models if model.stays_on_cpu]
    if slow and device != "cpu":
        models, device = slow, "cpu"
    parameters, overlap = sum(m.parameters for m in models), windowing.context / windowing.stride
    return devices.choose_block_rows(device, parameters, overlap, batch_tokens)


def _lender(request: Request) -> Any:
    """Gives the tokenizer of the model that --chat-template names, unless that is a file."""
    name = os.fspath(request.chat_template or "")
    if not name or os.path.isfile(name) or name.endswith((".jinja", ".j2", ".json", ".txt")):
        return None
    tokenizer = checkpoint.tokenizer_of(name, request.trust_remote_code)
    if not tokenizer.chat_template:
        raise TailwhError(f"{name} has no chat template to lend.")
    return tokenizer


def fit_to_corpus(
    readers: list[Reader], corpus: Documents, request: Request, notify: Notify
) -> list[Reader]:
    """Gives the readers with the windows that suit this kind of document."""
    given = [(reader.tokenizer, reader.windowing) for reader in readers]
    together, lender = request.oracle is not None, _lender(request)
    fitted = fit_windowings(given, corpus, request, notify, together=together, lender=lender)
    return [reader._replace(windowing=w) for reader, w in zip(readers, fitted, strict=True)]


def fit_to_run(readers: list[Reader], run: Output, request: Request) -> list[Reader]:
    """Gives the readers a stored run's prefix, and its windows where request and models allow."""
    stored = run.manifest
    given = [f.name for f, _ in declared(TextOptions) if getattr(request, f.name) != f.default]
    for name in (*request.given(), *given):
        if name not in ("context", "stride"):
            flag = "--no-bos" if name == "bos" else flag_of(name)
            raise TailwhError(f"{flag} does not apply to run:{run.run}, whose tokens are settled.")
    if "prefix" not in stored:
        raise TailwhError(f"{run.run} is from a release that stored no token ids. Score it again.")
    if (stored.get("corpus_options") or {}).get("lacks_prompts"):
        raise TailwhError(
            f"{run.run} was imported without its prompts, so a model would score its tokens in "
            "another context. Save each prompt with its response, and import them again."
        )
    limits = (reader.model.context_limit for reader in readers)
    context = request.context or min([stored["context"], *filter(None, limits)])
    room = context - len(stored["prefix"]) * stored["start_every_window"]
    stride = stored["stride"] if context == stored["context"] else room
    settings = {
        "context": context,
        "stride": min(request.stride or stride, room),
        "prefix": tuple(stored["prefix"]),
        "prefix_every_window": stored["start_every_window"],
        "turn_ends": tuple(stored.get("turn_ends", ())),
        # A run that was removed and made again may have other tokens, though it has the same id.
        "variations": {"tokens_of": [run.run, stored["id"], stored["created"]]},
    }
    for reader in readers:
        if not same_ids(reader.tokenizer.marks, stored):
            advice = _GGUF_ADVICE if reader.model.file_bytes else ""
            raise TailwhError(
                f"{reader.model.label} has another tokenizer than {run.run}, so it cannot read "
                "those tokens. Score the text itself, or for samples use tailwh generate --judge."
                + advice
            )
    return [
        Reader(model, tokenizer.for_ids_of(stored["tokenizer_id"]), replace(windowing, **settings))
        for model, tokenizer, windowing in readers
    ]
