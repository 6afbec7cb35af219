"""What an ingest is asked to do, checked before anything heavy is imported."""

import re
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any

from tailwh.ingest.corpus.options import SCORED_OPTIONS, CorpusLike, ReadOptions
from tailwh.ingest.model.options import ModelOptions
from tailwh.ingest.model.sweeps import expand
from tailwh.ingest.options import Option, count, must
from tailwh.ingest.runs.keeping import KeepOptions
from tailwh.ingest.text.options import TextOptions
from tailwh.warehouse.errors import TailwhError

_MODELS = "A short name, Hub id[@REVISION], folder, GGUF file or quoted pattern. Repeatable."
_CORPORA = (
    "The text to score: a file, folder, quoted glob, s3://…, hf:DATASET, run:NAME, or - for "
    "standard input. demo, wikitext and pile-test are built in."
)
_ORACLE = "A second model with the same tokenizer, to compare whole distributions with."
_FLOOR = "A token counts as ruled out if the oracle gives it less than this."
_BAD = "The field with the other sentence or reply. Each of the two fields gets a run."
_BATCH = "How many tokens go through the model at once. By default, free memory decides."
_SHARD = "For a job array: do share I of N, counting from 0."
_SEED_HELP = "The seed of the control, a token that is drawn from the model at each position."
_GOOD = "For minimal_pairs: the field with the sentence or reply that should be the likelier."
_NAME = must("printable text that is not blank", lambda name: name.strip() and name.isprintable())
_SEED = must("from 0 to 2^63 - 1", lambda seed: 0 <= seed < 2**63)
PROBABILITY = must("between 0 and 1", lambda value: 0 < value < 1)


def parse_shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise TailwhError(f"--shard takes I/N, such as 0/4, not {text!r}.")
    return int(match[1]), int(match[2])


def check_shard(_: str, shard: tuple[int, int]) -> None:
    if not 0 <= shard[0] < shard[1]:
        raise TailwhError("--shard I/N needs 0 <= I < N: the first of four is 0/4.")


@dataclass(frozen=True)
class Request(KeepOptions, TextOptions, ReadOptions, ModelOptions):
    """The options of `tailwh ingest`."""

    model: Annotated[Any, Option("Models", "M", _MODELS, typed_as=list[str])]
    corpus: Annotated[CorpusLike, Option("Corpus", "C", _CORPORA, typed_as=str)] = "demo"
    _: KW_ONLY
    oracle: Annotated[Any, Option("Models", "M", _ORACLE, typed_as=str)] = None
    support_floor: Annotated[float, Option("Models", "P", _FLOOR, PROBABILITY)] = 1e-7
    good_field: Annotated[str | None, Option("Corpus", "F", _GOOD)] = None
    bad_field: Annotated[str | None, Option("Corpus", "F", _BAD)] = None
    max_tokens: Annotated[
        int | None,
        Option("Corpus", "N", "Score the first N tokens. Raise it later to extend a run.", count),
    ] = None
    batch_tokens: Annotated[int | None, Option("Hardware", "N", _BATCH, count)] = None
    workers: Annotated[
        int | None,
        Option("Hardware", "N", "How many processes to use, each on its own GPU.", count),
    ] = None
    ray: Annotated[str | None, Option("Hardware", "ADDRESS", "Join this Ray cluster.")] = None
    shard: Annotated[
        tuple[int, int],
        Option("Hardware", "I/N", _SHARD, check_shard, str, parse_shard, "0/1"),
    ] = (0, 1)
    name: Annotated[
        str | None, Option(None, "RUN", "The run's name. With several models, a prefix.", _NAME)
    ] = None
    seed: Annotated[int, Option(None, "N", _SEED_HELP, _SEED)] = 0
    progress: bool = True

    @cached_property
    def models(self) -> list[Any]:
        given = self.model if isinstance(self.model, list | tuple) else [self.model]
        return [model for one in given for model in expand(one)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.models:
            raise TailwhError("Name at least one model with --model.")
        if bool(self.good_field) != bool(self.bad_field):
            raise TailwhError("--good-field and --bad-field go together.")
        if self.good_field and self.good_field == self.bad_field:
            raise TailwhError("--good-field and --bad-field name the same field.")
        if self.good_field and self.given().keys() & SCORED_OPTIONS:
            raise TailwhError("--good-field and --bad-field name what to score. Give no other.")
        if self.oracle_dtype and self.oracle is None:
            raise TailwhError("--oracle-dtype needs --oracle.")
