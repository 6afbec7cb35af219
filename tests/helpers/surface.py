"""The public surface as plain data: commands, flags, Python arguments, views and analyses."""

import inspect

import duckdb
import typer

import tailwh
from tailwh.cli import app


def _commands():
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if not p.opts[0].startswith("-")]
        found[name] = {f"argument {n}": p.nargs for n, p in enumerate(arguments)}
        for option in (p for p in command.params if p not in arguments):
            facts = [str(option.default), option.multiple, option.is_flag, option.required]
            found[name] |= dict.fromkeys(option.opts, facts)
    return found


def _arguments(function):
    found = {}
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        positional = p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        found[p.name] = [p.kind.name, place if positional else None, repr(p.default)]
    return found


def _python():
    methods = ["__init__", *(name for name in dir(tailwh.Warehouse) if not name.startswith("_"))]
    found = {name: _arguments(getattr(tailwh.Warehouse, name)) for name in methods}
    return found | {"connect": _arguments(tailwh.connect)}


def _sql(catalog, analyses):
    def columns(source):
        return {row[0]: row[1] for row in shell.sql(f"DESCRIBE FROM {source}").fetchall()}

    with duckdb.connect(catalog, read_only=True) as shell:
        views = shell.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()
        macros = shell.sql("""
            SELECT function_name, function_type, parameters FROM duckdb_functions()
            WHERE NOT internal AND function_name[1] <> '_'""").fetchall()
        return {
            "views": {name: columns(name) for (name,) in views if not name.startswith("_")},
            "parameters": {name: {p: n for n, p in enumerate(names)} for name, _, names in macros},
            "columns": {
                name: columns(f"{name}()")
                for name, kind, _ in macros
                if kind == "table_macro" and name in analyses
            },
        }


def surface(catalog, analyses):
    return {"commands": _commands(), "python": _python(), **_sql(catalog, analyses)}
