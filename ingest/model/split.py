"""A loaded model split into body and head, after proof that the split changes nothing."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.kernels.layout import broken_logits
from tailwh.ingest.model import fast_body
from tailwh.ingest.model.head import Head
from tailwh.warehouse.errors import Notify, TailwhError, first_line


class _ReachedHead(Exception):
    """Carries the head's input out of the forward pass."""


def _stop_at_head(_: Any, inputs: tuple[Tensor, ...]) -> None:
    raise _ReachedHead(inputs[0])


def _distance(logits: Tensor, others: Tensor) -> float:
    """The mean total variation between two sets of distributions."""
    return (
        float((logits.softmax(-1) - others.softmax(-1).to(logits.device)).abs().sum(-1).mean()) / 2
    )


class SplitModel:
    """`body` maps (batch, length) ids to states, and `head` maps rows of states to logits."""

    def __init__(self, model: Any, label: str, limit: int, undo: ExitStack, notify: Notify) -> None:
        self.model, self._config = model, model.config.get_text_config()
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        self.device: torch.device = model.device
        self.hidden_size: int = model.get_input_embeddings().weight.shape[1]
        self.body: Callable[[Tensor], Tensor] = self._own_logits
        self.head: Callable[[Tensor], Tensor] = Tensor.float
        self.is_split = False
        self._arguments: dict[str, Any] = {}

        length = max(2, min(fast_body.probe_length(self._config), limit))
        probe = torch.randint(
            min(self._config.vocab_size, 1000),
            (1, length),
            generator=torch.Generator().manual_seed(0),
        ).to(self.device)
        own = self._own_logits(probe)[0].float()
        self.width: int = own.shape[1]
        if own.softmax(-1).isnan().any():
            raise broken_logits(label, str(model.dtype).removeprefix("torch."), "on a probe")
        self._require_causal(probe[:, :16], label)
        with ExitStack() as patches:
            try:
                problem = self._split(probe, own, patches)
            except (RuntimeError, TypeError, AttributeError) as error:
                problem = first_line(error)
            if problem is None:
                undo.enter_context(patches.pop_all())
                return
        notify(f"{label} runs on its own forward pass, which is slower: {problem}.")

    def _own_logits(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids=ids, use_cache=False).logits
        return logits

    def _require_causal(self, probe: Tensor, label: str) -> None:
        """Batches are padded on the right with no mask, which only a causal model ignores."""
        half = probe.shape[1] // 2
        changed = torch.cat([probe[:, :half], (probe[:, half:] + 1) % self._config.vocab_size], 1)
        before, after = self._own_logits(torch.cat([probe, changed])).float().nan_to_num(neginf=0)
        moved = (before - after).abs()
        # Some kernels round a row by its place in the batch, but not by a share of a real change.
        share = 1e-3 if self.model.dtype == torch.float32 else 0.2
        if moved[:half].mean() > share * moved[half:].mean() + 1e-7:
            raise TailwhError(f"{label} looks at later tokens. Use a causal language model.")

    def _states(self, ids: Tensor) -> Tensor:
        linear = self.model.get_output_embeddings()
        attention = fast_body.fast_attention(ids.device)
        with linear.register_forward_pre_hook(_stop_at_head), attention:
            try:
                self.model(input_ids=ids, use_cache=False, **self._arguments)
            except _ReachedHead as reached:
                states: Tensor = reached.args[0].to(linear.weight.device)
                return states
        raise RuntimeError("its forward pass does not call its output head")

    def _split(self, probe: Tensor, own: Tensor, patches: ExitStack) -> str | None:
        """Take the fast path, or say why not."""
        linear = self.model.get_output_embeddings()
        if type(linear) is not torch.nn.Linear or linear.weight.is_meta:
            return "its output head is not a plain linear layer"
        scale = (getattr(self._config, "logit_scale", None) or 1.0) / (
            getattr(self._config, "logits_scaling", None) or 1.0
        )
        cap = getattr(self._config, "final_logit_softcapping", None)
        head = Head(linear.weight, linear.bias, scale, cap)
        epsilon = torch.finfo(linear.weight.dtype).eps

        # Planted logits show a cap or a scale even where the model's own are too small to.
        planted = torch.linspace(-60, 60, linear.out_features, device=head.device)
        planted = planted.to(linear.weight.dtype)
        with linear.register_forward_hook(lambda _, __, out: planted.expand_as(out).clone()):
            finished = self._own_logits(probe[:, :2])[0, -1].float().to(head.device)
        ours = head.finish(planted.float().clone())
        if ours.shape != finished.shape or not torch.allclose(ours, finished, 8 * epsilon, 1e-5):
            return "it changes its logits in a way that tailwh does not know"

        self._arguments = fast_body.speed_up(self.model, patches)
        largest = float(own.nan_to_num(neginf=0).abs().max())
        allowed = min(0.5, max(1e-3, 4 * epsilon * largest))
        if not (distance := _distance(head(self._states(probe)[0]), own)) <= allowed:
            return f"the fast path differs from it by {distance:.2g} in total variation"
        self.body, self.head, self.is_split = self._states, head, True
        return None
