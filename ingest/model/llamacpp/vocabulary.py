"""A GGUF file's tokenizer, as llama.cpp has it. The weights are not loaded."""

import ctypes
import weakref
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers.utils.chat_template_utils import render_jinja_template

# Bits of llama_token_attr.
_UNKNOWN, _UNUSED, _CONTROL, _USER_DEFINED = 1, 2, 8, 16
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "sep": "seperator", "pad": "padding"}
_RULES = ("model", "pre", "add_space_prefix", "remove_extra_whitespaces", "normalizer")
_TEMPLATE = "tokenizer.chat_template"


class Vocabulary:
    """It also has what is asked of a transformers tokenizer beside encoding, under those names."""

    def __init__(self, path: str, label: str) -> None:
        import llama_cpp as llama

        from tailwh.ingest.model.llamacpp.library import load_weights, metadata

        self._given, stack = (path, label), ExitStack()
        weakref.finalize(self, stack.close)
        model = load_weights(path, label, stack, vocab_only=True)
        self._vocab, self._tokenize = llama.llama_model_get_vocab(model), llama.llama_tokenize
        stated = metadata(model)
        keys = tuple(f"tokenizer.ggml.{rule}" for rule in _RULES)
        self.rules = {key: value for key, value in stated.items() if key.startswith(keys)}
        self._read_tokens(llama)
        self._read_roles(llama, stated)
        templates = {
            key.removeprefix(_TEMPLATE).removeprefix(".") or "default": source
            for key, source in stated.items()
            if key == _TEMPLATE or key.startswith(f"{_TEMPLATE}.")
        }
        self.chat_template = templates or None

    def _read_tokens(self, llama: Any) -> None:
        count = llama.llama_vocab_n_tokens(self._vocab)
        kinds = [llama.llama_vocab_get_attr(self._vocab, index) for index in range(count)]
        while kinds and kinds[-1] & _UNUSED:  # they stand for the padding of the head
            kinds.pop()
        self.pieces: list[bytes] = []
        for index in range(len(kinds)):
            text = llama.llama_vocab_get_text(self._vocab, index)
            buffer = ctypes.create_string_buffer(len(text) + 1)
            size = llama.llama_token_to_piece(self._vocab, index, buffer, len(buffer), 0, True)
            self.pieces.append(buffer.raw[:size] if size > 0 else text)

        def having(bits: int) -> dict[str, int]:
            return {self._text(index): index for index, kind in enumerate(kinds) if kind & bits}

        self.controls = having(_CONTROL | _UNKNOWN)
        self.added = having(_CONTROL | _UNKNOWN | _USER_DEFINED)
        self._first_unknown = next(iter(having(_UNKNOWN).values()), None)
        self.end_ids = [i for i in self.added.values() if llama.llama_vocab_is_eog(self._vocab, i)]

    def _read_roles(self, llama: Any, stated: dict[str, str]) -> None:
        self.adds_bos = bool(llama.llama_vocab_get_add_bos(self._vocab))
        own = {
            "bos": llama.llama_vocab_bos(self._vocab),
            "eos": llama.llama_vocab_eos(self._vocab),
            "unk": self._first_unknown,
        }
        # For a role that the file does not fill, llama.cpp has an id that may be any token's.
        ids = {role: index for role, index in own.items() if index in self.added.values()}
        if self.adds_bos:
            ids["bos"] = own["bos"]
        for role, key in _ROLES.items():
            if (value := stated.get(f"tokenizer.ggml.{key}_token_id")) is not None:
                ids[role] = int(value)
        ids = {role: index for role, index in ids.items() if 0 <= index < len(self)}
        self.bos_token_id, self.eos_token_id = ids.get("bos"), ids.get("eos")
        # BPE drops what it has no token for, and its files often name the end token as unknown.
        is_bpe = llama.llama_vocab_type(self._vocab) == llama.LLAMA_VOCAB_TYPE_BPE
        self.unk_token_id = None if is_bpe else ids.get("unk")
        self.special_tokens_map = {f"{role}_token": self._text(i) for role, i in ids.items()}
        self.eos_token = self.special_tokens_map.get("eos_token")

    def _text(self, index: int) -> str:
        return self.pieces[index].decode(errors="replace")

    def __len__(self) -> int:
        return len(self.pieces)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, self._given

    def encode(self, text: str, *, special_tokens: bool) -> NDArray[Any]:
        """Gives a text's ids, without the start token."""
        data, count = text.encode(), -len(text) - 1
        while count < 0:  # less than 0, it is the room that the ids need
            room = (ctypes.c_int32 * -count)()
            given = data, len(data), room, len(room), False, special_tokens
            count = self._tokenize(self._vocab, *given)
        return np.ctypeslib.as_array(room)[:count]

    def apply_chat_template(self, messages: list[Any], *, tokenize: bool, **settings: Any) -> str:
        """Gives text, whatever `tokenize` says."""
        rendered, _ = render_jinja_template([messages], **self.special_tokens_map | settings)
        return str(rendered[0])
