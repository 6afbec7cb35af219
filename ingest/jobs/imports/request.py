"""What an import is asked to do."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from tailwh.ingest.corpus.options import CorpusLike
from tailwh.ingest.options import Option, Options, declared
from tailwh.ingest.request import Request

PROMPT_FIELD = "prompt_token_ids"
_AS_IN_INGEST = {field.name: option for field, option in declared(Request)}
_TOKENIZER = Option(None, "M", "A model whose tokenizer the ids belong to.", typed_as=str)


def _field(help: str) -> Option:
    return Option("Fields, which may be dotted paths", "F", help)


@dataclass(frozen=True)
class ImportRequest(Options):
    """The options of `tailwh import`."""

    file: CorpusLike
    _: KW_ONLY
    tokenizer: Annotated[Any, _TOKENIZER]
    name: Annotated[str | None, _AS_IN_INGEST["name"]._replace(help="The run's name.")] = None
    prompt_ids_field: Annotated[str | None, _field(f"The prompt's ids: {PROMPT_FIELD}.")] = None
    ids_field: Annotated[str, _field("The ids that have log-probabilities.")] = "token_ids"
    logprobs_field: Annotated[str, _field("A natural logarithm for each of those.")] = "logprobs"
    label: Annotated[Any, _AS_IN_INGEST["label"]._replace(group=None)] = None
    trust_remote_code: Annotated[bool, _AS_IN_INGEST["trust_remote_code"]._replace(group=None)] = (
        False
    )
    progress: bool = True
