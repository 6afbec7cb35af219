"""Putting a PEFT adapter on its base model: all of it, or not at all."""

import re
import warnings
from typing import Any

import torch
from torch import Tensor

from tailwh.ingest.model.files import ModelFiles
from tailwh.warehouse.errors import TailwhError

_PREFIX = "base_model.model."
_COMPILED = "_orig_mod."  # torch.compile puts this into the names of the weights
_COPY = ".modules_to_save."
# Some kinds of adapter list these under each layer, but store them once.
_SHARED = ("vblora_vector_bank", "tinylora_v", "unilora_theta_d")


class Adapter:
    """A PEFT adapter's configuration and weights."""

    def __init__(self, files: ModelFiles, label: str) -> None:
        import peft

        self._label = label
        self._config = peft.PeftConfig.from_pretrained(files.source, revision=files.commit)
        self._config.inference_mode = True
        if not any(map(files.path_of, ("adapter_model.safetensors", "adapter_model.bin"))):
            raise TailwhError(f"The adapter {label} has no adapter_model.safetensors.")
        saved = peft.load_peft_weights(files.source, "cpu", revision=files.commit)
        self._weights = {key.replace(_COMPILED, ""): tensor for key, tensor in saved.items()}
        for key in [key for key in self._weights if _COPY in key]:
            if key.replace(_COPY, ".") in self._weights:  # a resized layer is saved twice
                del self._weights[key]

    def _saved(self, model: Any, layer: Any, *endings: str) -> Tensor | None:
        name = next((name for name, module in model.named_modules() if module is layer), None)
        found = (self._weights.get(f"{_PREFIX}{name}.{ending}") for ending in endings)
        return next((tensor for tensor in found if tensor is not None), None)

    def _fit_embeddings(self, model: Any) -> range:
        """Makes them as they were in training, and returns the ids that this adds."""
        layers = model.get_input_embeddings(), model.get_output_embeddings()
        endings = "weight", "base_layer.weight", "token_adapter.base_layer.weight"
        inputs, outputs = (self._saved(model, layer, *endings) for layer in layers)
        before = len(layers[0].weight)
        size = next((len(tensor) for tensor in (inputs, outputs) if tensor is not None), before)
        if size != before:
            model.resize_token_embeddings(size, mean_resizing=False)
            model.config.get_text_config().vocab_size = size
        embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
        for layer in (embedding, head):
            layer.weight.data[before:] = torch.nan  # so that a row that is not loaded shows

        # Two matrices that are loaded into one tied weight would overwrite each other.
        copied = tuple(self._config.modules_to_save or ())
        if inputs is not None and outputs is not None and head.weight is embedding.weight:
            names = [name for name, module in model.named_modules() if module in (embedding, head)]
            if not (any(name.endswith(copied) for name in names) or torch.equal(inputs, outputs)):
                head.weight = torch.nn.Parameter(head.weight.detach().clone())
                model.config.tie_word_embeddings = False
        return range(before, size)

    def try_on(self, shell: Any) -> Any:
        """Tries the adapter on a model without weights, to see whether it fits."""
        if isinstance(getattr(self._config, "init_lora_weights", None), str):
            self._config.init_lora_weights = True  # the other ways read the base's weights
        with warnings.catch_warnings(action="ignore"):
            try:
                return self.put_on(shell)
            except RuntimeError as error:
                if "meta" not in str(error).lower():
                    raise
                return shell  # this kind of adapter needs real weights, and is checked with them

    def put_on(self, model: Any) -> Any:
        import peft

        added = self._fit_embeddings(model)
        causal = self._config.task_type == "CAUSAL_LM"
        adapted = (peft.PeftModelForCausalLM if causal else peft.PeftModel)(model, self._config)
        try:
            report = peft.set_peft_model_state_dict(adapted, self._renamed(model))
        except KeyError as error:
            raise TailwhError(f"The adapter {self._label} lacks {error}.") from None
        self._require_whole(report)
        if added and model.device.type != "meta":
            self._require_rows(adapted, added)
        return adapted.eval()

    def _renamed(self, model: Any) -> dict[str, Tensor]:
        """Names the weights as this version of transformers names a multimodal model's parts."""
        renamed = {}
        for key, tensor in self._weights.items():
            for old, new in getattr(model, "_checkpoint_conversion_mapping", {}).items():
                inner, count = re.subn(old, new, key.removeprefix(_PREFIX))
                if count:
                    key = _PREFIX + inner
                    break
            renamed[key] = tensor
        return renamed

    def _require_whole(self, report: Any) -> None:
        from peft.mapping import PEFT_TYPE_TO_PREFIX_MAPPING

        prefix = PEFT_TYPE_TO_PREFIX_MAPPING.get(self._config.peft_type, "")
        missing = [key for key in report.missing_keys if prefix in key and ".default" in key]
        for problem, keys in (("has no place for", report.unexpected_keys), ("lacks", missing)):
            if keys := [key for key in keys if not any(shared in key for shared in _SHARED)]:
                subject = "It" if problem == "lacks" else "The base"
                raise TailwhError(
                    f"The adapter {self._label} does not fit its base model, so another model "
                    f"would be scored.\n{subject} {problem} weights such as {keys[0]}."
                )

    def _require_rows(self, model: Any, added: range) -> None:
        ids = torch.tensor([added], device=model.device)
        head = model.get_output_embeddings()
        with torch.no_grad():
            embedded = model.get_input_embeddings()(ids)
            logits = head(head.weight.new_ones(1, 1, head.weight.shape[1]))
        if embedded.isnan().any() or logits.isnan().any():
            raise TailwhError(
                f"The adapter {self._label} adds tokens, but lacks their embeddings or their rows "
                "of the head. Save it with save_embedding_layers=True."
            )
