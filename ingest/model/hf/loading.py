"""Reading a model's files with transformers, so that nothing in them is dropped in silence."""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any

import torch
import transformers

from tailwh.ingest.model.devices import Placement
from tailwh.ingest.model.files import ModelFiles, loading_errors
from tailwh.ingest.model.hf import hub_kernels
from tailwh.warehouse.errors import Notify, TailwhError

_AUTO_CLASSES = ("AutoModelForCausalLM", "AutoModelForImageTextToText", "AutoModelForMultimodalLM")
# Masks and position tables, which older versions of transformers saved with the weights.
_OLD_BUFFERS = re.compile(
    r".*\.((attn|attention)\.(bias|causal_mask)|masked_bias|inv_freq|(cos|sin)_cached|"
    r"position_ids|embed_positions(\.weights|\._float_tensor)?|decoder\.version)"
)
_OTHER_MODALITIES = re.compile(r"vision|visual|image|audio|speech|multi_?modal|cross_attn")
# Warnings about speed, sampling or the future, and those that become errors here.
_IRRELEVANT = re.compile(
    r"deprecat|generation|token_id|fast path|falling back|fan_in_fan_out|LOAD REPORT|kernel|"
    r"is corrupted|adapter keys|unauthenticated|symlink|hf_xet|new version of|fastest",
    re.IGNORECASE,
)
# Their own kernels would come from the Hub, run only on some GPUs, and round the activations too.
_DEQUANTISED = {"fp8": "FineGrainedFP8Config", "mxfp4": "Mxfp4Config"}
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")


@contextmanager
def loader_warnings(label: str, notify: Notify) -> Iterator[None]:
    """Turns what the libraries say while loading into notices, and their failures into errors."""
    logger, logged = logging.getLogger("transformers"), BufferingHandler(10**6)
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [logged], False
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(record=True) as caught, loading_errors(label):
            warnings.simplefilter("ignore")
            for category in (UserWarning, RuntimeWarning):
                warnings.simplefilter("always", category)
            yield
    finally:
        logger.handlers, logger.propagate = before[0], before[2]
        logger.setLevel(before[1])
    said = [record.getMessage() for record in logged.buffer] + [str(w.message) for w in caught]
    for message in dict.fromkeys(" ".join(message.split()) for message in said):
        if not _IRRELEVANT.search(message):
            notify(f"Loading {label} gave a warning that may bear on its numbers: {message[:400]}")


def require_all_weights(label: str, missing: Iterable[str], unused: Iterable[str]) -> None:
    missing = sorted(missing)
    unused = sorted(key for key in unused if not _OLD_BUFFERS.fullmatch(key))
    if missing:
        instead = f" It has {unused[0]}, which the model does not use." if unused else ""
        raise TailwhError(
            f"{label} lacks weights such as {missing[0]}, which would be random.{instead}\n"
            "Use a checkpoint of a causal language model, head included."
        )
    if unused:
        raise TailwhError(
            f"{label} has weights that its configuration does not use, such as {unused[0]}, so "
            "another model would be scored.\nMend the configuration, or load the model in Python "
            "and pass it to ingest."
        )


def read_config(files: ModelFiles, trust_remote_code: bool) -> Any:
    return transformers.AutoConfig.from_pretrained(
        files.location, **files.options, trust_remote_code=trust_remote_code
    )


def dequantised_from(config: Any) -> str | None:
    """Gives the format of a checkpoint whose weights are widened to the run's dtype."""
    for stated in (config, config.get_text_config()):
        method = (getattr(stated, "quantization_config", None) or {}).get("quant_method")
        if method in _DEQUANTISED:
            return str(method)
    return None


def has_tokenizer(files: ModelFiles) -> bool:
    own = any(map(files.path_of, (*_TOKENIZER_FILES, "vocab.json", "tokenizer.model")))
    return own or (files.base is not None and has_tokenizer(files.base))


def read_tokenizer(files: ModelFiles, label: str, trust_remote_code: bool) -> Any:
    while files.base and not any(map(files.path_of, _TOKENIZER_FILES)):
        files = files.base
    unusable = TailwhError(f"{label} has no usable tokenizer. Name one with --tokenizer.")
    if not files.gguf and files.commit is None and not has_tokenizer(files):
        raise unusable
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        files.location, **files.options, trust_remote_code=trust_remote_code
    )
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise unusable
    return tokenizer


def auto_classes(config: Any, label: str) -> list[str]:
    """Gives the ways to load a model of this kind, the one with the least besides text first."""
    remote = getattr(config, "auto_map", None) or {}
    found = [
        name
        for name in _AUTO_CLASSES
        if name in remote
        or type(config) in getattr(getattr(transformers, name, None), "_model_mapping", ())
    ]
    if not found:
        raise TailwhError(f"{label} is a {config.model_type} model, which does not predict text.")
    return found


def empty_model(auto_class: str, config: Any, trust_remote_code: bool) -> Any:
    auto = hub_kernels.imported_offline(auto_class, config)
    with torch.device("meta"):
        return auto.from_config(config, trust_remote_code=trust_remote_code)


def read_weights(
    files: ModelFiles,
    label: str,
    auto_class: str,
    dtype: torch.dtype,
    placement: Placement,
    trust_remote_code: bool,
) -> Any:
    config = read_config(files, trust_remote_code)
    text = config.get_text_config()
    options: dict[str, Any] = files.options | placement.options
    if getattr(text, "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # fused attention has no cap on its scores
    if files.gguf and hasattr(transformers, "GgufConfig"):
        options["quantization_config"] = transformers.GgufConfig(dequantize=True)
    if method := dequantised_from(config):
        options["quantization_config"] = getattr(transformers, _DEQUANTISED[method])(
            dequantize=True
        )
    model, report = hub_kernels.imported_offline(auto_class, config).from_pretrained(
        files.location,
        **options,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
        use_kernels=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that the report names them
    )
    for key, saved, expected in sorted(report["mismatched_keys"])[:1]:
        raise TailwhError(
            f"{label} has {key} of shape {list(saved)}, but its configuration says "
            f"{list(expected)}. Mend its config.json."
        )
    unused = report["unexpected_keys"]
    if text is not config:
        unused = [key for key in unused if not _OTHER_MODALITIES.search(key)]
    require_all_weights(label, report["missing_keys"], unused)
    return model


def require_whole_gguf(files: ModelFiles, label: str, shell: Any) -> None:
    """transformers' reader skips the tensors and settings that it does not know, without a word."""
    import gguf

    reader = gguf.GGUFReader(files.path_of(files.gguf or "") or "")
    sizes = {tensor.name: int(tensor.n_elements) for tensor in reader.tensors}
    scalings = [f.contents() for k, f in reader.fields.items() if k.endswith("rope.scaling.type")]
    scaled = any(name.startswith("rope_") for name in sizes) or set(scalings) - {"none"}
    rope = str(getattr(shell.config.get_text_config(), "rope_parameters", None))
    used = sum(tensor.numel() for tensor in shell.state_dict().values())
    if "output.weight" not in sizes:
        used -= shell.get_output_embeddings().weight.numel()
    if scaled and set(re.findall(r"'rope_type': '(\w+)'", rope)) <= {"default"}:
        dropped = "its scaled RoPE"
    elif sum(size for name, size in sizes.items() if not name.startswith("rope_")) > used:
        dropped = "some of its weights"
    else:
        return
    raise TailwhError(
        f"transformers' GGUF reader would drop {dropped} from {label}, and so score another "
        "model. Use the checkpoint that it was made from."
    )
