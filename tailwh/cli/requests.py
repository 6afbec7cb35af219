"""Commands whose options are the fields of a request."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from inspect import Parameter, Signature
from typing import Annotated, Any, cast

import typer

from tailwh.cli.options import WarehousePath
from tailwh.ingest.options import Option, declared, flag_of


def _parameter(field: Any, option: Option) -> Parameter:
    kind, flag, default = option.typed_as or field.type.__origin__, field.name, field.default
    if default is True:
        flag, default = f"no_{flag}", False
    shown = typer.Option(
        flag_of(flag), metavar=option.metavar, help=option.help, rich_help_panel=option.group
    )
    default = Parameter.empty if default is MISSING else option.typed_default or default
    annotation = cast(Any, Annotated)[kind, shown]
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def command_of(
    request: Any, run: Callable[..., None], arguments: Mapping[str, Any] = {}
) -> Callable[..., None]:
    """`run` gets the request, --warehouse, and any `arguments`, given with their types."""
    options = sorted(declared(request), key=lambda pair: pair[0].kw_only)

    def command(warehouse: str | None, **values: Any) -> None:
        for field, option in options:
            if field.default is True:
                values[field.name] = not values[field.name]
            elif option.parse and values[field.name] is not None:
                values[field.name] = option.parse(values[field.name])
        own = {field.name for field in fields(request)}
        given = [values.pop(name) for name in arguments if name not in own]
        run(request(**values), warehouse, *given)

    where = Parameter("warehouse", Parameter.KEYWORD_ONLY, default=None, annotation=WarehousePath)
    first = [Parameter(n, Parameter.KEYWORD_ONLY, annotation=kind) for n, kind in arguments.items()]
    parameters = [*first, *(_parameter(field, option) for field, option in options), where]
    vars(command)["__signature__"] = Signature(parameters)
    command.__name__, command.__doc__ = run.__name__.rstrip("_"), run.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
