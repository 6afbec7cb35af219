"""A batch of samples, drawn position by position. Its prompts are read once for all samplers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwh.ingest.kernels.layout import broken_logits
from tailwh.ingest.model import devices
from tailwh.ingest.model.engine import Decoder, Decoding
from tailwh.ingest.sampling.basis import leading_directions
from tailwh.ingest.sampling.chain import Chain, Context, step_columns
from tailwh.ingest.sampling.draws import draw
from tailwh.ingest.sampling.endings import Endings
from tailwh.ingest.sampling.sampler import Sampler
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError

_IDLE_SHARE = 1 / 8  # of finished rows, from which it pays to copy the cache without them


@dataclass(frozen=True)
class Settings:
    """What all batches of a generation have in common."""

    decoders: list[Decoder]  # the model's, then the oracle's if there is one
    shared: int  # how many ids they have in common
    new_tokens: int
    endings: Endings
    seed: int

    @cached_property
    def directions(self) -> Tensor:
        weight = self.decoders[0].head_weight()
        return leading_directions(weight if weight.is_cuda else weight.cpu())


class Position(NamedTuple):
    """A position holds some samples at one step.

    Without `drawn`, it is the position after their last token.
    """

    pos: int
    rows: Ints  # in the batch
    states: list[Tensor]  # for each decoder
    logits: list[Tensor]
    drawn: Tensor | None = None
    steps: Tensor | None = None


class SampleBatch:
    """A batch holds some samples' prompts, read by the models and ready to be continued."""

    def __init__(self, settings: Settings, samples: Ints, prompts: list[list[Ints]]) -> None:
        """`prompts` has, for each decoder, the ids before each sample."""
        self.settings, self.samples, self._prompts = settings, samples, prompts[0]
        self._device = devices.reducing_device(settings.decoders[0].engine.device)
        self._unread: list[tuple[Decoder, int, Tensor]] = []  # whether each position was sound
        keys = np.array([prompt.tobytes().hex() for prompt in self._prompts], object)
        _, distinct, self._prompt_of = np.unique(keys, return_index=True, return_inverse=True)
        self._started = [
            decoder.start([own[row] for row in distinct], settings.new_tokens)
            for decoder, own in zip(settings.decoders, prompts, strict=True)
        ]

    def _position(self, decodings: list[Decoding], live: Ints, chosen: Ints, pos: int) -> Position:
        states, logits = [], []
        for decoder, decoding in zip(self.settings.decoders, decodings, strict=True):
            states.append(decoding.states[devices.upload(chosen, decoding.states.device)])
            own = decoder.engine.logits(states[-1]).to(self._device)
            # The verdict comes back with the tokens. Until then, NaN must not reach a sampler.
            sound = own.amax(1).isfinite().all()
            self._unread.append((decoder, pos, sound))
            logits.append(own.where(sound, 0))
        return Position(pos, live[chosen], states, logits)

    def _download(self, drawn: Tensor) -> Ints:
        """This is the one wait for the device at each position."""
        unread, self._unread = self._unread, []
        verdicts = [sound.long()[None] for *_, sound in unread]
        values = torch.cat([*verdicts, drawn]).cpu().numpy()
        for (decoder, pos, _), sound in zip(unread, values, strict=False):
            if not sound:
                engine = decoder.engine
                raise broken_logits(engine.label, engine.dtype, f"at position {pos} of a sample")
        return values[len(unread) :]

    def _draw(self, at: Position, chain: Chain | None, tokens: Ints) -> Position:
        """Where `tokens` has this position already, that token is taken and not drawn again."""
        settings, model = self.settings, at.logits[0]
        given = devices.upload(tokens[at.rows, at.pos], self._device)
        if chain is None:
            return at._replace(drawn=given)

        def ids(row: int) -> Tensor:
            sequence = np.concatenate([self._prompts[row], tokens[row, : at.pos]])
            return devices.upload(sequence, self._device)

        context = Context(
            at.rows.tolist(), ids, at.logits[-1], settings.shared, lambda: settings.directions
        )
        sampled = chain(model, context)
        prob = sampled.softmax(1)
        drawn = given.where(given >= 0, draw(prob, settings.seed, self.samples[at.rows], at.pos))
        # A stored token may fall just outside a threshold on other hardware.
        steps = step_columns(model, sampled, prob, drawn).nan_to_num(math.nan, neginf=math.nan)
        return at._replace(drawn=drawn, steps=steps)

    def tokens(self, stored: Mapping[int, Ints]) -> Ints:
        """Gives an array of (samples, new tokens) with the stored tokens, and −1 elsewhere."""
        tokens = np.full((len(self.samples), self.settings.new_tokens), -1)
        for row, sample in enumerate(self.samples):
            given = stored.get(sample, ())
            tokens[row, : len(given)] = given
        return tokens

    def run(self, sampler: Sampler | None, tokens: Ints) -> Iterator[Position]:
        """Fills in `tokens`. If they are all there, the sampler may be None."""
        settings, limit = self.settings, self.settings.new_tokens
        chain = Chain(sampler) if sampler else None
        lengths = np.full(len(tokens), limit)
        live = np.arange(len(tokens))  # the rows of the batch that the decodings hold
        decodings = [started.select(self._prompt_of, limit) for started in self._started]

        for pos in range(limit + 1):
            if len(closing := np.flatnonzero(lengths[live] == pos)):
                yield self._position(decodings, live, closing, pos)
            if not len(going := np.flatnonzero(lengths[live] > pos)):
                self._download(torch.zeros(0, dtype=torch.int64, device=self._device))
                return
            at = self._draw(self._position(decodings, live, going, pos), chain, tokens)
            assert at.drawn is not None
            tokens[at.rows, pos] = drawn = self._download(at.drawn)
            lengths[at.rows[settings.endings.reached(tokens[at.rows, : pos + 1])]] = pos + 1
            self._require_shared(drawn)
            yield at
            if len(going) <= (1 - _IDLE_SHARE) * len(live):
                live = live[going]
                decodings = [old.select(going, limit - pos, keep=False) for old in decodings]
            latest = tokens[live, pos].clip(min=0)
            decodings = [
                d.advance(old, latest) for d, old in zip(settings.decoders, decodings, strict=True)
            ]

    def _require_shared(self, drawn: Ints) -> None:
        model, *oracle = (decoder.engine for decoder in self.settings.decoders)
        if oracle and drawn.max() >= self.settings.shared:
            raise TailwhError(
                f"{model.label} drew id {drawn.max()}, which is no token of {oracle[0].label}, so "
                "the two cannot be compared on this sample. Leave out --oracle."
            )
