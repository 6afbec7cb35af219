"""A trial of this machine: random models go through real jobs, and what is stored is checked."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.jobs.generate.command import Generation
from tailwh.ingest.jobs.generate.request import GenerationRequest
from tailwh.ingest.jobs.outcome import Outcome
from tailwh.ingest.jobs.replay.derive import derive
from tailwh.ingest.jobs.replay.pair import pair
from tailwh.ingest.jobs.replay.request import PairRequest
from tailwh.ingest.jobs.score.command import Ingest
from tailwh.ingest.kernels.choice import choose_reducer, self_check
from tailwh.ingest.kernels.layout import LAYOUTS
from tailwh.ingest.kernels.reference import REFERENCE
from tailwh.ingest.model import devices
from tailwh.ingest.model.engine import load_models
from tailwh.ingest.model.files import find_model
from tailwh.ingest.model.hf import hub_kernels
from tailwh.ingest.model.hf.checkpoint import from_files, quiet_libraries
from tailwh.ingest.request import Request
from tailwh.warehouse.errors import first_line
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import read_part
from tailwh.warehouse.storage.store import LocalStore

WIDTH = 50_257  # odd, so that rows of logits are not aligned
TIMED_MODEL = {"hidden_size": 768, "num_layers": 12, "num_heads": 12, "window_size": 256}
_TIMED_TOKENS = {"cpu": 2000, "mps": 40_000, "cuda": 400_000}
_LENGTHS = (150, 41, 37, 3)
_TOP_K, _FLOOR = 5, 1e-7
# The largest error in any value that rounding can explain, with these models.
_TOLERANCES = {"float32": 1e-3, "float16": 0.04, "bfloat16": 0.3}
# Columns that move only a little when the logits do. The kernels' own check covers the others.
_SMOOTH = {
    "tokens": ("gold_logprob", "entropy", "simpson", "top10_mass", "min_logprob"),
    "spectra": ("top_logprob", "head_depths"),
    "pairs": ("kl", "kl_reverse", "tv", "dot", "oracle_entropy"),
    "derived": ("gold_logprob", "entropy"),
}


class Finding(NamedTuple):
    """One line of the doctor's report."""

    subject: str
    text: str
    passed: bool | None = None  # None where nothing is checked


@cache
def _tokenizer(width: int) -> Any:
    """The word wN has the id N, and w0 starts a document."""
    backend = Tokenizer(models.WordLevel({f"w{index}": index for index in range(width)}, "w1"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="w0")


def _random_model(kind: str, **settings: Any) -> Any:
    if kind == "gpt_neo":
        settings["attention_types"] = [[["global", "local"], settings["num_layers"] // 2]]
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, vocab_size=WIDTH, **ends, **settings)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        auto = hub_kernels.imported_offline("AutoModelForCausalLM", config)
        return auto.from_config(config).eval()


def _documents(lengths: tuple[int, ...]) -> list[list[int]]:
    rng = np.random.default_rng(0)
    return [rng.integers(2, WIDTH, length).tolist() for length in lengths]


def _texts(documents: list[list[int]]) -> list[str]:
    return [" ".join(f"w{token}" for token in document) for document in documents]


def _own_logits(model: Any, sequences: list[list[int]], first: int) -> tuple[Tensor, Tensor]:
    """Gives the logits of the model's own float64 pass on the CPU, and the ids they predict."""
    with torch.inference_mode():
        logits = [model(torch.tensor([ids])).logits[0, first - 1 : -1] for ids in sequences]
    return torch.cat(logits), torch.tensor([token for ids in sequences for token in ids[first:]])


def _smooth_columns(logprobs: Tensor, gold: Tensor) -> dict[str, Tensor]:
    entropy = -(logprobs.exp() * logprobs).sum(1)
    return {"gold_logprob": logprobs.gather(1, gold[:, None])[:, 0], "entropy": entropy}


def _stored(output: Output, table: str) -> pa.Table:
    ledger = output.reloaded().ledger
    return pa.concat_tables(read_part(ledger, commit, table) for commit in ledger.live)


class Doctor:
    """It is its jobs' observer too: these models give no cause for any notice."""

    def __init__(self, device: str | None, dtype: str) -> None:
        self._device, self._dtype = devices.choose_device(device), dtype
        self._notices: list[str] = []

    def notice(self, message: str) -> None:
        self._notices.append(message)

    def stage(self, description: str) -> None:
        pass

    def progress(self, label: str, done: int, total: int | None) -> None:
        pass

    def check(self) -> Iterator[Finding]:
        yield Finding("Device", f"{devices.describe(torch.device(self._device))}, {self._dtype}")
        libraries = (f"{name} {version(name)}" for name in ("torch", "transformers"))
        yield Finding("Libraries", ", ".join(libraries))
        with quiet_libraries(), tempfile.TemporaryDirectory(prefix="tailwh-") as folder:
            self._store = LocalStore(f"{folder}/warehouse")
            self._make_models(Path(folder))
            trials = {
                "Kernels": self._kernels,
                "Models": self._paths,
                "Scoring": self._scoring,
                "Replay": self._replay,
                "Generation": self._generation,
            }
            for subject, trial in trials.items():
                try:
                    yield from trial()
                except Exception as error:  # of any kind, so that the other trials are shown
                    yield Finding(subject, first_line(error), False)
        for message in dict.fromkeys(self._notices):
            yield Finding("Fallback", message.replace(f"{folder}/", ""), False)

    def _make_models(self, folder: Path) -> None:
        """Makes one model with local attention, and one with grouped queries and RoPE."""
        size = {"hidden_size": 128, "num_attention_heads": 2, "initializer_range": 0.07}
        neo = _random_model("gpt_neo", **size, num_layers=2, window_size=32)
        llama = _random_model(
            "llama", **size, num_hidden_layers=2, num_key_value_heads=1, intermediate_size=128
        )
        self._models = {str(folder / "GPT-Neo"): neo, str(folder / "Llama"): llama}
        for path, model in self._models.items():
            model.save_pretrained(path)
            _tokenizer(WIDTH).save_pretrained(path)
            model.double()

    def _kernels(self) -> Iterator[Finding]:
        device = torch.device(self._device if self._device.startswith("cuda") else "cpu")
        reducer = choose_reducer(device, WIDTH, self.notice, pairs=True)
        self_check(reducer, device, WIDTH, pairs=True)
        yield Finding("Kernels", f"{reducer.name}, in every column", True)

    def _paths(self) -> Iterator[Finding]:
        for path in self._models:
            checkpoint = from_files(path, find_model(path), self._dtype, None, False, self.notice)
            with ExitStack() as undo:
                (engine,) = load_models(
                    [checkpoint], self._device, max(_LENGTHS), undo, self.notice
                )
            yield Finding(Path(path).name, engine.path)

    def _compare(self, subject: str, output: Output, expected: Tensor) -> Finding:
        table, errors = _stored(output, output.kind), {}
        layout = LAYOUTS["tokens" if output.view else output.kind]
        table = table.sort_by([("doc", "ascending"), ("pos", "ascending")])
        if len(table) != len(expected):
            return Finding(subject, f"{len(table)} rows, and not {len(expected)}", False)
        for name in _SMOOTH[output.kind]:
            ours = np.array(table[name].to_pylist(), float).reshape(len(table), -1)
            error = np.abs(ours - layout.of(expected, name).numpy()).max()
            errors[name] = np.nan_to_num(error, nan=np.inf)
        worst, allowed = max(errors, key=errors.__getitem__), _TOLERANCES[self._dtype]
        text = f"{len(table)} rows, within {errors[worst]:.1g} ({worst}); {allowed:g} is allowed"
        return Finding(subject, text, bool(errors[worst] <= allowed))

    def _ingest(self, model: Any, documents: list[list[int]], **options: Any) -> Outcome:
        request = Request(model, _texts(documents), device=self._device, **options)
        corpus = open_corpus(request.corpus, request, self.notice)
        return Ingest(self._store, request, corpus, self).run()

    def _generate(self, model: Any, prompts: list[list[int]], **options: Any) -> Outcome:
        request = GenerationRequest(model, _texts(prompts), device=self._device, **options)
        corpus = open_corpus(request.prompts, request, self.notice)
        return Generation(self._store, request, corpus, self).run()

    def _expected(self, documents: list[list[int]]) -> dict[str, Tensor]:
        sequences = [[0, *document] for document in documents]
        (p, gold), (q, _) = (_own_logits(own, sequences, 1) for own in self._models.values())
        return {
            "tokens": REFERENCE.tokens(p, gold, torch.zeros(len(gold), dtype=torch.float64)),
            "spectra": REFERENCE.spectra(p),
            "pairs": REFERENCE.pairs(p, q, gold, WIDTH, _FLOOR),
        }

    def _scoring(self) -> Iterator[Finding]:
        documents, (model, oracle) = _documents(_LENGTHS), self._models
        dtypes = {"dtype": self._dtype, "oracle_dtype": self._dtype}
        outcome = self._ingest(model, documents, oracle=oracle, keep=["spectrum"], **dtypes)
        outputs = {output.kind: output for output in reversed(outcome.outputs)}  # the model's
        expected = self._expected(documents)
        for subject, kind in {"Scoring": "tokens", "Spectra": "spectra", "Pairs": "pairs"}.items():
            yield self._compare(subject, outputs[kind], expected[kind])

    def _replay(self) -> Iterator[Finding]:
        """The model's distributions come from its states, and the oracle's from its weights."""
        documents, dtype, said = _documents(_LENGTHS[1:]), self._dtype, len(self._notices)
        run, oracle = (
            self._ingest(model, documents, keep=keep, dtype=dtype, name=keep).outputs[0].reloaded()
            for model, keep in zip(self._models, ("states", "none"), strict=True)
        )
        del self._notices[said:]  # the states' size; any fallback has shown in the trial before
        expected, request = self._expected(documents), PairRequest(device=self._device)
        (paired,) = pair(run, oracle, request, self).outputs
        yield self._compare("Pairing", paired, expected["pairs"])
        (derived,) = derive("trial", run, _smooth_columns, request, self).outputs
        yield self._compare("Deriving", derived, expected["tokens"])

    def _generation(self) -> Iterator[Finding]:
        prompts, (path, model) = _documents((20, 9, 3)), list(self._models.items())[-1]
        options = {"sampler": f"top_k={_TOP_K}", "new_tokens": 16, "dtype": self._dtype}
        run = self._generate(path, prompts, name="samples", **options).outputs[0]
        samples, table = _stored(run, "documents")["ids"].to_pylist(), _stored(run, "tokens")
        own = [_own_logits(model, [s], 1 + len(p)) for s, p in zip(samples, prompts, strict=True)]
        logits, drawn = map(torch.cat, zip(*own, strict=True))
        if table["gold_rank"].to_numpy().max() > _TOP_K:
            yield Finding("Generation", f"top_k={_TOP_K} drew a token of a lower rank", False)
        tokens = REFERENCE.tokens(logits, drawn, torch.zeros(len(drawn), dtype=torch.float64))
        yield self._compare("Generation", run, tokens)

    def measure(self, tokens: int | None = None, **options: Any) -> Iterator[Finding]:
        """Times whole jobs, from text to Parquet, without the loading.

        `options` are those of the ingest.
        """
        kind, model = devices.kind_of(self._device), _random_model("gpt_neo", **TIMED_MODEL)
        model.to(self._device, getattr(torch, self._dtype))
        tokens = tokens or _TIMED_TOKENS.get(kind, _TIMED_TOKENS["cpu"])
        documents = _documents((1000,) * max(1, tokens // 1000))
        prompts = _documents((8,) * (256 if kind == "cuda" else 32))
        with tempfile.TemporaryDirectory(prefix="tailwh-") as folder:
            self._store, tokenizer = LocalStore(folder), _tokenizer(WIDTH)
            scored = self._ingest(model, documents, tokenizer=tokenizer, **options).scored
            rate, size = scored.rows / scored.seconds, model.num_parameters() / 1e6
            yield Finding("Speed", f"{rate:,.0f} tokens/s scored, with a GPT-Neo of {size:.0f}M")
            drawn = self._generate(model, prompts, tokenizer=tokenizer, new_tokens=16).drawn
            yield Finding("Speed", f"{drawn.rows / drawn.seconds:,.0f} tokens/s generated")
