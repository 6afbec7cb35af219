"""How documents become the model's inputs."""

from dataclasses import dataclass
from typing import Annotated

from tailwh.ingest.options import Option, Options, count


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    context: Annotated[
        int | None, Option("Windows", "N", "Input length: the model's limit, at most 2,048.", count)
    ] = None
    stride: Annotated[
        int | None, Option("Windows", "N", "New tokens per later window: the context.", count)
    ] = None
    bos: Annotated[
        bool, Option("Windows", None, "No start token; the first token gets no row.")
    ] = True
