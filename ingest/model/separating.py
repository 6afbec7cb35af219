"""Finding the Head that does what a model does after its last layer."""

from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.model import patches
from tailwh.ingest.model.head import Head
from tailwh.ingest.model.own_logits import Float32Head, own_logits

_LARGE = 2.0**12  # an input that drowns the bias, and shows any bend


class Inseparable(Exception):
    """The message says why, as a clause."""


def _as_one_matrix(layer: Any, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The weight and bias of a layer that is linear in effect, such as one with a LoRA."""

    def apply(rows: Tensor) -> Tensor:
        with Float32Head():
            out: Tensor = layer.forward(rows[None].to(device))
        return out[0].float()

    bias = apply(torch.zeros(1, size))[0]
    weight = bias.new_empty(len(bias), size)
    for columns, units in zip(weight.split(256, 1), torch.eye(size).split(256), strict=True):
        columns.copy_((apply(units * _LARGE) - bias).T / _LARGE)
    rows = torch.randn(8, size, generator=torch.Generator().manual_seed(0)).to(weight.device)
    for scaled in (rows, 30 * rows):
        own, ours = apply(scaled), torch.addmm(bias, scaled, weight.T)
        if not (own - ours).abs().max() <= 1e-4 * own.abs().max():
            raise Inseparable("its output head is not linear")
    return weight, bias


def _weight_and_bias(layer: Any) -> tuple[Tensor, Tensor | None]:
    inner = [module for module in layer.modules() if isinstance(module, torch.nn.Linear)]
    if not inner or inner[0].weight.is_meta:
        raise Inseparable("its output head is not a plain linear layer")
    plain = type(layer.weight) in (Tensor, torch.nn.Parameter) if layer in inner else False
    if plain and type(layer).forward is torch.nn.Linear.forward:
        return layer.weight, layer.bias
    return _as_one_matrix(layer, inner[0].in_features, inner[0].weight.device)


def find_head(model: Any, probe: Tensor) -> Head:
    if (layer := model.get_output_embeddings()) is None:
        raise Inseparable("it has no output head")
    around = [module for module in model.modules() if layer in module.modules()]
    if any(map(patches.changes_output, [*around, *layer.modules()])):
        raise Inseparable("a hook or a patch may change its logits")
    weight, bias = _weight_and_bias(layer)

    # Planted logits show a cap or a scale even where the model's own are too small to.
    planted = torch.linspace(-60, 60, len(weight), device=weight.device)
    with layer.register_forward_hook(lambda _, __, out: planted.expand_as(out).clone()):
        finished = own_logits(model, probe)[0].to(weight.device)
    config = model.config.get_text_config()
    scale = getattr(config, "logit_scale", None) or 1.0
    scale /= getattr(config, "logits_scaling", None) or 1.0
    stated = Head(weight, bias, scale, getattr(config, "final_logit_softcapping", None))
    measured = Head(weight, bias, float(finished[-1, -1]) / 60)
    for head in (stated, measured) if finished.shape[1] == len(planted) else ():
        if torch.allclose(head.finish(planted.clone()), finished, 1e-6, 1e-5):
            return head
    raise Inseparable("it changes its logits in a way that tailwh does not know")
