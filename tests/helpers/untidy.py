"""Warehouses as people have them, simulated: pilots, partial runs, several samples, edited models.

Each run is made from the same seeded rows, so a warehouse can be written again with fewer of them.
"""

import numpy as np
import pyarrow as pa
import torch
from scipy.special import log_softmax
from simulator import World, reduce_tokens, write_run

import tailwh
from tailwh.ingest.kernels.cpu.reducer import CPU
from tailwh.ingest.kernels.layout import PAIR_LAYOUT
from tailwh.ingest.sampling.chain import Chain, Context, step_columns
from tailwh.ingest.sampling.draws import draw
from tailwh.ingest.sampling.sampler import parse_sampler
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.parts import commit_part
from tailwh.warehouse.storage.store import LocalStore

WORDS = np.array([" ab", " cd", " 42", " ef", " ,,"])  # three bytes each
SAMPLERS = ["pure", "temperature=0.8", "temperature=0.6", "top_p=0.9"]
SAMPLERS += [f"{arm}=0.001" for arm in ("oracle_mass", "oracle_tail", "epsilon")]


class Study:
    """A truth, and the runs of models that are near it, on documents of random lengths."""

    def __init__(self, seed, documents, longest, width=60, group=None):
        lengths = np.random.default_rng(seed).integers(longest // 3 + 1, longest + 1, documents)
        self.world = World(1, int(lengths.sum()), width, seed)
        self.doc = np.repeat(np.arange(documents), lengths)
        self.pos = np.arange(lengths.sum()) - (np.cumsum(lengths) - lengths)[self.doc]
        self.meta = [
            {
                "group": group(n) if group else "xy"[n % 2],
                "n": n,
                "answer": "ab",
                "label": n // 2 % 2,
            }
            for n in range(documents)
        ]
        self.lengths, self.seed = lengths, seed
        self.world.uniform = self.world.rng.random(len(self.doc))

    def noisy(self, amount):
        noise = np.random.default_rng([self.seed, 1]).normal(size=self.world.truth.shape)
        return self.world.truth + amount * noise

    def _write(self, path, run, gold, columns, kept, copies, **manifest):
        """The rows in `kept`, with each document so many times."""
        docs = np.unique(self.doc[kept])
        present = np.repeat(np.arange(docs.max() + 1), copies)
        own = np.split(np.arange(len(self.doc)), np.cumsum(self.lengths))
        rows = np.concatenate([own[d][kept[own[d]]] for d in present])
        lengths = np.bincount(self.doc[kept], minlength=docs.max() + 1)[present]
        pos = self.pos[rows]
        table = pa.table(columns).take(rows)
        given = {name: table[name].combine_chunks() for name in table.column_names} | {"pos": pos}
        if "oracle_run" not in manifest:
            pieces = WORDS[gold % 5]
            given |= {"token": pieces[rows], "word": pieces[rows], "word_pos": pos}
            given |= {"byte_start": 3 * pos, "byte_end": 3 * pos + 3, "context": pos + 1}
            manifest |= {"meta": [self.meta[d] for d in present], "whole": self.lengths[present]}
            manifest["ids"] = [[0, *gold[own[d]]] for d in present]
            manifest["texts"] = ["".join(pieces[own[d]]) for d in present]
        if manifest.get("logits") is not None:
            manifest["logits"] = manifest["logits"][rows]
        write_run(path, run, lengths, given, **manifest)
        return rows, lengths

    def _tokens(self, logits, gold):
        columns = reduce_tokens(logits, gold, self.world.uniform)
        return columns | {"top1_token": WORDS[logits.argmax(1) % 5]}

    def score(self, path, run, logits, kept, oracle=None, spectra=False, **facts):
        gold = self.world.gold
        facts = {"corpus_id": str(self.seed), "model_revision": run, "parameters": len(run)} | facts
        if run in ("bb", "x worse"):
            facts["labels"] = {"good_run": "a"}
        facts["logits"] = logits if spectra else None
        self._write(path, run, gold, self._tokens(logits, gold), kept, 1, **facts)
        if oracle:
            both = [torch.from_numpy(x.astype(np.float32)) for x in (logits, self.world.truth)]
            values = CPU.pairs(*both, torch.from_numpy(gold), logits.shape[1], 1e-4).numpy()
            pair = {"oracle_run": oracle, "support_floor": 1e-4}
            self._write(path, run, gold, PAIR_LAYOUT.to_columns(values), kept, 1, **pair)

    def generate(self, path, run, logits, sampler, kept, copies=1, **facts):
        """The truth is both oracle and judge."""
        own, truth = (torch.tensor(x, dtype=torch.float32) for x in (logits, self.world.truth))
        context = Context(range(len(own)), None, truth, own.shape[1], None)
        sampled = Chain(parse_sampler(sampler))(own, context)
        drawn = draw(sampled.softmax(1), self.seed, np.arange(len(own)), 0)
        steps = step_columns(own, sampled, sampled.softmax(1), drawn).numpy()
        gold = drawn.numpy()
        shared = {"prompts_id": str(self.seed), "corpus_id": run, "samples": copies}
        made = {"model": "m", "model_revision": "m", "sampler": sampler, "seed": 0} | facts
        made["sampler_oracle"] = "truth" if "oracle" in sampler else None
        tokens = self._tokens(logits, gold)
        rows, lengths = self._write(path, run, gold, tokens, kept, copies, **shared, **made)
        judge = {"model": "truth", "model_revision": "truth", "judged_run": run}
        judged = self._tokens(log_softmax(self.world.truth, 1), gold)
        self._write(path, f"{run} judge", gold, judged, kept, copies, **shared, **judge)

        store = LocalStore(str(path))
        output = Inventory(store).runs[run].companion("steps").claim()
        keys = {"doc": np.repeat(np.arange(len(lengths)), lengths), "pos": self.pos[rows]}
        values = {"sampler_logprob": steps[rows, 0], "sampler_entropy": steps[rows, 1]}
        summary = {"start": 0, "end": len(rows), "documents": 0, "scored_documents": 0}
        commit_part(store, output.folder, {"steps": pa.table(keys | values)}, summary)
        output.ledger.set_end(len(rows))

    def write(self, path, kept=None, copies=1, noise=1.0):
        """Scored runs with an oracle, and an experiment. With no noise, every model is perfect."""
        kept = np.ones(len(self.doc), bool) if kept is None else kept
        self.score(path, "truth", self.world.truth, kept)
        self.score(path, "a", self.noisy(noise), kept, "truth", spectra=True)
        self.score(path, "bb", self.noisy(noise / 2), kept, "truth")
        for sampler in SAMPLERS:
            self.generate(path, f"m {sampler}", self.noisy(noise), sampler, kept, copies)
        return tailwh.connect(path)
