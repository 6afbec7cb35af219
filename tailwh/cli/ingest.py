"""`tailwh ingest`."""

import re
import shlex
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tailwh.cli.options import WarehousePath
from tailwh.output.terminal import inert, notice
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError

if TYPE_CHECKING:
    from tailwh.ingest.job import Outcome


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def _parse_shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise TailwhError(f"--shard takes I/N, such as 0/4, not {text!r}.")
    return int(match[1]), int(match[2])


def _summarise(outcome: "Outcome", seconds: float, max_tokens: int | None) -> None:
    if outcome.rows_scored:
        rate = outcome.rows_scored / outcome.scoring_seconds
        print(f"Scored {outcome.rows_scored:,} tokens in {seconds:.0f} s ({rate:,.0f} tokens/s).")
    else:
        print("Nothing to do: those rows are already stored.")
    for entry in outcome.entries:
        ledger = entry.ledger
        status = "complete" if ledger.complete else "partial"
        documents = ledger.total("documents")
        size = f"{ledger.rows:,} tokens, {documents:,} document{'s' * (documents != 1)}"
        print(inert(f"  {entry.label}: {size}, {status}"), flush=True)
        if max_tokens and ledger.rows > max_tokens:
            notice(f"{entry.label} keeps its rows beyond --max-tokens. --name makes a shorter run.")


def ingest(
    model: Annotated[
        list[str],
        _option("Models", "M", "A short name, Hub id or folder; @REVISION may follow. Repeatable."),
    ],
    oracle: Annotated[
        str | None, _option("Models", "M", "A better model to compare with, token by token.")
    ] = None,
    dtype: Annotated[
        str | None, _option("Models", "TYPE", "float32 (default, if it fits), bfloat16 or float16.")
    ] = None,
    oracle_dtype: Annotated[
        str | None, _option("Models", "TYPE", "The same, for the oracle.")
    ] = None,
    support_floor: Annotated[
        float, _option("Models", "P", "The oracle's probability that counts as impossible.")
    ] = 1e-7,
    trust_remote_code: Annotated[
        bool, _option("Models", None, "Run code that comes with a model.", "--trust-remote-code")
    ] = False,
    corpus: Annotated[
        str,
        _option(
            "Corpus",
            "C",
            "A file, folder, glob, -, s3://…, hf:DATASET, demo, wikitext or pile-test.",
        ),
    ] = "demo",
    text_field: Annotated[str | None, _option("Corpus", "F", "The field to score: text.")] = None,
    prompt_field: Annotated[
        str | None, _option("Corpus", "F", "A field that is context only and gets no rows.")
    ] = None,
    lines: Annotated[
        bool, _option("Corpus", None, "Each non-empty line of text is a document.", "--lines")
    ] = False,
    encoding: Annotated[str | None, _option("Corpus", "E", "The files' encoding: UTF-8.")] = None,
    config: Annotated[str | None, _option("Corpus", "NAME", "A data set's configuration.")] = None,
    split: Annotated[str | None, _option("Corpus", "NAME", "A data set's split.")] = None,
    max_tokens: Annotated[
        int | None, _option("Corpus", "N", "Only the first N rows. Raise it later to extend a run.")
    ] = None,
    context: Annotated[
        int | None, _option("Windows", "N", "Input length: the model's limit, at most 2,048.")
    ] = None,
    stride: Annotated[
        int | None, _option("Windows", "N", "New tokens per later window: the context.")
    ] = None,
    no_bos: Annotated[
        bool, _option("Windows", None, "No start token; the first token gets no row.", "--no-bos")
    ] = False,
    device: Annotated[
        str | None, _option("Hardware", "D", "Default: cuda, else mps, else cpu.")
    ] = None,
    batch_tokens: Annotated[
        int | None, _option("Hardware", "N", "Tokens per forward pass. Default: by free memory.")
    ] = None,
    workers: Annotated[int | None, _option("Hardware", "N", "Ray workers, one per GPU.")] = None,
    ray: Annotated[str | None, _option("Hardware", "ADDRESS", "Join this Ray cluster.")] = None,
    shard: Annotated[str, _option("Hardware", "I/N", "Do share I of N, from 0.")] = "0/1",
    name: Annotated[
        str | None, Option(metavar="RUN", help="The run's name; a prefix with several models.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the sampled control.")] = 0,
    warehouse: WarehousePath = None,
) -> None:
    """Score a corpus and store one record per token. The same command again resumes."""
    from tailwh.ingest.allocator import tune_memory
    from tailwh.ingest.corpus.documents import ReadOptions
    from tailwh.ingest.request import Request

    began = time.monotonic()
    tune_memory()
    request = Request(
        models=model,
        corpus=corpus,
        read=ReadOptions(text_field, prompt_field, lines, encoding, config, split),
        oracle=oracle,
        name=name,
        max_tokens=max_tokens,
        context=context,
        stride=stride,
        bos=not no_bos,
        device=device,
        dtype=dtype,
        oracle_dtype=oracle_dtype,
        support_floor=support_floor,
        batch_tokens=batch_tokens,
        seed=seed,
        trust_remote_code=trust_remote_code,
        workers=workers,
        ray=ray,
        shard=_parse_shard(shard),
    )
    try:
        outcome = Service(warehouse).ingest(request, progress=True)
    except KeyboardInterrupt:
        notice("Interrupted. What was scored is kept: the same command resumes.")
        raise
    _summarise(outcome, time.monotonic() - began, max_tokens)
    if corpus == "demo":
        notice(
            "The demo is a small sample of one kind of text, so its intervals are wide. Bring "
            "your own with --corpus FILE, or try --corpus wikitext."
        )
    where = f" --warehouse {shlex.quote(warehouse)}" if warehouse else ""
    notice(f"Next: tailwh query {'hypotheses' if oracle else 'binned_gold_vs_expected'}{where}")
