"""Two small languages whose distributions are known exactly and have zeros, and their students."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

LENGTH = 40  # of every text, so that a sampler cannot gain by ending early
_START, _UNKNOWN = "<start>", "<unknown>"
_DEEPEST = 2

Symbol = tuple[Any, ...]
Stack = tuple[Symbol, ...]


@dataclass
class Truth:
    """An automaton. State 0 comes after the start token, which is id 0."""

    words: list[str]
    logprobs: np.ndarray  # (states, words)
    after: np.ndarray  # the next state, also for an impossible word

    def __call__(self, ids: torch.Tensor) -> np.ndarray:
        states, state = [], np.zeros(len(ids), np.int64)
        for column in ids.numpy().T:
            state = np.where(column == 0, 0, self.after[state, column])
            states.append(state)
        return self.logprobs[np.stack(states, 1)]

    def draw(self, texts: int, seed: int) -> np.ndarray:
        rng, ids = np.random.default_rng(seed), np.zeros((texts, LENGTH), np.int64)
        state = np.zeros(texts, np.int64)
        for place in range(LENGTH):
            noise = rng.gumbel(size=(texts, len(self.words)))
            ids[:, place] = (self.logprobs[state] + noise).argmax(1)
            state = self.after[state, ids[:, place]]
        return ids

    def tokenizer(self) -> Any:
        pieces = [word if word in (_START, _UNKNOWN) else f"▁{word}" for word in self.words]
        backend = Tokenizer(models.WordLevel({p: n for n, p in enumerate(pieces)}, _UNKNOWN))
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token=_START, unk_token=_UNKNOWN
        )


def _truth(words: list[str], weights: np.ndarray, after: np.ndarray) -> Truth:
    with np.errstate(divide="ignore"):
        logprobs = np.log(weights / weights.sum(1, keepdims=True))
    return Truth(words, logprobs.astype(np.float32), after)


def chain(size: int = 256, classes: int = 16) -> Truth:
    """Each word depends on the last. Some zeros follow from their classes, others do not."""
    rng = np.random.default_rng(0)
    kind = rng.integers(classes, size=size)
    possible = (rng.random((classes, classes)) < 0.4)[kind][:, kind]
    possible &= rng.random((size, size)) < 0.6
    weights = possible * rng.lognormal(0, 1, (size, size)) / np.arange(8, size + 8)
    weights[:, :2] = 0
    words = [_START, _UNKNOWN, *(f"w{n}" for n in range(2, size))]
    return _truth(words, weights, np.tile(np.arange(size), (size, 1)))


def _choices(stack: Stack, share: float = 1.0) -> Iterator[tuple[float, Symbol, Stack]]:
    """The kinds of word that may come next, each with its chance and with what must follow it."""
    top, rest = stack[0] if stack else ("sentence",), stack[1:]
    match top:
        case ("sentence",):
            yield from _choices((("phrase", "predicate", 0), (".",)), share)
        case ("phrase", then, depth):
            for number in "sp":
                yield share / 2, ("det", number), (("noun", number, then, depth), *rest)
        case ("noun", number, then, depth):
            yield share / 4, ("adj",), stack
            for meaning in "abc":
                verb = [(then, number, meaning, depth)] if then else []
                clause = [("modifier", number, meaning, depth + 1)] * (depth < _DEEPEST)
                yield share / 4, ("noun", number, meaning), (*clause, *verb, *rest)
        case ("modifier", *subject):
            yield share * 0.35, ("that",), (("clause", *subject), *rest)
            yield from _choices(rest, share * 0.65)
        case ("clause", number, meaning, depth):
            yield from _choices((("phrase", "verb", depth), *rest), share * 0.6)
            yield from _choices((("predicate", number, meaning, depth), *rest), share * 0.4)
        case ("predicate", number, meaning, depth):
            yield share / 2, ("intransitive", number, meaning), rest
            yield share / 2, ("transitive", number, meaning), (("phrase", None, depth), *rest)
        case ("verb", number, meaning, _):
            yield share, ("transitive", number, meaning), rest
        case _:
            yield share, (".",), rest


def grammar() -> Truth:
    """A verb agrees with its subject in number and in meaning, across nested relative clauses.

    An impossible word counts as a possible one of its part of speech if there is one. Otherwise it
    is skipped, but a full stop always ends the sentence.
    """
    sizes: dict[Symbol, int] = {(".",): 1, ("that",): 1, ("adj",): 28}
    sizes |= {("det", number): 4 for number in "sp"}
    for part, size in (("noun", 16), ("intransitive", 10), ("transitive", 10)):
        sizes |= {(part, *features): size for features in product("sp", "abc")}
    lexicon = [(kind, rank) for kind, size in sizes.items() for rank in range(1, size + 1)]
    words = [_START, _UNKNOWN, *(f"{'_'.join(kind)}{rank}" for kind, rank in lexicon)]
    zipf = np.array([0, 0, *(rank**-1.5 for _, rank in lexicon)])
    of_kind = {kind: np.array([False] * 2 + [k == kind for k, _ in lexicon]) for kind in sizes}
    parts = np.array(["", "", *(kind[0] for kind, _ in lexicon)])

    stacks: list[Stack] = [()]
    numbers, weights, after = {stacks[0]: 0}, [], []
    for state, stack in enumerate(stacks):  # which grows as new ones are reached
        weights.append(np.zeros(len(words)))
        after.append(np.where(parts == ".", 0, state))
        choices = list(_choices(stack))
        for _, kind, following in choices:
            if following not in numbers:
                numbers[following] = len(stacks)
                stacks.append(following)
            after[-1][parts == kind[0]] = numbers[following]
        for share, kind, following in choices:
            weights[-1][of_kind[kind]] = share * zipf[of_kind[kind]] / zipf[of_kind[kind]].sum()
            after[-1][of_kind[kind]] = numbers[following]
    return _truth(words, np.stack(weights), np.stack(after))


def train(truth: Truth, tokens: int, seed: int) -> Any:
    """A two-layer GPT-2, until three cuts of the learning rate leave its held-out loss as it is."""
    texts, held_out = (
        torch.from_numpy(np.pad(truth.draw(count, draws), ((0, 0), (1, 0))))
        for count, draws in ((tokens // LENGTH, 100 + seed), (256, 99))
    )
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
    while cuts <= 3:
        for batch in torch.randperm(len(texts)).split(32)[:150]:
            optimiser.zero_grad()
            loss(texts[batch]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
        with torch.no_grad():
            now = loss(held_out).item()
        waited = 0 if now < best - 1e-3 else waited + 1
        if now < best:
            best, weights = now, copy.deepcopy(model.state_dict())
        if waited == 3:
            model.load_state_dict(weights)
            optimiser.param_groups[0]["lr"] /= 3
            cuts, waited = cuts + 1, 0
    return model.eval()
