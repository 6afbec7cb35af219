"""The plain torch reducer: the definitions, written down. Kernels are checked against it."""

import math

import torch
from torch import Tensor

from tailwh.ingest.kernels.layout import (
    BOUNDARY_LAYOUT,
    NO_TAIL_WEIGHT,
    OPENS_WORD,
    PAIR_LAYOUT,
    SPECTRUM_LAYOUT,
    TOKEN_LAYOUT,
    ZERO_VARENTROPY,
    Layout,
    Reducer,
)
from tailwh.warehouse.columns import (
    CROSSOVER_THRESHOLDS,
    DECADES,
    MISTAKE_RATIOS,
    ORDERED_TOKENS,
    TOP_K,
    ratio_suffix,
)
from tailwh.warehouse.spectra import BINS_PER_NAT, HEAD_TOKENS, TAIL_BINS, TAIL_LEVELS, TOP_IDS


def _pack(layout: Layout, values: dict[str, Tensor]) -> Tensor:
    return torch.column_stack([values[column.name].float() for column in layout.columns])


def _sum_where(mask: Tensor, values: Tensor) -> Tensor:
    return torch.where(mask, values, 0).sum(1)


def _shape(logprob: Tensor, p: Tensor, gold: Tensor) -> dict[str, Tensor]:
    return {
        "gold_logprob": logprob.gather(1, gold[:, None])[:, 0],
        "entropy": -_sum_where(p != 0, p * logprob),
        "simpson": (p * p).sum(1),
        "power_half": p.sqrt().sum(1),
        "power3": (p * p * p).sum(1),
        "top1_mass": p.amax(1),
    }


def reduce_tokens(
    logits: Tensor, gold: Tensor, uniform: Tensor, dtype: torch.dtype = torch.float64
) -> Tensor:
    logprob = logits.to(dtype).log_softmax(1)
    p, finite = logprob.exp(), logits.isfinite()
    size = finite.sum(1)
    values = _shape(logprob, p, gold)
    # Centred on the largest logit, so that a near-certain token keeps its tiny deviation.
    shifted = logits.to(dtype) - logits.amax(1, keepdim=True)
    deviation = (shifted - _sum_where(finite, p * shifted)[:, None]).abs()
    cumulative = p.cumsum(1, dtype=torch.float64)
    draw = uniform[:, None] * cumulative[:, -1:]
    sample = torch.searchsorted(cumulative, draw, right=True).clamp(max=p.shape[1] - 1)
    for who, token in (("gold", gold[:, None]), ("sample", sample)):
        above = logits > logits.gather(1, token)
        values[f"{who}_logprob"] = logprob.gather(1, token)[:, 0]
        values[f"{who}_rank"] = 1 + above.sum(1)
        values[f"{who}_mass_above"] = _sum_where(above, p)
        values[f"{who}_typical_mass"] = _sum_where(deviation < deviation.gather(1, token), p)
    variance = _sum_where(finite, p * deviation**2)
    varies = variance >= ZERO_VARENTROPY
    kurtosis = _sum_where(finite, p * deviation**4) / variance / variance
    mean = _sum_where(finite, logprob) / size
    squares = _sum_where(finite, (logprob - mean[:, None]) ** 2)
    top = p.topk(min(max(TOP_K), p.shape[1])).values
    values |= {f"top{k}_mass": top[:, :k].sum(1) for k in TOP_K}
    values |= {
        "sample_id": sample[:, 0],
        "varentropy": torch.where(varies, variance, 0),
        "surprisal_kurtosis": torch.where(varies, kurtosis, math.nan),
        "top1_id": logits.argmax(1),
        "support_size": size,
        "min_logprob": torch.where(finite, logprob, 0).amin(1),
        "mean_logprob": mean,
        "logprob_sd": (squares / (size - 1).clamp(min=1)).sqrt(),
        "uniform_tv": (p - 1 / size[:, None].to(dtype)).clamp(min=0).sum(1),
    }
    return _pack(TOKEN_LAYOUT, values)


def _histogram(bins: Tensor, values: Tensor, count: int) -> Tensor:
    """Bins from `count` − 1 up share the last."""
    index = bins.nan_to_num(0).clamp(0, count - 1).long()
    return values.new_zeros(len(values), count).scatter_add_(1, index, values)


def _crossover(logprob: Tensor, excess: Tensor) -> Tensor:
    binades = _histogram((-logprob / math.log(2)).ceil(), excess, CROSSOVER_THRESHOLDS + 1)
    return binades[:, :-1].cumsum(1).amax(1).clamp(min=0)


def _order_kept(model: Tensor, oracle: Tensor) -> Tensor:
    top = oracle.sort(dim=1, descending=True, stable=True).indices[:, :ORDERED_TOKENS]
    p, q = model.gather(1, top), oracle.gather(1, top)
    ordered = (q[:, :, None] > q[:, None, :]) & q.isfinite()[:, None, :]
    kept = (p[:, :, None] > p[:, None, :]) + 0.5 * (p[:, :, None] == p[:, None, :])
    pairs = ordered.sum((1, 2))
    return torch.where(pairs > 0, (kept * ordered).sum((1, 2)) / pairs, 1)


def reduce_pairs(
    model: Tensor,
    oracle: Tensor,
    gold: Tensor,
    width: int,
    support_floor: float,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    model, oracle = model[:, :width], oracle[:, :width]
    log_p, log_q = model.to(dtype).log_softmax(1), oracle.to(dtype).log_softmax(1)
    p, q, log_ratio = log_p.exp(), log_q.exp(), log_p - log_q
    possible = model.isfinite() | oracle.isfinite()
    decade = (-log_p / math.log(10)).ceil() - 1
    outside = log_q < math.log(support_floor)
    cut = model <= torch.where(outside, model, -math.inf).amax(1, keepdim=True)
    reverse = torch.where(oracle.isfinite(), p * log_ratio, math.inf).where(model.isfinite(), 0)
    values = _shape(log_p, p, gold)
    values |= {f"oracle_{name}": value for name, value in _shape(log_q, q, gold).items()}
    values |= {
        "dot": (p * q).sum(1),
        "tv": (p - q).abs().sum(1) / 2,
        "kl": _sum_where(oracle.isfinite(), -q * log_ratio).nan_to_num(math.inf, math.inf),
        "kl_reverse": reverse.sum(1),
        "kl_reverse_by_decade": _histogram(decade, reverse, DECADES),
        "oracle_logprob_of_top1": log_q.gather(1, model.argmax(1, keepdim=True))[:, 0],
        "max_log_ratio": torch.where(possible, log_ratio.abs(), 0).amax(1),
        "top1_agrees": model.argmax(1) == oracle.argmax(1),
        "order_kept": _order_kept(model, oracle),
        "crossover_mass": _crossover(log_q, q - p),
        "crossover_mass_reverse": _crossover(log_p, p - q),
        "model_mass_by_decade": _histogram(decade, p, DECADES),
        "oracle_mass_by_decade": _histogram(decade, q, DECADES),
        "impossible_mass": _sum_where(oracle.isneginf(), p),
        "impossible_mass_by_decade": _histogram(decade, p * oracle.isneginf(), DECADES),
        "outside_mass": _sum_where(outside, p),
        "support_threshold": torch.where(outside, p, 0).amax(1),
        "support_cut_mass": _sum_where(cut, p),
        "support_lost_mass": _sum_where(cut, q),
        "support_size": possible.sum(1),
        "min_logprob": torch.where(possible, log_p, 0).amin(1),
    }
    for ratio in MISTAKE_RATIOS:
        suffix, mistake = ratio_suffix(ratio), log_ratio > math.log(ratio)
        safe = model > torch.where(mistake, model, -math.inf).amax(1, keepdim=True)
        values[f"mistake_mass{suffix}"] = _sum_where(mistake, p)
        values[f"safe_size{suffix}"] = safe.sum(1)
        values[f"safe_mass{suffix}"] = _sum_where(safe, p)
        values[f"mistake_mass_by_decade{suffix}"] = _histogram(decade, p * mistake, DECADES)
    return _pack(PAIR_LAYOUT, values)


def _top_ids(logits: Tensor) -> Tensor:
    """Takes the ids one at a time, since topk does not promise the lowest id on a tie."""
    remaining, ids = logits.clone(), []
    for _ in range(TOP_IDS):
        ids.append(remaining.argmax(1, keepdim=True))
        remaining.scatter_(1, ids[-1], -math.inf)
    return torch.cat(ids, 1)


def reduce_spectra(logits: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    x = torch.nn.functional.pad(logits.to(dtype), (0, HEAD_TOKENS), value=-math.inf)
    head, places = x.topk(HEAD_TOKENS)
    in_tail = x.isfinite().scatter(1, places, False)
    depth = torch.where(in_tail, head[:, -1:] - x, 0)
    counts = _histogram((depth * BINS_PER_NAT).floor(), in_tail.to(dtype), TAIL_BINS)
    edges = torch.arange(TAIL_BINS, dtype=dtype, device=x.device) / BINS_PER_NAT
    # All levels lie this far under their bins' upper edges, so that the tail's mass is exact.
    binned = (counts * (-edges).exp()).sum(1)
    shift = (binned / _sum_where(in_tail, (-depth).exp())).log().clamp(0, 1 / BINS_PER_NAT)
    shift = torch.where(binned > NO_TAIL_WEIGHT, shift, 0.5 / BINS_PER_NAT)

    held = counts > 0
    slots, levels = held.cumsum(1) - 1, held.sum(1, keepdim=True)
    shared = (levels > TAIL_LEVELS) & (slots >= TAIL_LEVELS - 1)
    shared[:, -1] = True
    depths = torch.where(shared, (depth.amax(1) - shift)[:, None], edges).where(held, 0)
    last = slots.clamp(0, TAIL_LEVELS - 1)
    values = {
        "top_logprob": x.log_softmax(1).amax(1),
        "head_depths": head[:, :1] - head,
        "top_ids": _top_ids(logits).where(head[:, :TOP_IDS].isfinite(), 0),
        "tail_offset": torch.where(held.any(1), head[:, 0] - head[:, -1] + shift, 0),
        "tail_depths": x.new_zeros(len(x), TAIL_LEVELS).scatter_reduce(1, last, depths, "amax"),
        "tail_counts": _histogram(last, counts, TAIL_LEVELS),
    }
    return _pack(SPECTRUM_LAYOUT, values)


def reduce_boundaries(
    logits: Tensor, gold: Tensor, classes: Tensor, dtype: torch.dtype = torch.float64
) -> Tensor:
    logprob = logits.to(dtype).log_softmax(1)
    opening = logprob.where(classes != 0, -math.inf).logsumexp(1)
    spaceless = logprob.where(classes != OPENS_WORD, -math.inf).logsumexp(1)
    before = torch.where(classes[gold] == OPENS_WORD, opening, spaceless)
    return _pack(BOUNDARY_LAYOUT, {"before": before, "opening": opening})


REFERENCE = Reducer("torch", reduce_tokens, reduce_pairs, reduce_spectra, reduce_boundaries)
