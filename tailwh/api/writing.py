"""The methods that run models."""

import inspect
from collections.abc import Callable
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
