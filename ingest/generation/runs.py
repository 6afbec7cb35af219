"""The runs of a generation: their identities, names and outputs."""

from dataclasses import dataclass, field
from typing import Any

from tailwh.ingest import identity, naming
from tailwh.ingest.claims import Claims
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.generation.prompts import PROMPT_TOKENS
from tailwh.ingest.generation.request import GenerationRequest
from tailwh.ingest.identity import Manifest
from tailwh.ingest.keeping import claim_kept
from tailwh.ingest.members import Member
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.stages import Measure
from tailwh.warehouse.errors import Notify
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.store import Store, digest

Outputs = dict[Measure, Output]
TOKENS, STEPS = Measure("tokens", (0,)), Measure("steps", (0,))


@dataclass
class Text:
    """One sampler's samples, or without one the real continuations, and all that scores them."""

    sampler: Sampler | None
    documents: int
    outputs: Outputs  # of the model, which is 0, and of the oracle, which is 1
    judged: list[Outputs] = field(default_factory=list)  # by each judge

    @property
    def run(self) -> Output:
        return self.outputs[TOKENS]


def _stem(member: Member) -> str:
    model = member.checkpoint
    return model.stem + ("" if model.dtype == "float32" else f"-{model.dtype}")


class Registrar:
    def __init__(
        self,
        store: Store,
        claims: Claims,
        request: GenerationRequest,
        corpus: Corpus,
        members: list[Member],
        notify: Notify,
    ) -> None:
        self._store, self._claims, self._request, self._corpus = store, claims, request, corpus
        self._members, self._notify = members, notify
        _, tokenizer, windowing = members[0]
        tokens = PROMPT_TOKENS if request.prompt_tokens is None else request.prompt_tokens
        self._cutting = {"prompt_tokens": tokens, "new_tokens": request.new_tokens}
        self._prompts_id = digest([corpus.id, tokenizer.id, windowing.variations, self._cutting])
        self._stem = request.name or f"{_stem(members[0])}-{corpus.source.stem}"
        self._real = self._describe(members[0], self._cutting)

    def _describe(
        self, member: Member, settings: dict[str, Any], of: Output | None = None
    ) -> Manifest:
        """Runs have the same corpus_id where they have the same text: `of`'s, or a new one."""
        manifest = identity.describe_run(member, self._corpus, self._request.seed, **settings)
        return manifest | {
            "variations": (manifest["variations"] or {}) | settings,
            "corpus_id": of.manifest["corpus_id"] if of else digest(manifest["id"]),
            "prompts_corpus_id": self._corpus.id,
            "prompts_id": self._prompts_id,
            "new_tokens": self._request.new_tokens,
            "samples": of.manifest.get("samples") if of else settings.get("samples"),
            "tokenizer_size": member.tokenizer.size,
        }

    def _claim(
        self, member: Member, index: int, manifest: Manifest, name: str, *, exact: bool = False
    ) -> Outputs:
        name = naming.printable(name)
        if exact:
            run = naming.claim_named(self._store, manifest, name)
        else:
            run = naming.find_or_claim(self._store, manifest, name, self._notify)
        self._claims.add(run)
        kept = claim_kept(run, self._request, member.checkpoint.parameters)
        outputs = [run, *map(self._claims.add, kept)]
        return {Measure(output.kind, (index,)): output for output in outputs}

    def _with_oracle(self, outputs: Outputs) -> Outputs:
        run = outputs[TOKENS]
        for oracle in self._members[1:]:
            manifest = self._describe(oracle, {"oracle_of": [run.run, run.manifest["id"]]}, run)
            outputs |= self._claim(oracle, 1, manifest, f"{run.run}-oracle-{_stem(oracle)}")
            floor = self._request.support_floor
            pair = naming.claim_pair(run, outputs[Measure("tokens", (1,))], floor)
            outputs[Measure("pairs", (0, 1))] = self._claims.add(pair)
        return outputs

    def real(self, prompts: int) -> Text:
        outputs = self._claim(self._members[0], 0, self._real, f"{self._stem}-real")
        return Text(None, prompts, self._with_oracle(outputs))

    def samples(self, sampler: Sampler, prompts: int, end_ids: list[int]) -> Text:
        request, model = self._request, self._members[0]
        settings = {
            "sampler": list(sampler.identity),
            "samples": request.samples,
            "end_ids": end_ids,
        }
        oracle = self._members[-1].checkpoint
        if sampler.needs_oracle:
            settings["oracle"] = [oracle.version, oracle.dtype]
        manifest = self._describe(model, self._cutting | settings)
        manifest |= {
            "sampler": sampler.label,
            "sampler_oracle": oracle.version if sampler.needs_oracle else None,
            "real_id": self._real["corpus_id"],
        }
        alone = request.name and len(request.samplers) == 1
        name = self._stem if alone else f"{self._stem}-{sampler.label.replace('()', '')}"
        namesakes = {other.identity for other in request.samplers if other.label == sampler.label}
        if request.name and len(namesakes) > 1:
            name += f"-{manifest['id'][:6]}"
        outputs = self._claim(model, 0, manifest, name, exact=bool(request.name))
        outputs[STEPS] = self._claims.add(outputs[TOKENS].companion("steps").claim())
        return Text(sampler, prompts * request.samples, self._with_oracle(outputs))

    def judged(self, text: Text, judge: Member) -> Outputs:
        run = text.run
        manifest = self._describe(judge, {"judge_of": [run.run, run.manifest["id"]]}, run)
        name = f"{run.run}-judge-{_stem(judge)}"
        return self._claim(judge, 0, manifest | {"judged_run": run.run}, name)
