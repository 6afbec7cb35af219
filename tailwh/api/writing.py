"""The methods that run models."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from tailwh.ingest.request import Request
from tailwh.service import Service

Arguments = ParamSpec("Arguments")
Asked = TypeVar("Asked")
Result = TypeVar("Result")


def takes(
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


class Writing:
    _service: Service

    @takes(Request)
    def ingest(self, request: Request) -> list[str]:
        """Score a corpus, or resume doing so, and return the runs' names, the oracle's last.

        `model` is a name, a folder, a transformers model (with `tokenizer`), or a list of these.
        `corpus` is what --corpus takes, a list of strings or dicts, or a `datasets.Dataset`.
        The other arguments are the options of `tailwh ingest`.
        """
        from tailwh import ingesting
        from tailwh.output.progress import ProgressBar

        with ProgressBar(visible=request.progress) as bar:
            outcome = ingesting.ingest(self._service, request, bar)
        return [output.run for output in outcome.outputs if output.kind == "tokens"]

    def pair(
        self,
        run: str,
        oracle_run: str,
        *,
        support_floor: float = 1e-7,
        device: str | None = None,
        shard: tuple[int, int] = (0, 1),
        trust_remote_code: bool = False,
        progress: bool = True,
    ) -> None:
        """Fill the view `pairs` for two runs that exist, from their states or their models."""
        from tailwh.output.progress import ProgressBar
        from tailwh.replaying import Replay

        with ProgressBar(visible=progress) as bar:
            replay = Replay(self._service, bar, device, shard, trust_remote_code)
            replay.pair(run, oracle_run, support_floor)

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
        from tailwh.output.progress import ProgressBar
        from tailwh.replaying import Replay

        with ProgressBar(visible=progress) as bar:
            Replay(self._service, bar, device, shard, trust_remote_code).derive(name, run, function)
