"""How documents become the model's inputs."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from tailwh.ingest.options import Option, Options, count, key_values, must
from tailwh.warehouse.errors import TailwhError

_TEXT = must(
    "text", lambda value: isinstance(value, str) and value == value.encode(errors="ignore").decode()
)


_TEMPLATE = "A Jinja file, or a model whose chat template takes the place of the tokenizer's."
_CONTEXT = "The most tokens that the model reads at once. Default: its limit, at most 2,048."
_STRIDE = "How many new tokens each later window scores. Default: the context, so none overlap."
_VARIABLE = "A variable for the chat template, such as enable_thinking=false. Repeatable."


def _value(text: str) -> Any:
    """Reads the value as JSON where it is that, so that false is no text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _variables(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    settings = key_values([given] if isinstance(given, str) else given or [], "--template-var")
    return {key: _value(text) for key, text in settings.items()}


def _check_variables(_: str, given: Any) -> None:
    _variables(given)


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    """The options for windows, start tokens and templates."""

    context: Annotated[int | None, Option("Windows", "N", _CONTEXT, count)] = None
    stride: Annotated[int | None, Option("Windows", "N", _STRIDE, count)] = None
    bos: Annotated[
        bool, Option("Windows", None, "Add no start token. The first token is then not scored.")
    ] = True
    bos_every_window: Annotated[
        bool, Option("Windows", None, "Begin every window with the start token.")
    ] = False
    chat_template: Annotated[
        str | os.PathLike[str] | None,
        Option("Documents", "T", _TEMPLATE, typed_as=str),
    ] = None
    template_var: Annotated[
        Mapping[str, Any] | str | Sequence[str] | None,
        Option("Documents", "KEY=VALUE", _VARIABLE, _check_variables, list[str]),
    ] = None
    special_tokens: Annotated[
        bool, Option("Documents", None, "Read strings such as <|im_end|> as those tokens.")
    ] = False
    prompt_separator: Annotated[
        str | None,
        Option("Documents", "S", "Put between prompt and text, and scored with the text.", _TEXT),
    ] = None

    @property
    def template_variables(self) -> dict[str, Any]:
        return _variables(self.template_var)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bos_every_window and not self.bos:
            raise TailwhError("--bos-every-window contradicts --no-bos. Leave one out.")
