"""A loaded model split into body and head, after proof that the split changes nothing."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.kernels.layout import broken_logits
from tailwh.ingest.model import devices, products
from tailwh.ingest.model.engine import Decoder, Engine
from tailwh.ingest.model.head import Head
from tailwh.ingest.model.hf import attention, fast_body, positions, probes
from tailwh.ingest.model.hf.decoder import CachedDecoder
from tailwh.ingest.model.hf.edits import Edits
from tailwh.ingest.model.hf.probes import Inseparable, find_head, float64_logits, own_logits
from tailwh.ingest.model.hf.tree_attention import attending_to
from tailwh.ingest.model.sharing import Sharing
from tailwh.ingest.types import Ints, Tree
from tailwh.warehouse.errors import Notify, TailwhError, first_line

_SHORT_PROBE = 16
_TOLERANCE = 1e-3  # of total variation
_EXACT = 1e-4  # of total variation from float64, or twice float32's own if that is more
_LAYER_TOLERANCE = 4  # units of rounding, for one layer in half precision
_FAILURES = (Inseparable, RuntimeError, TypeError, AttributeError, ValueError, LookupError)
_SAME_NUMBERS = "That is slower, and does not change the numbers."


class _ReachedHead(Exception):
    """Carries the head's input out of the forward pass."""


def _stop_at_head(_: Any, inputs: tuple[Tensor, ...]) -> None:
    raise _ReachedHead(inputs[0])


def _first(output: Any) -> Tensor:
    tensor: Tensor = output[0] if isinstance(output, tuple) else output
    return tensor


class TransformersEngine(Engine):
    """Its `body` gives states, and its `head` logits. If those cannot be split, it runs whole."""

    def __init__(
        self,
        model: Any,
        label: str,
        limit: int,
        undo: ExitStack,
        notify: Notify,
        edits: Edits | None = None,
    ) -> None:
        edits, config = edits or Edits(), model.config.get_text_config()
        probes.evaluating(model, undo)
        self.model, self.label, self.edited = model, label, bool(edits.found)
        self.device, self._fast, self._limit = model.device, False, limit
        self.dtype = self.arithmetic = str(model.dtype).removeprefix("torch.")
        self._arguments: Callable[[], dict[str, Any]] = dict

        length = fast_body.probe_length(config, self.device)
        probe = probes.random_ids(model, max(2, min(length, limit)))
        own = own_logits(model, probe)[0]
        self.width = own.shape[1]
        self.path = "its own forward pass"
        self.activations = self.width // 8  # run whole, it holds a batch's logits
        if len(own) != probe.shape[1]:
            raise TailwhError(f"{label} adds virtual tokens, which shift positions. Remove them.")
        if own.softmax(-1).isnan().any():
            raise broken_logits(label, self.dtype, "on a probe")
        self.sharing = self._find_sharing(min(len(own), _SHORT_PROBE), edits, label, notify)
        try:
            head = find_head(model, probe[:, :_SHORT_PROBE])
            slower = self._choose_body(head, probe, own, undo)
        except _FAILURES as error:
            notify(f"{label} runs on its own forward pass: {first_line(error)}. {_effect(own)}")
            return
        self.head, self.activations = head, getattr(config, "hidden_size", None) or self.width
        if slower:
            notify(
                f"{label} runs on its own forward pass up to the head: {slower}. {_SAME_NUMBERS}"
            )
        elif self._fast and (problem := self._try_split_products(head, probe, own, undo)):
            notify(f"{label} runs without split bfloat16 products: {problem}. That is slower.")
        layers = f"{'faster' if self._fast else 'its own'} layers in {self.arithmetic}"
        self.path = f"{layers}, and a separate float32 head"

    def read(self, windows: Ints, chunks: list[Ints]) -> Iterator[Tensor]:
        states = self.body(devices.upload(windows, self.device)).flatten(0, 1)
        return (states[devices.upload(places, states.device)] for places in chunks)

    def reads_trees(self) -> bool:
        return self._passes_tree_probe

    def read_tree(self, tree: Tree, chunks: list[Ints]) -> Iterator[Tensor]:
        states = self._tree_states(tree)
        return (states[devices.upload(places, states.device)] for places in chunks)

    @cached_property
    def _passes_tree_probe(self) -> bool:
        """It runs only once some windows begin alike, so plain text never pays for it."""
        if not self._fast or self.sharing.alone or not fast_body.has_plain_layers(self.model):
            return False
        length = min(self._limit, _SHORT_PROBE)
        try:
            return probes.reads_trees(self.model, self.body, self._tree_states, length)
        except _FAILURES:
            return False

    def _tree_states(self, tree: Tree) -> Tensor:
        ids, depths = (devices.upload(row[None], self.device) for row in (tree.tokens, tree.depths))
        # Without a mask, transformers would wait for the device to look for packed sequences.
        arguments = {"position_ids": depths, "attention_mask": torch.ones_like(ids)}
        with attending_to(tree, self.model):
            return self._head_input(ids, arguments | {"use_cache": False})[0]

    def weights(self) -> Iterator[Tensor]:
        yield from self.model.parameters()

    def decoder(self, stack: ExitStack, notify: Notify) -> Decoder:
        return CachedDecoder(self, self.model, self.states, stack, notify, edited=self.edited)

    def body(self, ids: Tensor) -> Tensor:
        return self.states(ids)

    def states(self, ids: Tensor, **arguments: Any) -> Tensor:
        """Any arguments, such as a cache, go to the model's forward pass."""
        if self.head:
            return self._head_input(ids, arguments)
        with attention.frugal():
            return own_logits(self.model, ids, **arguments)

    def _head_input(self, ids: Tensor, arguments: dict[str, Any]) -> Tensor:
        layer = self.model.get_output_embeddings()
        fast = self._fast and not arguments  # it takes no mask, and costs a little at every call
        attending = fast_body.fast_attention(ids.device) if fast else attention.frugal()
        with layer.register_forward_pre_hook(_stop_at_head), attending:
            try:
                self.model(input_ids=ids, **arguments or {"use_cache": False, **self._arguments()})
            except _ReachedHead as reached:
                states: Tensor = reached.args[0]
                return states.to(next(layer.parameters()).device)
        raise Inseparable("it does not call its output head")

    def _find_sharing(self, length: int, edits: Edits, label: str, notify: Notify) -> Sharing:
        mixes = probes.mixes_windows(self.model, self.body, length, label)
        reason = probes.why_alone(self.model)
        if edits.runs_code:
            reason = reason or "code that was added to it may look at padding or at other windows"
        if mixes:
            reason = reason or "its logits depend on the other windows of a batch"
        if reason:
            notify(
                f"{label} scores one window at a time, since {reason}. That is slower, and gives "
                "the numbers of each window on its own."
            )
        config = self.model.config.get_text_config()
        switches = frozenset(positions.switches(config))
        return Sharing(bool(reason), switches, positions.stretched_above(config))

    def _choose_body(self, head: Head, probe: Tensor, own: Tensor, undo: ExitStack) -> str | None:
        """Takes the fastest body that gives the model's own logits. Says why if that is its own."""
        problem = None
        # An edit may lie in just the code that a faster layer would replace.
        for with_arguments in () if self.edited else (True, False):
            with ExitStack() as patches:
                try:
                    self._try_fast_body(head, probe, own, patches, with_arguments=with_arguments)
                except Exception as error:  # Triton's compiler has kinds of its own
                    problem = first_line(error)
                    continue
                undo.enter_context(patches.pop_all())
                return None
        self._fast, self._arguments = False, dict
        self._compare(head, probe, own)
        return problem

    def _try_fast_body(
        self, head: Head, probe: Tensor, own: Tensor, patches: ExitStack, *, with_arguments: bool
    ) -> None:
        half = self.model.dtype in probes.HALF
        outputs = self._own_outputs(probe) if half else {}
        fast_body.speed_up(self.model, patches)
        self._fast = True
        self._arguments = fast_body.extra_arguments(self.model) if with_arguments else dict
        with _layer_by_layer(outputs) if half else nullcontext():
            self._compare(head, probe, own)

    def _try_split_products(
        self, head: Head, probe: Tensor, own: Tensor, undo: ExitStack
    ) -> str | None:
        """Uses them where they gain, if they are as good as float32. Says why if they are not."""
        if not (layers := list(filter(products.applies, self.model.modules()))):
            return None
        head = head.with_split_products()

        def put_in(stack: ExitStack) -> None:
            for layer in layers:
                fast_body.replace_forward(layer, products.faster(layer), stack)

        try:
            with ExitStack() as trial:
                put_in(trial)
                ours = head(self._head_input(probe, {})[0])
            _require_exact(ours, own, lambda: float64_logits(self.model, probe)[0])
        except Exception as error:
            return first_line(error)
        put_in(undo)
        self.head, self.arithmetic = head, products.ARITHMETIC
        return None

    def _own_outputs(self, probe: Tensor) -> dict[Any, deque[Tensor]]:
        """Gives the model's own outputs of each layer that the fast path replaces."""
        outputs: dict[Any, deque[Tensor]] = {m: deque() for m in fast_body.replacements(self.model)}

        def record(module: Any, _: Any, output: Any) -> None:
            outputs[module].append(_first(output).clone())

        with ExitStack() as hooks:
            for module in outputs:
                hooks.enter_context(module.register_forward_hook(record))
            if outputs:
                own_logits(self.model, probe)
        return outputs

    def _compare(self, head: Head, probe: Tensor, own: Tensor) -> None:
        distance = probes.distance(head(self._head_input(probe, {})[0]), own)
        rounding = 4 * torch.finfo(torch.float32).eps * float(own.nan_to_num(neginf=0).abs().max())
        if distance <= max(_TOLERANCE, rounding):
            return
        unsteady = not probe.is_cpu and not self._fast  # some GPU kernels vary their sums' order
        if unsteady and distance <= 2 * probes.distance(own_logits(self.model, probe)[0], own):
            return
        raise Inseparable(f"the fast path differs from it by {distance:.2g} in total variation")


def _require_exact(ours: Tensor, own: Tensor, in_float64: Callable[[], Tensor]) -> None:
    # So near to float32, it is within the limit whatever float32's own error is.
    if probes.distance(ours.double(), own.double()) <= _EXACT / 2:
        return
    truth = in_float64()
    distance, own_distance = (probes.distance(side.double(), truth) for side in (ours, own))
    if not distance <= max(_EXACT, 2 * own_distance):
        raise Inseparable(
            f"they differ from float64 by {distance:.2g} in total variation, and float32 by "
            f"{own_distance:.2g}"
        )


def _layer_by_layer(outputs: dict[Any, deque[Tensor]]) -> ExitStack:
    """Each replaced layer is compared with the model's own, whose output then takes its place.

    In half precision, rounding that builds up over the layers would otherwise hide a real bug.
    """

    def compare(module: Any, _: Any, output: Any) -> Any:
        own = outputs[module].popleft()
        error = (_first(output).float() - own).norm(dim=-1)
        allowed = _LAYER_TOLERANCE * torch.finfo(own.dtype).eps * own.float().norm(dim=-1)
        if not (error <= allowed + 1e-6).all():
            raise Inseparable(f"the fast path differs from it in a {type(module).__name__}")
        return (own, *output[1:]) if isinstance(output, tuple) else own

    hooks = ExitStack()
    for module in outputs:
        hooks.enter_context(module.register_forward_hook(compare))
    return hooks


def _effect(own: Tensor) -> str:
    """Says what running unsplit does to the numbers."""
    for dtype in probes.HALF:
        if torch.equal(own.to(dtype).float(), own):
            name = str(dtype).removeprefix("torch.")
            return f"Its own code rounds its logits to {name}, which blurs the stored numbers."
    return f"{_SAME_NUMBERS} Its logits are float32."
