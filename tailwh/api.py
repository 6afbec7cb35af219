"""The Python API."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tailwh.output.terminal import notice
from tailwh.service import Service, remarks
from tailwh.warehouse.sql.session import Statement

if TYPE_CHECKING:
    import polars as pl

    from tailwh.ingest.corpus import CorpusLike


def _frame(statement: Statement) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(statement.relation().to_arrow_table())


class Warehouse:
    """A warehouse folder or s3:// prefix. It holds nothing open: each call sees every commit."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._service = Service(path)

    def __repr__(self) -> str:
        return f"tailwh.connect({self._service.store.root!r})"

    def ingest(
        self,
        model: Any,
        corpus: "CorpusLike" = "demo",
        *,
        tokenizer: Any = None,
        oracle: Any = None,
        name: str | None = None,
        text_field: str | None = None,
        prompt_field: str | None = None,
        lines: bool = False,
        encoding: str | None = None,
        config: str | None = None,
        split: str | None = None,
        max_tokens: int | None = None,
        context: int | None = None,
        stride: int | None = None,
        bos: bool = True,
        device: str | None = None,
        dtype: str | None = None,
        oracle_dtype: str | None = None,
        support_floor: float = 1e-7,
        batch_tokens: int | None = None,
        seed: int = 0,
        trust_remote_code: bool = False,
        workers: int | None = None,
        ray: str | None = None,
        shard: tuple[int, int] = (0, 1),
        progress: bool = True,
    ) -> list[str]:
        """Score a corpus, or resume doing so, and return the runs' names, the oracle's last.

        `model` is a name, a folder, a transformers model (with `tokenizer`), or a list of these.
        `corpus` is what --corpus takes, a list of strings or dicts, or a `datasets.Dataset`.
        The other arguments are the options of `tailwh ingest`.
        """
        from tailwh.ingest.corpus.documents import ReadOptions
        from tailwh.ingest.request import Request

        request = Request(
            models=list(model) if isinstance(model, list | tuple) else [model],
            corpus=corpus,
            read=ReadOptions(text_field, prompt_field, lines, encoding, config, split),
            tokenizer=tokenizer,
            oracle=oracle,
            name=name,
            max_tokens=max_tokens,
            context=context,
            stride=stride,
            bos=bos,
            device=None if device is None else str(device),
            dtype=dtype,
            oracle_dtype=oracle_dtype,
            support_floor=support_floor,
            batch_tokens=batch_tokens,
            seed=seed,
            trust_remote_code=trust_remote_code,
            workers=workers,
            ray=ray,
            shard=shard,
        )
        outcome = self._service.ingest(request, progress=progress)
        return [entry.run for entry in outcome.entries if not entry.oracle_run]

    def query(
        self,
        name: str | os.PathLike[str],
        /,
        *,
        runs: str | Sequence[str] | None = None,
        **parameters: Any,
    ) -> "pl.DataFrame":
        """Run a stored analysis, or a .sql file, on the given runs or on all."""
        selected = [runs] if isinstance(runs, str) else None if runs is None else list(runs)
        frame = self._service.query(os.fspath(name), selected, parameters, _frame)
        for remark in remarks(frame.columns, frame.iter_rows()):
            notice(remark)
        return frame

    def sql(self, text: str) -> "pl.DataFrame":
        """Run SQL over the views `runs`, `documents`, `tokens`, `words` and `pairs`."""
        return self._service.sql(text, _frame)


def connect(path: str | os.PathLike[str] | None = None) -> Warehouse:
    """The warehouse at `path`, else at TAILWH_WAREHOUSE, else ./tailwh-warehouse."""
    return Warehouse(path)
