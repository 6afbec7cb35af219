"""Pairs for two runs that exist."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.jobs import stored
from tailwh.ingest.jobs.outcome import Outcome
from tailwh.ingest.jobs.replay.job import Reduce, Replaying, ReplayJob
from tailwh.ingest.jobs.replay.request import PairRequest
from tailwh.ingest.jobs.replay.sources import Replay, replay_of
from tailwh.ingest.kernels.choice import choose_reducer
from tailwh.ingest.runs.claims import Claims
from tailwh.ingest.runs.naming import claim_pair, numbered_apart
from tailwh.ingest.shards import Shard
from tailwh.ingest.text.tokenizer import same_ids
from tailwh.ingest.types import Measure, Observer
from tailwh.ingest.workers.filler import Filler, choose_hardware
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output

_PAIRS = Measure("pairs", (0, 1))
_ADDED_TOKENS = 0.01  # the share that a head may lack, as Gemma's lacks its token for images
_WINDOWS = ("context", "stride", "start_token_id", "start_every_window")


class _Pairing(Replaying):
    """Compares the first run's distributions with the second's."""

    def __init__(self, replays: list[Replay], device: str, support_floor: float) -> None:
        super().__init__(replays, device)
        self._floor = support_floor

    def reducer(self, notify: Notify) -> Reduce:
        width = max(replay.run.manifest["vocab_size"] for replay in self.replays)
        reducer = choose_reducer(torch.device(self.device), width, notify, pairs=True)
        tokens = min(replay.tokenizer_size for replay in self.replays)

        def reduce(logits: list[Tensor], gold: Tensor) -> dict[Measure, Tensor]:
            p, q = logits
            shared = min(p.shape[1], q.shape[1], tokens)
            return {_PAIRS: reducer.pairs(p, q, gold, shared, self._floor)}

        return reduce


def _require_comparable(run: Output, oracle: Output, notify: Notify) -> None:
    ours, theirs, both = run.manifest, oracle.manifest, f"{run.run} and {oracle.run}"
    if run.run == oracle.run:
        raise TailwhError("The oracle is the run itself. Name two runs.")
    if not same_ids(ours, theirs):
        raise TailwhError(
            f"{both} have different tokenizers, so their distributions cannot be compared.\n"
            "Compare their losses with: tailwh query compare_models"
        )
    narrow, wide = sorted(manifest["vocab_size"] for manifest in (ours, theirs))
    tokens = min(wide, *(manifest.get("tokenizer_size", 0) for manifest in (ours, theirs)))
    if narrow < (1 - _ADDED_TOKENS) * tokens:
        raise TailwhError(
            f"One of {both} has logits for only {narrow:,} of {tokens:,} tokens, so their "
            "distributions cannot be compared."
        )
    if differing := [key for key in _WINDOWS if ours[key] != theirs[key]]:
        notify(f"{both} differ in {', '.join(differing)}, which can be part of any divergence.")


def _scored_ids(record: dict[str, Any]) -> list[int]:
    edges = record["intervals"]
    spans = zip(edges[::2], edges[1::2], strict=True)
    return [token for start, end in spans for token in record["ids"][start:end]]


def _differs_only_in_prompt(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Says whether two documents score the same tokens after different contexts."""
    if not (ours.get("intervals") and theirs.get("intervals")):  # as in the first format
        return False
    is_other_input = any(ours[key] != theirs[key] for key in ("text_id", "prompt"))
    return is_other_input and _scored_ids(ours) == _scored_ids(theirs)


def _require_same_text(run: Output, oracle: Output, end: int, notify: Notify) -> None:
    """Tokens are compared as they come, but this refuses before any work is done."""
    compared = ["doc", "text_id", "prompt", "all_rows"]
    advice = "Use one corpus, read in one way."
    variations = [side.manifest.get("variations") or {} for side in (run, oracle)]
    if len({one.get("prompt_separator") for one in variations}) > 1:
        advice = "Give both a prompt, however short, and the same --prompt-separator."
    if run.manifest["tokenizer_id"] != oracle.manifest["tokenizer_id"]:
        compared.append("ids")
        advice = f"Give the oracle these very tokens with --corpus run:{run.run}."
    columns = dict.fromkeys([*compared, "first_row", "ids", "intervals"])
    prompted = 0
    both = (stored.records(side, *columns) for side in (run, oracle))
    for ours, theirs in zip(*both, strict=False):
        if min(ours["first_row"], theirs["first_row"]) >= end:
            break
        if any(ours.get(key) != theirs.get(key) for key in compared):
            is_empty = not ours["all_rows"] and not theirs["all_rows"]
            if not is_empty and not _differs_only_in_prompt(ours, theirs):
                raise TailwhError(
                    f"{run.run} and {oracle.run} scored different texts or tokens, from document "
                    f"{ours['doc']} on. {advice}"
                )
            prompted += not is_empty
        if ours["first_row"] != theirs["first_row"]:
            raise numbered_apart(run, oracle)
    if prompted:
        notify(f"In {prompted:,} documents, the two runs read different prompts before the text.")


def pair(run: Output, oracle: Output, request: PairRequest, observer: Observer) -> Outcome:
    _require_comparable(run, oracle, observer.notice)
    shorter = min(run, oracle, key=stored.whole_start)
    _require_same_text(run, oracle, stored.whole_start(shorter), observer.notice)
    if run.ledger.rows != oracle.ledger.rows:
        observer.notice(f"Only the {shorter.ledger.rows:,} rows that both have are paired.")
    with ExitStack() as stack:
        hardware = choose_hardware(request.device, request.workers, request.ray, stack)
        claims = stack.enter_context(Claims(run.store, request.shard, observer.notice))
        output = claims.add(claim_pair(run, oracle, request.support_floor))
        claims.lock()
        end, outcome = stored.ask_for_rows(output, shorter), Outcome([output])
        if wanted := ranges.gaps(output.reloaded().ledger.covered, 0, end):
            given = wanted, hardware.gpus, request.trust_remote_code, observer
            replays = [replay_of(run, *given), replay_of(oracle, *given)]
            pairing = _Pairing(replays, hardware.device, request.support_floor)
            job = ReplayJob(output.label, [output], _PAIRS, replays, end, Shard(*request.shard))
            outcome.scored = Filler(pairing, hardware, observer, stack).fill(job)
    return outcome
