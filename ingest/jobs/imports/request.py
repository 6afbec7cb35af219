"""What an import is asked to do."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from tailwh.ingest.corpus.options import CorpusLike
from tailwh.ingest.options import Option, Options, declared, must
from tailwh.ingest.request import Request

PROMPT_FIELD = "prompt_token_ids"
_AS_IN_INGEST = {field.name: option for field, option in declared(Request)}
_TOKENIZER = Option(None, "M", "A model whose tokenizer the ids belong to.", typed_as=str)
_MASK = "A mask with 0 for ids that are not scored. Usual ones, such as loss_mask, are found."
_TEMPERATURE = Option(
    None,
    "T",
    "The temperature that the engine applied before it reported the values. Default: 1.",
    must("from 0.01 to 100", lambda t: isinstance(t, int | float) and 0.01 <= t <= 100),
)


def _field(help: str) -> Option:
    return Option(
        "Fields, for a layout that is not recognised. They may be dotted paths", "F", help
    )


@dataclass(frozen=True)
class ImportRequest(Options):
    """The options of `tailwh import`."""

    file: CorpusLike
    _: KW_ONLY
    tokenizer: Annotated[Any, _TOKENIZER]
    name: Annotated[str | None, _AS_IN_INGEST["name"]._replace(help="The run's name.")] = None
    prompt_ids_field: Annotated[str | None, _field(f"Prompt ids. Default: {PROMPT_FIELD}.")] = None
    ids_field: Annotated[str, _field("The ids that have log-probabilities.")] = "token_ids"
    logprobs_field: Annotated[str, _field("Their log-probabilities, in nats.")] = "logprobs"
    mask_field: Annotated[str | None, _field(_MASK)] = None
    temperature: Annotated[float | None, _TEMPERATURE] = None
    label: Annotated[Any, _AS_IN_INGEST["label"]._replace(group=None)] = None
    trust_remote_code: Annotated[bool, _AS_IN_INGEST["trust_remote_code"]._replace(group=None)] = (
        False
    )
    progress: bool = True
