"""How documents become the model's inputs."""

import os
from dataclasses import dataclass
from typing import Annotated

from tailwh.ingest.options import Option, Options, count, must
from tailwh.warehouse.errors import TailwhError

_TEXT = must(
    "text", lambda value: isinstance(value, str) and value == value.encode(errors="ignore").decode()
)


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    """The options for windows, start tokens and templates."""

    context: Annotated[
        int | None, Option("Windows", "N", "Input length: the model's limit, at most 2,048.", count)
    ] = None
    stride: Annotated[
        int | None, Option("Windows", "N", "New tokens per later window: the context.", count)
    ] = None
    bos: Annotated[
        bool, Option("Windows", None, "No start token; the first token gets no row.")
    ] = True
    bos_every_window: Annotated[
        bool, Option("Windows", None, "Begin every window with the start token.")
    ] = False
    chat_template: Annotated[
        str | os.PathLike[str] | None,
        Option("Documents", "FILE", "A Jinja template in place of the tokenizer's.", typed_as=str),
    ] = None
    special_tokens: Annotated[
        bool, Option("Documents", None, "Read strings such as <|im_end|> as those tokens.")
    ] = False
    prompt_separator: Annotated[
        str | None,
        Option("Documents", "S", "Put between prompt and text, and scored with the text.", _TEXT),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bos_every_window and not self.bos:
            raise TailwhError("--bos-every-window contradicts --no-bos. Leave one out.")
