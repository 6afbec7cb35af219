"""What a generation is asked to do, checked before anything heavy is imported."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Annotated, Any

from tailwh.ingest.corpus.options import CorpusLike, PromptOptions
from tailwh.ingest.model.options import DTYPE, ModelOptions
from tailwh.ingest.options import Option, count, declared, must
from tailwh.ingest.request import Request
from tailwh.ingest.runs.keeping import KeepOptions
from tailwh.ingest.sampling.sampler import Sampler, parse_samplers
from tailwh.ingest.text.options import TextOptions
from tailwh.warehouse.errors import TailwhError

_SAMPLER = (
    "How tokens are drawn, such as greedy, min_p=0.05 or temperature=0.7,top_p=0.9. Repeatable. "
    "The default, pure, draws from the model as it is."
)
_PROMPTS = "Any corpus that ingest takes. Its documents' beginnings are the prompts."
_PROMPT_TOKENS = "How many of each document's first tokens are its prompt. Default: 32."
_JUDGE = "A second model that scores the samples. Repeatable, and you can add one later."
_ORACLE = "A second model with the same tokenizer, for the oracle samplers and kl_by_part."
_BATCH = "Samples drawn at a time. Default: 32, or up to 256 on a GPU."
_STOP = "A sample ends with the token that completes this text. Repeatable."
_TEXTS = must(
    "text that is not empty",
    lambda given: given != "" and all(isinstance(text, str) and text for text in given),
)
_AS_IN_INGEST = {field.name: option for field, option in declared(Request)}
_LENGTH = must("a whole number from 0 up", lambda n: isinstance(n, int) and n >= 0)


@dataclass(frozen=True)
class GenerationRequest(KeepOptions, TextOptions, PromptOptions, ModelOptions):
    """The options of `tailwh generate`."""

    model: Annotated[Any, Option("Models", "M", "A short name, Hub id or folder.", typed_as=str)]
    prompts: Annotated[CorpusLike, Option("Prompts", "C", _PROMPTS, typed_as=str)] = "demo"
    _: KW_ONLY
    sampler: Annotated[Any, Option("Samples", "S", _SAMPLER, typed_as=list[str])] = None
    new_tokens: Annotated[int, Option("Samples", "N", "The most tokens in a sample.", count)] = 128
    stop: Annotated[
        str | Sequence[str] | None, Option("Samples", "S", _STOP, _TEXTS, list[str])
    ] = None
    samples: Annotated[int, Option("Samples", "N", "Samples for each prompt.", count)] = 1
    prompt_tokens: Annotated[int | None, Option("Prompts", "N", _PROMPT_TOKENS, _LENGTH)] = None
    max_prompts: Annotated[
        int | None,
        Option("Prompts", "N", "Only the first N prompts. Raise it later to extend a run.", count),
    ] = None
    judge: Annotated[Any, Option("Models", "M", _JUDGE, typed_as=list[str])] = None
    judge_tokenizer: Any = None
    judge_dtype: Annotated[
        str | None, Option("Models", "TYPE", "The judges' precision, as for --dtype.", DTYPE)
    ] = None
    oracle: Annotated[Any, Option("Models", "M", _ORACLE, typed_as=str)] = None
    support_floor: Annotated[float, _AS_IN_INGEST["support_floor"]] = 1e-7
    batch_size: Annotated[int | None, Option("Hardware", "N", _BATCH, count)] = None
    batch_tokens: Annotated[int | None, _AS_IN_INGEST["batch_tokens"]] = None
    workers: Annotated[int | None, _AS_IN_INGEST["workers"]] = None
    ray: Annotated[str | None, _AS_IN_INGEST["ray"]] = None
    shard: Annotated[tuple[int, int], _AS_IN_INGEST["shard"]] = (0, 1)
    name: Annotated[
        str | None,
        _AS_IN_INGEST["name"]._replace(help="The run's name. With several samplers, a prefix."),
    ] = None
    seed: Annotated[int, _AS_IN_INGEST["seed"]._replace(help="The seed of the random draws.")] = 0
    progress: bool = True

    @cached_property
    def samplers(self) -> list[Sampler]:
        return parse_samplers("pure" if self.sampler is None else self.sampler)

    @property
    def stops(self) -> list[str]:
        return sorted({self.stop} if isinstance(self.stop, str) else set(self.stop or ()))

    @property
    def judges(self) -> list[Any]:
        if isinstance(self.judge, list | tuple):
            return list(self.judge)
        return [] if self.judge is None else [self.judge]

    def as_ingest(self) -> Request:
        """Gives the options that the two commands share, for the model and its oracle."""
        names = {field.name for field in fields(self)} & {field.name for field in fields(Request)}
        return Request(**{name: getattr(self, name) for name in names})

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.model, list | tuple) or len(self.as_ingest().models) > 1:
            raise TailwhError("generate takes one model. Call it once for each.")
        if not self.samplers:
            raise TailwhError("sampler is empty. Name at least one, such as 'pure'.")
        for sampler in self.samplers:
            if sampler.needs_oracle and self.oracle is None:
                raise TailwhError(f"The sampler {sampler.label} needs a second model as --oracle.")
        if self.judge_dtype and not self.judges:
            raise TailwhError("--judge-dtype needs --judge.")
        self.as_ingest()
