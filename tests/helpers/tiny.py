"""Tiny random models and tokenizers, made on the spot, and a slow but plain way to score text."""

from functools import cache
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

PROSE = " ".join(topics["execmodel"].split())
SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = {**SIZE, "intermediate_size": 48, "num_key_value_heads": 2}


def sentences(count, words=30):
    """Of varied length, so that batches need padding."""
    pool, rng = PROSE.split(), np.random.default_rng(0)
    spans = zip(
        rng.integers(len(pool) - 2 * words, size=count),
        rng.integers(1, 2 * words, count),
        strict=True,
    )
    return [" ".join(pool[start : start + length]) for start, length in spans]


@cache
def byte_tokenizer(size=400, special=True, nfc=False):
    backend = Tokenizer(models.BPE())
    backend.normalizer = normalizers.NFC() if nfc else None
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.ByteLevel(trim_offsets=True)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|endoftext|>"] * special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([PROSE], trainer)
    tokens = {"eos_token": "<|endoftext|>"} if special else {}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens)


@cache
def sentencepiece_tokenizer():
    """Like Llama's: it adds a BOS and a leading space, and falls back to bytes."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("i", "n"), ("▁", "a")]
    pieces += [*"▁abcdefghijklmnopqrstuvwxyz", *map("".join, merges)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )


def make_model(kind="gpt2", seed=0, **settings):
    defaults = {"vocab_size": 400, "max_position_embeddings": 64, "initializer_range": 0.2}
    defaults |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **defaults | (settings or SIZE))
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save(folder, model, tokenizer=None):
    model.save_pretrained(folder)
    (tokenizer or byte_tokenizer()).save_pretrained(folder)
    return str(folder)


def encode(tokenizer, text):
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]


@torch.no_grad()
def own_logits(model, sequence, context, stride, pinned=False):
    """The logits and context length for each token after the first, by the model's forward pass."""
    scored = 1
    while scored < len(sequence):
        last = min(context if scored == 1 else scored - 1 + stride, len(sequence) - 1)
        window = sequence[max(0, last - context) : last]
        window = [sequence[0], *window[1:]] if pinned else window
        logits = model(torch.tensor([window])).logits[0].numpy()
        for seen in range(len(window) - (last - scored), len(window) + 1):
            yield logits[seen - 1], seen
        scored = last + 1
