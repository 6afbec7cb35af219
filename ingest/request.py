"""What an ingest is asked to do, checked before anything heavy is imported."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from tailwh.ingest.corpus import CorpusLike
from tailwh.ingest.corpus.documents import ReadOptions
from tailwh.warehouse.errors import TailwhError, unknown

DTYPES = ("float32", "bfloat16", "float16")


class Observer(Protocol):
    def notice(self, message: str) -> None: ...

    def stage(self, description: str) -> None: ...

    def progress(self, label: str, done: int, total: int | None) -> None: ...


@dataclass(frozen=True)
class Request:
    models: list[Any]
    corpus: CorpusLike
    read: ReadOptions = field(default_factory=ReadOptions)
    tokenizer: Any = None
    oracle: Any = None
    name: str | None = None
    max_tokens: int | None = None
    context: int | None = None
    stride: int | None = None
    bos: bool = True
    device: str | None = None
    dtype: str | None = None
    oracle_dtype: str | None = None
    support_floor: float = 1e-7
    batch_tokens: int | None = None
    seed: int = 0
    trust_remote_code: bool = False
    workers: int | None = None
    ray: str | None = None
    shard: tuple[int, int] = (0, 1)

    def __post_init__(self) -> None:
        if not self.models:
            raise TailwhError("Name at least one model with --model.")
        for name in ("max_tokens", "context", "stride", "batch_tokens", "workers"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or not 1 <= value < 2**62):
                flag = name.replace("_", "-")
                raise TailwhError(f"--{flag} must be a whole number from 1 up, not {value}.")
        for dtype in (self.dtype, self.oracle_dtype):
            if dtype is not None and dtype not in DTYPES:
                raise unknown("dtype", dtype, DTYPES)
        if self.oracle_dtype and self.oracle is None:
            raise TailwhError("--oracle-dtype needs --oracle.")
        if not 0 <= self.seed < 2**63:
            raise TailwhError(f"--seed must be from 0 to 2^63 - 1, not {self.seed}.")
        if not 0 < self.support_floor < 1:
            raise TailwhError(f"--support-floor must be between 0 and 1, not {self.support_floor}.")
        if not 0 <= self.shard[0] < self.shard[1]:
            raise TailwhError("--shard I/N needs 0 <= I < N: the first of four is 0/4.")
        if self.name is not None and not (self.name.strip() and self.name.isprintable()):
            raise TailwhError(f"--name {self.name!r} must be printable text that is not blank.")
