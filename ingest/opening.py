"""Here each model of a command finds its engine and its tokenizer. No weights are loaded."""

import os
from functools import cached_property
from typing import Any

from tailwh.ingest.model.engine import Model
from tailwh.ingest.model.files import find_model, find_tokenizer
from tailwh.ingest.model.function import from_function, is_function
from tailwh.ingest.model.hf import checkpoint, loading
from tailwh.ingest.model.llamacpp.file import from_file, vocabulary_of
from tailwh.ingest.model.llamacpp.vocabulary import Vocabulary
from tailwh.ingest.request import Request
from tailwh.ingest.types import Observer
from tailwh.warehouse.errors import TailwhError


class Opener:
    """Opens the models of one request."""

    def __init__(self, request: Request, observer: Observer) -> None:
        self._request, self._observer = request, observer
        is_name = isinstance(request.tokenizer, str | os.PathLike)
        self._lender = os.fspath(request.tokenizer) if is_name else None

    @cached_property
    def _tokenizer(self) -> Any:
        if self._lender is None:
            return self._request.tokenizer
        return checkpoint.tokenizer_of(self._lender, self._request.trust_remote_code)

    def _for_llama_cpp(self) -> Any:
        """Where one GGUF file lends its tokenizer to another, llama.cpp reads that too."""
        if self._lender and (files := find_tokenizer(self._lender)).gguf:
            return vocabulary_of(files, self._lender)
        return self._tokenizer

    def _by_name(self, name: str, dtype: str | None, *, is_reference: bool) -> Model:
        request = self._request
        self._observer.stage(f"Reading {name}")
        files = find_model(name)
        may_borrow = request.tokenizer is not None
        borrows = may_borrow and (files.gguf or not loading.has_tokenizer(files))
        model: Model
        if files.gguf and request.engine != "transformers":
            if dtype:
                raise TailwhError(
                    f"llama.cpp runs {name} in the file's own types, so it takes no dtype. "
                    "For a dequantised copy, add --engine transformers."
                )
            settings = request.engine_settings
            settings = settings.for_reference() if is_reference else settings
            tokenizer = self._for_llama_cpp() if borrows else None
            model = from_file(name, files, settings, tokenizer, request.device)
        else:
            trusted, notify = request.trust_remote_code, self._observer.notice
            tokenizer = self._tokenizer if borrows else None
            model = checkpoint.from_files(name, files, dtype, tokenizer, trusted, notify)
            if (
                self._lender
                and not borrows
                and model.tokenizer.get_vocab() != self._tokenizer.get_vocab()
            ):
                notify(f"{name} has a tokenizer of its own, and keeps it in spite of --tokenizer.")
        if borrows and self._lender:
            model.tokenizer_source = find_tokenizer(self._lender).source
        return model

    def _open(
        self, given: Any, dtype: str | None, first: Model | None, *, is_reference: bool
    ) -> Model:
        if isinstance(given, Model):
            return given
        if isinstance(given, str | os.PathLike):
            return self._by_name(os.fspath(given), dtype, is_reference=is_reference)
        if not is_function(given):
            return checkpoint.from_memory(given, self._tokenizer, dtype)
        if dtype not in (None, "float32"):
            raise TailwhError(f"A function has its own precision, so it takes no dtype {dtype}.")
        return from_function(given, self._tokenizer or (first and first.tokenizer))

    def models(self, *, as_judges: bool = False) -> list[Model]:
        """The oracle, if there is one, comes last."""
        request, models = self._request, list[Model]()
        for given in request.models:
            first = next(iter(models), None)
            models.append(self._open(given, request.dtype, first, is_reference=as_judges))
        if request.oracle is not None:
            oracle = self._open(request.oracle, request.oracle_dtype, models[0], is_reference=True)
            models.append(oracle)
            _share_tokenizer(models)
        return models


def _share_tokenizer(models: list[Model]) -> None:
    """transformers reads a GGUF file's pieces but not all its rules, so the original's are used."""
    if original := next((m for m in models if not m.file_bytes and m.source), None):
        pieces = original.tokenizer.get_vocab().items()
        for model in (m for m in models if m.file_bytes and not m.tokenizer_source):
            if isinstance(model.tokenizer, Vocabulary):
                continue
            if pieces <= model.tokenizer.get_vocab().items():
                model.tokenizer = original.tokenizer
                model.tokenizer_source = original.tokenizer_source or original.source


def require_use_of_engine(request: Request, models: list[Model]) -> None:
    asks = request.engine == "llama.cpp" or request.engine_option
    if asks and not any(model.engine == "llama.cpp" for model in models):
        flag = "--engine-option" if request.engine_option else "--engine llama.cpp"
        raise TailwhError(f"{flag} is for a GGUF file that llama.cpp runs, and there is none.")
