"""The commands, in the order of --help."""

from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from tailwh.cli import asking, sharing, upkeep
from tailwh.cli.doctor import doctor
from tailwh.cli.generate import GenerateCommand, generate
from tailwh.cli.importing import import_command
from tailwh.cli.ingest import ingest
from tailwh.cli.listing import queries
from tailwh.cli.pair import pair_command
from tailwh.cli.query import query
from tailwh.cli.requests import command_of
from tailwh.cli.words import words_command
from tailwh.ingest.request import Request
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.version import VERSION


def _without_types(parameters: list[Any]) -> list[Any]:
    """A flag takes no value, but some releases of typer show it with <bool>."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    """A command that refuses a second value for a flag, and has no types in its help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would keep only the last value, and say nothing."""
        *_, given = self.make_parser(ctx).parse_args(args=list(args))
        for parameter, times in Counter[Any](given).items():
            if times > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                raise TailwhError(
                    f"{parameter.opts[0]} takes one value, but is given {times} times."
                )
        return super().parse_args(ctx, args)

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


class _Group(TyperGroup):
    """The list of commands, with no types in its help."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


app = typer.Typer(cls=_Group, add_completion=False, pretty_exceptions_enable=False)

_BY_TASK: dict[str, list[Any]] = {
    "Run models": [
        command_of(Request, ingest),
        words_command(),
        command_of(GenerateCommand, generate),
        pair_command,
        import_command,
    ],
    "Ask": [
        asking.runs,
        queries,
        query,
        asking.sql,
        asking.shell,
        asking.show,
        asking.mauve,
    ],
    "Share": [sharing.report, sharing.export],
    "Keep in order": [upkeep.label, upkeep.rm, upkeep.verify, upkeep.compact, doctor],
}
_OPEN_ENDED = {"allow_extra_args": True, "ignore_unknown_options": True}
for task, commands in _BY_TASK.items():
    for command in commands:
        settings = _OPEN_ENDED if command is asking.shell else None
        app.command(cls=_Command, rich_help_panel=task, context_settings=settings)(command)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run a language model once, store its prediction at every token, then ask in SQL."""
    if version:
        print(f"tailwh {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
