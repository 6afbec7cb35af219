"""One generation, from the request to committed runs."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from tailwh.ingest.claims import Claims
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.generation import judging, slots
from tailwh.ingest.generation.filling import Filling, Progress
from tailwh.ingest.generation.prompts import Prompt, Prompts
from tailwh.ingest.generation.request import GenerationRequest
from tailwh.ingest.generation.runs import Registrar, Text
from tailwh.ingest.members import Member, fitted, open_members
from tailwh.ingest.model import devices
from tailwh.ingest.model.checkpoint import quiet_libraries
from tailwh.ingest.request import Request
from tailwh.ingest.sampling.batch import SampleBatch, Settings
from tailwh.ingest.sampling.decoder import Decoder
from tailwh.ingest.score.scorer import Scorer, Seat, Setup, open_scorer
from tailwh.ingest.stages import Ints, Observer, TokenSequence
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.storage import ranges
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.ranges import Range
from tailwh.warehouse.storage.store import Store

Reading = Callable[[int, int], list[TokenSequence]]  # the documents in a range

_CPU_BATCH, _GPU_BATCH = 32, 256
_CACHED_TOKENS = 256  # per sample of a default batch; longer samples make it smaller


@dataclass
class Outcome:
    runs: list[str] = field(default_factory=list)  # of the samples, one for each sampler
    outputs: list[Output] = field(default_factory=list)
    drawn: int = 0
    drawing_seconds: float = 0.0  # loading excluded
    scored: int = 0  # of real continuations, and by judges


def _end_ids(member: Member) -> list[int]:
    """The tokenizer's end of text, those that the model's makers list, and a turn's end."""
    checkpoint, tokenizer, windowing = member
    config: Any = getattr(checkpoint.in_memory, "generation_config", None)
    if files := checkpoint.files:
        files = files.base or files
        with suppress(OSError):  # many models have none
            config = transformers.GenerationConfig.from_pretrained(
                files.source, revision=files.commit
            )
    listed = np.ravel(getattr(config, "eos_token_id", None) or []).tolist()
    special = {*listed, *windowing.turn_ends} & {*tokenizer.controls.values()}
    return sorted({*special, checkpoint.tokenizer.eos_token_id} - {None})


class Generation:
    def __init__(
        self, store: Store, request: GenerationRequest, corpus: Corpus, observer: Observer
    ) -> None:
        self._store, self._request, self._corpus, self._observer = store, request, corpus, observer
        self._outcome = Outcome()

    def run(self) -> Outcome:
        request, observer = self._request, self._observer
        with quiet_libraries():
            judges = self._open()
            with Claims(self._store, request.shard, observer.notice) as claims:
                texts = self._claim(claims, judges)
                claims.lock()
                self._generate(texts)
                for number, judge in enumerate(judges):
                    self._judge(texts, number, judge)
        self._outcome.outputs = claims.outputs
        return self._outcome

    def _open(self) -> list[Member]:
        """Reads the prompts and gives the judges. All that can be refused is, before any work."""
        request, observer = self._request, self._observer
        own_device = request.device is None and getattr(request.model, "device", None)
        self._device = str(own_device) if own_device else devices.choose_device(request.device)
        members = open_members(request.as_ingest(), self._device, observer)
        self._members = fitted(members, self._corpus, request.as_ingest(), observer.notice)
        model, oracle = (member.checkpoint for member in (self._members[0], self._members[-1]))
        if request.oracle is not None and (model.version, model.dtype) == (
            oracle.version,
            oracle.dtype,
        ):
            raise TailwhError("The oracle is the model itself. Change it, or set --oracle-dtype.")
        judges = {}
        for judge in request.judges:
            asked = Request(
                judge,
                tokenizer=request.judge_tokenizer or request.tokenizer,
                dtype=request.judge_dtype,
                trust_remote_code=request.trust_remote_code,
            )
            (member,) = open_members(asked, self._device, observer)
            judges[member.checkpoint.version] = judging.seated(member, self._members[0])
        observer.stage("Reading the prompts")
        self._cutter = Prompts(
            self._members[0], request.prompt_tokens, request.new_tokens, observer.notice
        )
        self._prompts = list(self._cutter.read(self._corpus, request.max_prompts))
        if not self._prompts:
            raise TailwhError(f"The corpus {self._corpus.label} has no prompts.")
        self._end_ids = _end_ids(self._members[0])
        return list(judges.values())

    def _claim(self, claims: Claims, judges: list[Member]) -> list[Text]:
        request, prompts = self._request, len(self._prompts)
        registrar = Registrar(
            self._store, claims, request, self._corpus, self._members, self._observer.notice
        )
        arms: dict[tuple[str, ...], Text] = {}
        for sampler in request.samplers:
            if sampler.identity not in arms:
                arms[sampler.identity] = registrar.samples(sampler, prompts, self._end_ids)
            self._outcome.runs.append(arms[sampler.identity].run.run)
        texts = list(arms.values())
        if any(len(prompt.real) for prompt in self._prompts):
            texts.append(registrar.real(prompts))
        for text in texts:
            text.judged = [registrar.judged(text, judge) for judge in judges]
        return texts

    def _scorer(self, members: list[Member], fillings: list[Filling], stack: ExitStack) -> Scorer:
        request, seats = self._request, []
        for checkpoint, tokenizer, windowing in members:
            classes = tokenizer.word_classes(windowing.turn_ends)
            seats.append(Seat(checkpoint, windowing.prefix, tokenizer.size, classes))
        setup = Setup(
            seats=seats,
            measures=[measure for measure in fillings[0].slots if measure.kind != "steps"]
            + [m for filling in fillings for m in filling.measures if m.kind != "steps"],
            device=self._device,
            context=members[0].windowing.context,
            seed=request.seed,
            support_floor=request.support_floor,
            batch_tokens=request.batch_tokens,
        )
        self._observer.stage("Loading weights")
        scorer = stack.enter_context(open_scorer(setup, self._observer.notice))
        for filling in fillings:
            filling.open(stack)
        return scorer

    def _batch_size(self, spare_bytes: int | None = None) -> int:
        """`spare_bytes` is what the weights leave of a GPU, where samples are to be drawn."""
        if self._request.batch_size:
            return self._request.batch_size
        size = _GPU_BATCH if devices.kind_of(self._device) == "cuda" else _CPU_BATCH
        prompt = max(len(prompt.ids) for prompt in self._prompts)
        longest = prompt + self._request.new_tokens
        size = max(1, size >> (longest // _CACHED_TOKENS // 2).bit_length())
        if spare_bytes is None:
            return size
        # The prompts' own cache is kept too, for the next sampler.
        per_token = sum(member.checkpoint.cache_bytes for member in self._members)
        return devices.choose_samples(spare_bytes, per_token * (prompt + longest), size)

    def _generate(self, texts: list[Text]) -> None:
        request, fillings = self._request, []
        for text in texts:
            share = slots.share(text.documents, request.shard)
            filling = Filling(
                text.outputs, self._members, request.new_tokens, text.documents, share
            )
            fillings += [(text, filling)] if filling.measures else []
        if not fillings:
            return
        with ExitStack() as stack:
            scorer = self._scorer(self._members, [filling for _, filling in fillings], stack)
            for text, filling in fillings:
                if text.sampler is None:
                    self._score(scorer, "Real continuations", [(filling, self._real)])
            if arms := [(text, filling) for text, filling in fillings if text.sampler]:
                stack.enter_context(torch.inference_mode())
                self._draw(scorer, arms, stack)

    def _real(self, first: int, end: int) -> list[TokenSequence]:
        prompts = self._prompts[first:end]
        return self._cutter.continued(prompts, [prompt.real for prompt in prompts])

    def _ids(self, prompt: Prompt, member: Member) -> Ints:
        """The oracle may have another start token."""
        prefix = member.windowing.prefix
        return np.concatenate([np.array(prefix, np.int64), prompt.ids[len(prefix) :]])

    def _draw(self, scorer: Scorer, arms: list[tuple[Text, Filling]], stack: ExitStack) -> None:
        """A batch at a time for all samplers, so that they share its prompts and advance alike."""
        request, members, notify = self._request, self._members, self._observer.notice
        decoders = [
            Decoder(scorer.models[index], member.checkpoint.label, stack, notify)
            for index, member in enumerate(members)
        ]
        shared = min(*(m.tokenizer.size for m in members), *(d.split.width for d in decoders))
        settings = Settings(decoders, shared, request.new_tokens, self._end_ids, request.seed)
        size = self._batch_size(scorer.spare_bytes)
        work = [filling.batches(size) for _, filling in arms]
        total = sum(map(ranges.size, work)) * request.new_tokens
        progress, began = Progress(self._observer, "Generating", total), time.monotonic()
        progress.add(0)
        waiting = deque((samples, list(arms)) for samples in sorted(set().union(*work)))
        while waiting:
            samples, left = waiting.popleft()
            count = samples[1] - samples[0]
            if count <= size and not self._draw_batch(scorer, settings, samples, left, progress):
                size = self._halved(count)
            if count > size:
                smaller = [(part, list(left)) for part in slots.batches([samples], size)]
                waiting.extendleft(reversed(smaller))
        self._outcome.drawn = sum(filling.rows for _, filling in arms)
        self._outcome.drawing_seconds = time.monotonic() - began

    def _draw_batch(
        self,
        scorer: Scorer,
        settings: Settings,
        samples: Range,
        arms: list[tuple[Text, Filling]],
        progress: Progress,
    ) -> bool:
        """False if memory ran out. `arms` then holds those that are left to do."""
        prompts = [self._prompts[sample // self._request.samples] for sample in range(*samples)]
        ids = [[self._ids(prompt, member) for prompt in prompts] for member in self._members]
        as_sequences, done = partial(self._cutter.continued, prompts), progress.done
        try:
            batch = SampleBatch(settings, np.arange(*samples), ids)
            while arms:
                text, filling = arms[0]
                if filling.wanted(*samples):
                    filling.draw(scorer, batch, text.sampler, as_sequences, progress)
                done = progress.done
                del arms[0]
        except torch.OutOfMemoryError:
            progress.done = done
        return not arms

    def _halved(self, size: int) -> int:
        if size == 1:
            raise TailwhError("Out of memory on a single sample. Lower --new-tokens or --dtype.")
        torch.cuda.empty_cache()
        self._observer.notice(f"Out of memory. Going on with --batch-size {size // 2}.")
        return size // 2

    def _score(self, scorer: Scorer, label: str, work: list[tuple[Filling, Reading]]) -> None:
        size, new_tokens = max(self._batch_size(), _CPU_BATCH), self._request.new_tokens
        batches = [(batch, *pair) for pair in work for batch in pair[0].batches(size)]
        total = ranges.size(batch for batch, *_ in batches) * new_tokens
        progress = Progress(self._observer, label, total)
        progress.add(0)
        for (first, end), filling, read in sorted(batches, key=lambda item: item[0]):
            filling.score(scorer, read(first, end), first)
            progress.add((end - first) * new_tokens)
        self._outcome.scored += sum(filling.rows for filling, _ in work)

    def _judge(self, texts: list[Text], number: int, judge: Member) -> None:
        request, work = self._request, list[tuple[Filling, Reading]]()
        reader = judging.Reader(self._members[0], judge, self._end_ids)
        capacity = request.new_tokens * judging.TOKENS_PER_TOKEN
        for text in texts:
            source = slots.Slots(text.run, request.new_tokens, text.documents)
            share = slots.share(text.documents, request.shard)
            filling = Filling(text.judged[number], [judge], capacity, text.documents, share)
            work += [(filling, partial(reader.read, source))] if filling.measures else []
        if work:
            with ExitStack() as stack:
                scorer = self._scorer([judge], [filling for filling, _ in work], stack)
                self._score(scorer, f"Judge {judge.checkpoint.stem}", work)
