"""The runs of a generation: their identities, names and outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.jobs.generate.prompts import PROMPT_TOKENS, Prompt
from tailwh.ingest.jobs.generate.request import GenerationRequest
from tailwh.ingest.jobs.rechecking import choose_variant
from tailwh.ingest.jobs.score.blocks import Outputs
from tailwh.ingest.model.sweeps import labels_of
from tailwh.ingest.readers import Reader
from tailwh.ingest.runs import identity, naming
from tailwh.ingest.runs.claims import Claims
from tailwh.ingest.runs.identity import Manifest
from tailwh.ingest.runs.keeping import add_labels, claim_kept
from tailwh.ingest.sampling.probing import require_own_state
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.types import Measure
from tailwh.warehouse.errors import Notify
from tailwh.warehouse.hashing import digest
from tailwh.warehouse.relations import serves
from tailwh.warehouse.storage.outputs import Inventory, Output
from tailwh.warehouse.storage.removal import remove_runs
from tailwh.warehouse.storage.store import Store

Holds = Callable[[Sampler, list[Output]], bool]  # whether it still gives these runs' rows

TOKENS, STEPS = Measure("tokens", (0,)), Measure("steps", (0,))
_TOKENS_PER_TOKEN = 1024  # of a judge with another tokenizer, with room to spare


@dataclass
class Text:
    """One sampler's samples, or without one the real continuations, and all that scores them."""

    sampler: Sampler | None
    samples: int
    outputs: Outputs  # of the model, which is 0, and of the oracle, which is 1
    judged: list[Outputs] = field(default_factory=list)  # by each judge

    @property
    def run(self) -> Output:
        return self.outputs[TOKENS]


def rows_per_sample(run: Output) -> int:
    """Gives the row numbers that each sample has to itself."""
    manifest = run.manifest
    usual = manifest["new_tokens"] * (_TOKENS_PER_TOKEN if manifest.get("judged_run") else 1)
    return int(manifest.get("rows_per_sample", usual))


def _marks(variant: str | None) -> dict[str, str]:
    return {"sampler_behaviour": variant} if variant else {}


class GeneratedRuns:
    """Describes, names and claims the runs of one generation."""

    def __init__(
        self,
        store: Store,
        claims: Claims,
        request: GenerationRequest,
        corpus: Corpus,
        readers: list[Reader],
        prompts: list[Prompt],
        notify: Notify,
    ) -> None:
        self._store, self._claims, self._request, self._corpus = store, claims, request, corpus
        self._readers, self._prompts, self._notify = readers, prompts, notify
        tokens = PROMPT_TOKENS if request.prompt_tokens is None else request.prompt_tokens
        cutting: dict[str, Any] = {"prompt_tokens": tokens, "new_tokens": request.new_tokens}
        if request.stops:
            cutting["stop"] = request.stops
        self._cutting = self._apart_from_old_runs(cutting)
        self._prompts_id = self._id_of(self._cutting)
        self._stem = request.name or f"{readers[0].model.stem}-{corpus.source.stem}"
        self._real = self._describe(readers[0], self._cutting)

    def _id_of(self, cutting: dict[str, Any]) -> str:
        _, tokenizer, windowing = self._readers[0]
        return digest([self._corpus.id, tokenizer.id, windowing.variations, cutting])

    def _apart_from_old_runs(self, cutting: dict[str, Any]) -> dict[str, Any]:
        """An old run may have misread its prompts, so no analysis may pair it with a new one."""
        marked = cutting | {"reading": 3}
        for run in Inventory(self._store).runs.values():
            if run.manifest.get("prompts_id") == self._id_of(cutting if run.is_old else marked):
                return marked
        return cutting

    def _describe(
        self, reader: Reader, settings: dict[str, Any], of: Output | None = None
    ) -> Manifest:
        """Runs have the same corpus_id where they have the same text: `of`'s, or a new one."""
        manifest = identity.describe_run(
            reader, identity.text_of(self._corpus), self._request.seed, **settings
        )
        return manifest | {
            "variations": (manifest["variations"] or {}) | settings,
            "corpus_id": of.manifest["corpus_id"] if of else digest(manifest["id"]),
            "prompts_corpus_id": self._corpus.id,
            "prompts_id": self._prompts_id,
            "new_tokens": self._request.new_tokens,
            "samples": of.manifest.get("samples") if of else settings.get("samples"),
        }

    def _claim(
        self, index: int, reader: Reader, manifest: Manifest, name: str, *, exact: bool = False
    ) -> Outputs:
        name = naming.printable(name)
        if exact:
            run = naming.claim_named(self._store, manifest, name, self._notify)
        else:
            run = naming.find_or_claim(self._store, manifest, name, self._notify)
        self._claims.add(run)
        self._remove_leftovers(run)
        model = reader.model
        labels = labels_of(model.label, model.source, model.parameters, model.file_bytes)
        add_labels(run, labels, replacing=False)
        add_labels(run, self._request.labels)
        kept = claim_kept(run, self._request, reader.model.tokenizer.eos_token_id)
        outputs = [run, *map(self._claims.add, kept)]
        return {Measure(output.kind, (index,)): output for output in outputs}

    def _remove_leftovers(self, run: Output) -> None:
        """Release 0.2 removed samples without their judges' runs, which score other text."""
        if run.ledger.commits or not self._claims.is_new(run):
            return
        manifests = (other.manifest for other in Inventory(self._store).runs.values())
        older = (m for m in manifests if m.get("created", "") < run.manifest["created"])
        if stale := [m["run"] for m in older if serves(m) == run.run]:
            remove_runs(self._store, stale)
            self._notify(f"Removed {', '.join(stale)}, whose samples had been removed.")

    def _with_oracle(self, outputs: Outputs) -> Outputs:
        run = outputs[TOKENS]
        for oracle in self._readers[1:]:
            manifest = self._describe(oracle, {"oracle_of": [run.run, run.manifest["id"]]}, run)
            outputs |= self._claim(1, oracle, manifest, f"{run.run}-oracle-{oracle.model.stem}")
            floor = self._request.support_floor
            pair = naming.claim_pair(run, outputs[Measure("tokens", (1,))], floor)
            outputs[Measure("pairs", (0, 1))] = self._claims.add(pair)
        return outputs

    def real(self) -> Text:
        outputs = self._claim(0, self._readers[0], self._real, f"{self._stem}-real")
        return Text(None, len(self._prompts), self._with_oracle(outputs))

    def _variant(self, sampler: Sampler, settings: dict[str, Any], holds: Holds) -> str | None:
        """A processor that acts otherwise than in a stored run is another sampler."""
        model, stored = self._readers[0], dict[str | None, list[Output]]()
        if not sampler.runs_users_code():
            return None
        width, new_tokens = model.model.vocab_size, self._request.new_tokens
        require_own_state(sampler, self._prompts[0].ids, width, new_tokens)
        for run in Inventory(self._store).runs.values():
            variations = run.manifest.get("variations") or {}
            if variations.get("sampler") == settings["sampler"] and not run.is_old:
                variant = variations.get("sampler_behaviour")
                ours = self._describe(model, settings | _marks(variant))
                if run.manifest["id"] == ours["id"] and run.ledger.rows:
                    stored.setdefault(variant, []).append(run)
        return choose_variant(stored, partial(holds, sampler))

    def samples(self, sampler: Sampler, end_ids: list[int], holds: Holds) -> Text:
        request, model, prompts = self._request, self._readers[0], self._prompts
        settings = self._cutting | {
            "sampler": list(sampler.identity),
            "samples": request.samples,
            "end_ids": end_ids,
        }
        oracle = self._readers[-1].model
        if sampler.needs_oracle:
            settings["oracle"] = [
                oracle.version,
                oracle.dtype,
                *[oracle.id] * bool(oracle.variations),
            ]
        variant = self._variant(sampler, settings, holds)
        manifest = self._describe(model, settings | _marks(variant))
        namesakes = {other.identity for other in request.samplers if other.label == sampler.label}
        is_ambiguous = variant or len(namesakes) > 1
        manifest |= {
            "sampler": sampler.marked_label(variant) if is_ambiguous else sampler.label,
            "sampler_oracle": oracle.version if sampler.needs_oracle else None,
            "real_id": self._real["corpus_id"],
        }
        alone = request.name and len(request.samplers) == 1
        name = self._stem if alone else f"{self._stem}-{sampler.stem}"
        if request.name and len(namesakes) > 1:
            name += f"-{manifest['id'][:6]}"
        outputs = self._claim(0, model, manifest, name, exact=bool(request.name))
        outputs[STEPS] = self._claims.add(outputs[TOKENS].companion("steps").claim())
        return Text(sampler, len(prompts) * request.samples, self._with_oracle(outputs))

    def judged(self, text: Text, judge: Reader, *, same_ids: bool) -> Outputs:
        """A judge that reads the same ids numbers its rows alike, so the two can be paired."""
        run = text.run
        manifest = self._describe(judge, {"judge_of": [run.run, run.manifest["id"]]}, run)
        manifest["judged_run"] = run.run
        if same_ids:
            manifest["rows_per_sample"] = rows_per_sample(run)
        return self._claim(0, judge, manifest, f"{run.run}-judge-{judge.model.stem}")
