"""The Python API."""

import inspect
import io
import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from tailwh.ingest.jobs.generate.request import GenerationRequest
from tailwh.ingest.jobs.imports.request import ImportRequest
from tailwh.ingest.jobs.replay.request import PairRequest, ReplayRequest
from tailwh.ingest.request import Request
from tailwh.ingest.runs.keeping import KeepOptions
from tailwh.output.tables import Table, column_names, column_places
from tailwh.output.terminal import notice
from tailwh.service import Service, remarks
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.sql.session import Statement
from tailwh.warehouse.storage.outputs import Inventory

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from tailwh.output.tables import Table
    from tailwh.report.pages import Page

Runs = str | Sequence[str] | None
Arguments = ParamSpec("Arguments")
Asked = TypeVar("Asked")
Result = TypeVar("Result")


def _takes(
    request: Callable[Arguments, Asked],
) -> Callable[[Callable[[Any, Asked], Result]], Callable[Concatenate[Any, Arguments], Result]]:
    """A method of one request becomes a method of that request's fields, for editors too."""

    def decorate(method: Callable[[Any, Asked], Result]) -> Any:
        @wraps(method)
        def call(self: Any, *arguments: Any, **options: Any) -> Result:
            return method(self, request(*arguments, **options))

        own, fields = inspect.signature(method), inspect.signature(request).parameters.values()
        shown = [own.parameters["self"], *(p.replace(annotation=p.empty) for p in fields)]
        vars(call)["__signature__"] = own.replace(parameters=shown)
        return call

    return decorate


def _frame(statement: Statement) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(statement.relation().to_arrow_table())


def _listed(runs: Runs) -> list[str] | None:
    return [runs] if isinstance(runs, str) else None if runs is None else list(runs)


class Warehouse:
    """A warehouse folder or s3:// prefix. It holds nothing open: each call sees every commit."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._service = Service(path, notice)

    def __repr__(self) -> str:
        return f"tailwh.connect({self._service.store.root!r})"

    @_takes(Request)
    def ingest(self, request: Request) -> list[str]:
        """Score a corpus, or resume doing so, and return the runs' names, the oracle's last.

        `model` is a name, a folder, a transformers model (with `tokenizer`), or a list of these.
        `corpus` is what --corpus takes, a list of strings or dicts, or a `datasets.Dataset`.
        The other arguments are the options of `tailwh ingest`.
        """
        from tailwh import jobs
        from tailwh.output.progress import ProgressBar

        with ProgressBar(visible=request.progress) as bar:
            return jobs.ingest(self._service, request, bar).runs

    @_takes(GenerationRequest)
    def generate(self, request: GenerationRequest) -> list[str]:
        """Continue prompts, or resume doing so, and return the name of each sampler's run.

        `model` is a name, a folder or a transformers model (with `tokenizer`). `prompts` is any
        corpus that `ingest` takes. `sampler` is text such as "temperature=0.7,top_p=0.9", a
        transformers `LogitsProcessor` or `LogitsProcessorList`, or a list of these for several
        runs. The other arguments are the options of `tailwh generate`.
        """
        from tailwh import jobs
        from tailwh.output.progress import ProgressBar

        with ProgressBar(visible=request.progress) as bar:
            return jobs.generate(self._service, request, bar).runs

    @_takes(ImportRequest)
    def import_run(self, request: ImportRequest) -> str:
        """Store another engine's log-probabilities as a run, and return its name.

        `file` is anything that `ingest` takes as a corpus, such as a list of dicts. The other
        arguments are the options of `tailwh import`.
        """
        from tailwh import jobs
        from tailwh.output.progress import ProgressBar

        with ProgressBar(visible=request.progress) as bar:
            return jobs.import_run(self._service, request, bar).runs[0]

    def pair(
        self,
        run: str,
        oracle_run: str,
        *,
        support_floor: float = 1e-7,
        device: str | None = None,
        shard: tuple[int, int] = (0, 1),
        trust_remote_code: bool = False,
        workers: int | None = None,
        ray: str | None = None,
        progress: bool = True,
    ) -> None:
        """Fill the view `pairs` for two runs that exist, from their states or their models."""
        from tailwh import jobs
        from tailwh.output.progress import ProgressBar

        request = PairRequest(
            device=device,
            shard=shard,
            trust_remote_code=trust_remote_code,
            support_floor=support_floor,
            workers=workers,
            ray=ray,
        )
        with ProgressBar(visible=progress) as bar:
            jobs.pair(self._service, run, oracle_run, request, bar)

    def derive(
        self,
        name: str,
        run: str,
        function: Callable[[Any, Any], Mapping[str, Any]],
        *,
        device: str | None = None,
        shard: tuple[int, int] = (0, 1),
        trust_remote_code: bool = False,
        progress: bool = True,
    ) -> None:
        """Store a function of a run's full distributions as the view `name`.

        `function(logprobs, gold)` gets (rows, V) float32 and (rows,) ids, a chunk at a time, and
        returns a dict of (rows,) tensors. The same function resumes; another replaces the rows.
        """
        from tailwh import jobs
        from tailwh.output.progress import ProgressBar

        request = ReplayRequest(device=device, shard=shard, trust_remote_code=trust_remote_code)
        with ProgressBar(visible=progress) as bar:
            jobs.derive(self._service, name, run, function, request, bar)

    def label(self, runs: str | Sequence[str], label: Any = None, /, **labels: Any) -> None:
        """Set labels on runs, as keywords or as a dict, without loading a model."""
        from tailwh import upkeep

        upkeep.label(self._service, _listed(runs) or [], KeepOptions(label=label).labels | labels)

    def query(
        self,
        name: str | os.PathLike[str],
        /,
        *,
        runs: Runs = None,
        columns: str | Sequence[str] | None = None,
        **parameters: Any,
    ) -> "pl.DataFrame":
        """Run a stored analysis, or a .sql file, on the given runs or on all."""
        frame = self._service.query(os.fspath(name), _listed(runs), parameters, _frame)
        for remark in remarks(frame.columns, frame.iter_rows()):
            notice(remark)
        return frame[:, column_places(frame.columns, column_names(columns))]

    def _ask(
        self,
        name: str | os.PathLike[str],
        runs: Runs,
        parameters: Mapping[str, Any],
        fetch: Callable[[Statement], "Table"],
        *,
        with_records: bool = False,
    ) -> "Table":
        table = self._service.query(
            os.fspath(name), _listed(runs), parameters, fetch, with_records=with_records
        )
        for remark in remarks(table.columns, table.rows):
            notice(remark)
        return table

    def table(
        self,
        name: str | os.PathLike[str],
        /,
        format: str = "table",
        *,
        runs: Runs = None,
        labels: Mapping[str, str] | None = None,
        columns: str | Sequence[str] | None = None,
        **parameters: Any,
    ) -> str:
        """Return an analysis as `tailwh query --format` prints it, such as in "latex"."""
        from tailwh.output.destination import Destination

        header, text = self._service.analysis(os.fspath(name)).header, io.StringIO()
        Inventory(self._service.store).require_runs(list(labels or ()))
        shown = Destination(
            format,
            None,
            False,
            header.get("Table"),
            labels or {},
            stream_to=text,
            columns=column_names(columns),
        )
        self._ask(name, runs, parameters, shown.write, with_records=shown.takes_records(header))
        return text.getvalue()

    def sql(self, text: str) -> "pl.DataFrame":
        """Run SQL over the views, such as `runs`, `documents`, `tokens`, `words` and `spectra`."""
        return self._service.sql(text, _frame)

    def runs(self) -> "pl.DataFrame":
        """Return the runs, with all their settings."""
        return self._service.runs(_frame)

    def plot(
        self,
        name: str | os.PathLike[str],
        /,
        *,
        runs: Runs = None,
        size: tuple[float, float] | None = None,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
        log: str | None = None,
        x_label: str | None = None,
        y_label: str | None = None,
        panel: int | str | Sequence[int | str] | None = None,
        group: str | None = None,
        **parameters: Any,
    ) -> "Figure":
        """Draw an analysis's picture.

        `size` is in inches, and `labels` has other names for runs.
        """
        from tailwh.report import plots

        analysis, inventory = (
            self._service.analysis(os.fspath(name)),
            Inventory(self._service.store),
        )
        plots.require_drawable(analysis)
        inventory.require_runs(list(labels or ()))
        table = self._ask(name, runs, parameters, Table.fetch)
        look: dict[str, Any] = {
            "size": size,
            "title": title,
            "labels": labels,
            "log": log,
            "panel": panel,
        }
        look |= {"x_label": x_label, "y_label": y_label, "group": group}
        return plots.figure(analysis, table, inventory, notice, **look)

    def show(
        self,
        run: str,
        doc: int,
        *,
        against: str | None = None,
        at: int | None = None,
        span: int | None = None,
        by: str | None = None,
        cut: str | None = None,
        temperature: float | None = None,
    ) -> "Page":
        """Return a document with its tokens coloured.

        A notebook displays it; it has `html` and `save`.
        """
        from tailwh.report.viewer import Asked, View

        return View(self._service, Asked(run, doc, against, at, span, by, cut, temperature)).page()

    def export(
        self, path: str | os.PathLike[str], *, runs: Runs = None, analysis: Runs = None
    ) -> None:
        """Write data, views and analyses as one DuckDB file, which needs no tailwh.

        With `runs`, it has only those of your own analyses that `analysis` names.
        """
        from tailwh import exporting

        exporting.export(self._service, _listed(runs), Path(path), _listed(analysis) or ())

    def mauve(self, *, runs: Runs = None, featurizer: str = "gpt2-large") -> "pl.DataFrame":
        """Return the MAUVE of generated runs against their real continuations.

        It needs that extra.
        """
        from tailwh import similarity

        return similarity.mauve(self._service, _listed(runs), featurizer, _frame)

    def words(self, run: str | Sequence[str], *, unit: str = "nats") -> "pl.DataFrame":
        """Return a run's corpus with one row per word, and each word's two surprisals and entropy.

        `run` is a name, or the list that `ingest` returns. `unit` is "nats" or "bits".
        """
        import polars as pl

        from tailwh.words import word_table

        runs = [run] if isinstance(run, str) else list(dict.fromkeys(run))
        if not runs:
            raise TailwhError("Name at least one run.")
        return pl.DataFrame(word_table(self._service, runs, unit))


def connect(path: str | os.PathLike[str] | None = None) -> Warehouse:
    """Open the warehouse at `path`, else at TAILWH_WAREHOUSE, else ./tailwh-warehouse."""
    return Warehouse(path)
