"""One generation: claim its runs, draw the samples, and have each judge score them."""

import pickle
import shlex
from contextlib import ExitStack
from typing import Any

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.jobs.generate import judging
from tailwh.ingest.jobs.generate.drawing import Drawing
from tailwh.ingest.jobs.generate.judging import reads_same_ids
from tailwh.ingest.jobs.generate.prompts import Prompts
from tailwh.ingest.jobs.generate.redrawing import Redrawing
from tailwh.ingest.jobs.generate.request import GenerationRequest
from tailwh.ingest.jobs.generate.runs import STEPS, GeneratedRuns, Text
from tailwh.ingest.jobs.generate.samples import DrawJob, given_samples
from tailwh.ingest.jobs.outcome import Outcome
from tailwh.ingest.jobs.rechecking import recognise_behaviour
from tailwh.ingest.model import devices
from tailwh.ingest.model.function import is_function
from tailwh.ingest.opening import require_use_of_engine
from tailwh.ingest.readers import Reader, fit_to_corpus, open_readers
from tailwh.ingest.request import Request
from tailwh.ingest.runs.claims import Claims
from tailwh.ingest.sampling.endings import Endings
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.score.scorer import Scoring
from tailwh.ingest.shards import Shard
from tailwh.ingest.text.tokenizer import same_ids
from tailwh.ingest.types import Measure, Observer, TokenSequence
from tailwh.ingest.workers.filler import Filler, choose_hardware
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.storage.store import Store

_CPU_BATCH, _GPU_BATCH = 32, 256
_CACHED_TOKENS = 256  # per sample of a default batch; longer samples make it smaller


def _endings(reader: Reader, stops: list[str], notify: Notify) -> Endings:
    """The end tokens are those of transformers' generate, or if it has none the tokenizer's."""
    model, tokenizer, windowing = reader
    ids = {index for index in model.end_ids() if 0 <= index < model.vocab_size}
    ids = ids or {model.tokenizer.eos_token_id} - {None}
    if windowing.turn_ends and not ids & {*windowing.turn_ends} and not stops:
        ending = tokenizer.spellings[windowing.turn_ends[-1]].decode()
        notify(
            f"{model.label} does not stop at the end of a turn, as in transformers. "
            f"To make it, pass --stop {shlex.quote(ending)}."
        )
    if any("\\n" in stop for stop in stops):
        notify("In --stop, \\n is a backslash and an n. A line break is $'\\n' in a shell.")
    spellings = tuple(tokenizer.spellings) if stops else ()
    return Endings(sorted(ids), tuple(stop.encode() for stop in stops), spellings)


def _lent(judge: Any, model: Reader) -> Any:
    """A function reads the sampler's own tokens."""
    return model.model.tokenizer if is_function(judge) else None


def _on_ids_of(model: Reader, judge: Reader) -> Reader:
    """A GGUF file judges the very ids that its original drew."""
    if not same_ids(model.tokenizer.marks, judge.tokenizer.marks):
        return judge
    direct = judge._replace(tokenizer=judge.tokenizer.for_ids_of(model.tokenizer.id))
    return direct if reads_same_ids(model, direct) else judge


def _require_importable(sampler: Sampler) -> None:
    try:
        if b"__main__" not in pickle.dumps(sampler):
            return
    except (pickle.PicklingError, AttributeError, TypeError):
        pass
    raise TailwhError(
        f"Workers cannot load the sampler {sampler.label}. Define it at the top of a module "
        "that they can import."
    )


class Generation:
    """Continues prompts with each of the request's samplers."""

    def __init__(
        self, store: Store, request: GenerationRequest, corpus: Corpus, observer: Observer
    ) -> None:
        self._store, self._request, self._corpus, self._observer = store, request, corpus, observer
        self._shard, self._outcome = Shard(*request.shard), Outcome()

    def run(self) -> Outcome:
        request = self._request
        with ExitStack() as stack:
            judges = self._open(stack)
            claims = stack.enter_context(Claims(self._store, request.shard, self._observer.notice))
            texts = self._claim(claims, judges)
            claims.lock()
            self._generate(texts)
            for number, judge in enumerate(judges):
                self._judge(texts, number, judge)
        self._outcome.outputs = claims.outputs
        return self._outcome

    def _open(self, stack: ExitStack) -> list[Reader]:
        """Reads the prompts and gives the judges.

        Whatever can be refused is refused before any work.
        """
        request, observer, as_ingest = self._request, self._observer, self._request.as_ingest()
        uses_workers = request.workers or request.ray
        models = (
            [request.model, request.oracle, *request.judges] if uses_workers else [request.model]
        )
        self._hardware = choose_hardware(
            request.device, request.workers, request.ray, stack, models
        )
        for sampler in request.samplers if uses_workers else ():
            _require_importable(sampler)
        readers = open_readers(as_ingest, self._hardware.gpus, observer)
        for model in (reader.model for reader in readers if not reader.model.can_generate):
            raise TailwhError(
                f"{model.engine} can score and judge here, but not generate. For {model.label} add "
                "--engine transformers, or draw the samples elsewhere and use tailwh import."
            )
        recognise_behaviour(readers, self._store, self._corpus.id, self._hardware.device)
        self._readers = fit_to_corpus(readers, self._corpus, as_ingest, observer.notice)
        if len({reader.model.id for reader in readers}) < len(readers):
            raise TailwhError("The oracle is the model itself. Change it, or set --oracle-dtype.")
        judges: dict[str, Reader] = {}
        for judge in request.judges:
            asked = Request(
                judge,
                tokenizer=request.judge_tokenizer or request.tokenizer or _lent(judge, readers[0]),
                dtype=request.judge_dtype,
                engine=request.engine,
                engine_option=request.engine_option,
                device=request.device,
                trust_remote_code=request.trust_remote_code,
            )
            opened = open_readers(asked, self._hardware.gpus, observer, as_judges=True)
            recognise_behaviour(opened, self._store, self._corpus.id, self._hardware.device)
            judges |= {reader.model.id: _on_ids_of(readers[0], reader) for reader in opened}
        require_use_of_engine(as_ingest, [judge.model for judge in judges.values()])
        observer.stage("Reading the prompts")
        reader, notify = self._readers[0], observer.notice
        self._endings = _endings(reader, request.stops, notify)
        self._cutter = Prompts(
            reader, request.prompt_tokens, request.new_tokens, self._endings, notify
        )
        self._prompts = list(self._cutter.read(self._corpus, request.max_prompts))
        if not self._prompts:
            raise TailwhError(f"The corpus {self._corpus.label} has no prompts.")
        return [
            judging.fit_to_prompts(judge, reader, self._prompts, request.new_tokens)
            for judge in judges.values()
        ]

    def _claim(self, claims: Claims, judges: list[Reader]) -> list[Text]:
        request = self._request
        runs = GeneratedRuns(
            self._store,
            claims,
            request,
            self._corpus,
            self._readers,
            self._prompts,
            self._observer.notice,
        )
        arms: dict[tuple[str, ...], Text] = {}
        with ExitStack() as stack:
            measures = [STEPS, Measure("tokens", (len(self._readers) - 1,))]  # with any oracle
            holds = Redrawing(self._drawing(measures), stack).holds
            for sampler in request.samplers:
                if sampler.identity not in arms:
                    arms[sampler.identity] = runs.samples(sampler, self._endings.ids, holds)
                self._outcome.runs.append(arms[sampler.identity].run.run)
        texts = list(arms.values())
        if any(len(prompt.real) for prompt in self._prompts):
            texts.append(runs.real())
        for text in texts:
            for judge in judges:
                same_ids = judging.reads_same_ids(self._readers[0], judge)
                text.judged.append(runs.judged(text, judge, same_ids=same_ids))
        return texts

    def _batch_size(self) -> int:
        size = _GPU_BATCH if devices.kind_of(self._hardware.device) == "cuda" else _CPU_BATCH
        longest = max(len(prompt.ids) for prompt in self._prompts) + self._request.new_tokens
        default = max(1, size >> (longest // _CACHED_TOKENS // 2).bit_length())
        return self._request.batch_size or default

    def _real(self, first: int, end: int) -> list[TokenSequence]:
        return self._cutter.real(self._prompts[first:end])

    def _drawing(self, measures: list[Measure]) -> Drawing:
        request, device = self._request, self._hardware.device
        scoring = Scoring.of(request.as_ingest(), self._readers, measures, device)
        may_shrink = request.batch_size is None
        return Drawing(scoring, request.new_tokens, self._endings, self._batch_size(), may_shrink)

    def _generate(self, texts: list[Text]) -> None:
        request, readers, outcome = self._request, self._readers, self._outcome
        drawing = self._drawing(list({measure for text in texts for measure in text.outputs}))
        size = drawing.batch_size
        arms = [text for text in texts if text.sampler]
        prompts = [prompt for prompt in self._prompts for _ in range(request.samples)]
        draw = DrawJob(arms, readers, self._cutter, prompts, size, self._shard)
        with ExitStack() as stack:
            filler = Filler(drawing, self._hardware, self._observer, stack)
            for real in (text for text in texts if not text.sampler):
                blocks = max(size, _CPU_BATCH), self._shard
                job = given_samples(real.outputs, readers, self._real, real, *blocks)
                outcome.scored = outcome.scored.plus(filler.fill(job))
            outcome.drawn = filler.fill(draw)

    def _judge(self, texts: list[Text], number: int, judge: Reader) -> None:
        measures = list({measure for text in texts for measure in text.judged[number]})
        scoring = Scoring.of(self._request.as_ingest(), [judge], measures, self._hardware.device)
        blocks = max(self._batch_size(), _CPU_BATCH), self._shard
        with ExitStack() as stack:
            filler = Filler(scoring, self._hardware, self._observer, stack)
            for text in texts:
                samples = judging.JudgedSamples(
                    text.run, self._readers[0], judge, self._endings.ids, self._observer.notice
                )
                job = given_samples(text.judged[number], [judge], samples.read, text, *blocks)
                self._outcome.scored = self._outcome.scored.plus(filler.fill(job))
