"""Text that a Jinja template makes from a record's fields, such as its prompt."""

import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tailwh.warehouse.errors import TailwhError, first_line

_FILE_NAME = re.compile(r"[^\s{}]*(/[^\s{}]+|\.\w+)")


def with_line_breaks(typed: str) -> str:
    """A shell passes \\n on as two characters, where a line break is meant."""
    return typed if "\n" in typed else typed.replace("\\n", "\n")


def template_source(given: str | os.PathLike[str], flag: str) -> str:
    """Gives a template that was typed, or that of the file which was named."""
    if isinstance(given, str) and not (_FILE_NAME.fullmatch(given) or os.path.isfile(given)):
        return with_line_breaks(given)
    try:
        text = Path(given).expanduser().read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise TailwhError(f"Cannot read {flag} {given}: {first_line(error)}") from None
    return text.removesuffix("\n")  # editors add one


@cache
def _compiled(source: str, flag: str) -> tuple[Any, list[str]]:
    from jinja2 import StrictUndefined, TemplateSyntaxError, meta, sandbox

    environment = sandbox.ImmutableSandboxedEnvironment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=lambda value: "" if value is None else value,
    )
    environment.filters["regex_replace"] = lambda text, old, new: re.sub(old, new, text)
    try:
        names = meta.find_undeclared_variables(environment.parse(source)) - {"record"}
        names |= set(re.findall(r"""record\[["'](.*?)["']\]""", source))
        return environment.from_string(source), sorted(names, key=source.find)
    except TemplateSyntaxError as error:
        raise TailwhError(f"{flag} is no Jinja template: {first_line(error)}") from None


class RecordTemplate:
    """A template whose variables are a record's fields. `record` holds them all."""

    def __init__(self, source: str, flag: str) -> None:
        self._template, self.fields = _compiled(source, flag)
        self._flag = flag
        if not self.fields and (single := re.search(r"\{(\w+)\}", source)):
            raise TailwhError(f"{flag} is Jinja, which writes {single[0]} as {{{single[0]}}}.")

    def render(self, fields: Mapping[Any, Any], where: str, **more: Any) -> str:
        record = {str(name): value for name, value in fields.items()}
        try:
            text: str = self._template.render({"record": record} | record | more)
            text.encode()
        except Exception as error:  # a template is a program, and can fail in any way
            raise TailwhError(
                f"{where}: {self._flag} fails: {first_line(error)}\n"
                f"The record's fields are {', '.join(map(repr, list(record)[:20]))}."
            ) from None
        return text
