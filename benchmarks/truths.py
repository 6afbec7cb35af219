"""Made-up models whose distributions are known, to set beside the real ones in the study."""

import copy
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

NOISE = 0.1  # the share of a smoothed truth that is uniform
LENGTH = 40  # of the texts that a student is trained on
_START, _UNKNOWN = "<start>", "<unknown>"

Path = tuple[int, ...]


def zipf(count: int, rng: np.random.Generator) -> np.ndarray:
    """Gives probabilities that fall as 1 / rank, in a random order."""
    weights = rng.permutation(1 / np.arange(1, count + 1))
    return weights / weights.sum()


@dataclass
class Answerer:
    """A model that continues each prompt with whole answers, by their given probabilities."""

    following: dict[Path, dict[int, float]]  # the weight of each next token, after these tokens
    width: int
    noise: float = 0.0

    @classmethod
    def of(cls, answers: dict[str, dict[str, float]], tokenizer: Any, noise: float = 0.0) -> Any:
        following: dict[Path, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for prompt, chances in answers.items():
            start = len(tokenizer.encode(prompt))
            for answer, chance in chances.items():
                ids = tokenizer.encode(f"{prompt} {answer}\n")
                for place in range(start, len(ids)):
                    following[tuple(ids[:place])][ids[place]] += chance
        return cls({path: dict(next) for path, next in following.items()}, len(tokenizer), noise)

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        floor = np.log(self.noise / self.width) if self.noise else -np.inf
        logits = torch.full((*ids.shape, self.width), floor)
        logits[..., 0] = max(floor, -60)  # a place that no answer reaches needs some token too
        for row, tokens in enumerate(ids.tolist()):
            for place in range(len(tokens)):
                if weights := self.following.get(tuple(tokens[: place + 1])):
                    truth = torch.tensor(list(weights.values())) / sum(weights.values())
                    mixed = (1 - self.noise) * truth + self.noise / self.width
                    logits[row, place, list(weights)] = mixed.log().float()
        return logits


@dataclass
class Chain:
    """A language in which each word depends on the last. Word 0 is the start token."""

    probabilities: np.ndarray  # (words, words)

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.probabilities).log()[ids].float()

    @property
    def words(self) -> list[str]:
        return [_START, _UNKNOWN, *(f"w{n:03}" for n in range(2, len(self.probabilities)))]

    def draw(self, texts: int, seed: int) -> np.ndarray:
        rng, ids = np.random.default_rng(seed), np.zeros((texts, LENGTH + 1), np.int64)
        totals = self.probabilities.cumsum(1)
        for place in range(LENGTH):
            below = totals[ids[:, place]] < rng.random((texts, 1)) * totals[ids[:, place], -1:]
            ids[:, place + 1] = below.sum(1)
        return ids

    def tokenizer(self) -> Any:
        pieces = [word if word in (_START, _UNKNOWN) else f"▁{word}" for word in self.words]
        backend = Tokenizer(models.WordLevel({p: n for n, p in enumerate(pieces)}, _UNKNOWN))
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token=_START, unk_token=_UNKNOWN
        )


def zipf_chain(size: int = 1000, classes: int = 20) -> Chain:
    """After the words of one class, half of all words are possible, by Zipf's law."""
    rng, table = np.random.default_rng(0), np.zeros((classes, size))
    for row in table:
        possible = rng.choice(np.arange(2, size), size // 2, replace=False)
        row[possible] = zipf(len(possible), rng)
    return Chain(table[np.arange(size) % classes])


def train(truth: Chain, tokens: int, seed: int) -> Any:
    """Gives a two-layer GPT-2, trained until its loss on held-out text stops falling."""
    drawn = torch.from_numpy(truth.draw(256 + tokens // LENGTH, seed))
    held_out, texts = drawn[:256], drawn[256:]
    shape = {"n_positions": LENGTH + 8, "n_embd": 64, "n_layer": 2, "n_head": 4}
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    settings = {"bos_token_id": 0, "eos_token_id": 0, "activation_function": "gelu"}
    config = transformers.GPT2Config(vocab_size=len(truth.words), **shape, **rates, **settings)
    torch.manual_seed(seed)
    model = transformers.GPT2LMHeadModel(config)
    optimiser = torch.optim.AdamW(model.parameters(), 5e-3, weight_decay=0.1, fused=True)

    def loss(ids: torch.Tensor) -> torch.Tensor:
        logits = model(ids[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    best, weights, cuts, waited = np.inf, model.state_dict(), 0, 0
    while cuts <= 2:
        for batch in torch.randperm(len(texts)).split(32)[:100]:
            optimiser.zero_grad()
            loss(texts[batch]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
        with torch.no_grad():
            now = loss(held_out).item()
        waited = 0 if now < best - 1e-3 else waited + 1
        if now < best:
            best, weights = now, copy.deepcopy(model.state_dict())
        if waited == 2:
            model.load_state_dict(weights)
            optimiser.param_groups[0]["lr"] /= 3
            cuts, waited = cuts + 1, 0
    return model.eval()
