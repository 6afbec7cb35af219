"""A chat template, rendered the same way on every day."""

import datetime
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailwh.warehouse.errors import TailwhError, first_line

Message = dict[str, Any]

# What Llama 3's templates say where they have no clock.
DATE = datetime.datetime(2024, 7, 26)
_DIRECTIVES = [f"%{flag}{letter}" for flag in ("", "-") for letter in "aAbBcdDeFHIjmMpSTwxXyYf"]
_FIXED_DATE = {directive: DATE.strftime(directive) for directive in _DIRECTIVES}
# transformers passes no functions to a template, so a macro hides its clock.
_CLOCK = (
    "{% macro strftime_now(format) %}{% set now = namespace(text=format) %}"
    "{% for directive, value in fixed_date.items() %}"
    "{% set now.text = now.text.replace(directive, value) %}{% endfor %}"
    "{{ now.text }}{% endmacro %}\n"
)


class TemplateFailed(Exception):
    """The template does not take this conversation."""


@dataclass(frozen=True)
class Template:
    """A chat template's Jinja source, and the values that it is given."""

    sources: dict[str, str]  # by name: default, and perhaps tool_use
    variables: dict[str, Any]  # the special tokens that it names, and the user's own

    @classmethod
    def of(cls, source: str | dict[str, str], tokenizer: Any) -> "Template":
        sources = {"default": source} if isinstance(source, str) else source
        named = tokenizer.special_tokens_map.items()
        return cls(sources, {k: str(v) for k, v in named if any(k in s for s in sources.values())})

    def given(self, variables: dict[str, Any]) -> "Template":
        return Template(self.sources, self.variables | variables)

    def mentions(self, name: str) -> bool:
        return any(name in source for source in self.sources.values())

    @property
    def tells_the_date(self) -> bool:
        return self.mentions("strftime_now")

    def render(
        self, tokenizer: Any, messages: list[Message], tools: Any = None, *, prompt: bool = False
    ) -> str:
        """`prompt` adds what asks the assistant to speak."""
        name = "tool_use" if tools and "tool_use" in self.sources else "default"
        try:
            source, clock = self.sources[name], {}
            if self.tells_the_date:
                source, clock = _CLOCK + source, {"fixed_date": _FIXED_DATE}
            text: str = tokenizer.apply_chat_template(
                messages,
                tools=tools or None,
                chat_template=source,
                tokenize=False,
                add_generation_prompt=prompt,
                **self.variables,
                **clock,
            )
            text.encode()
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateFailed(first_line(error)) from None
        return text


def read_template(path: Path) -> str | dict[str, str]:
    """Reads a Jinja file, or a JSON file such as tokenizer_config.json that has a chat_template."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        source = json.loads(text)["chat_template"] if path.suffix.lower() == ".json" else text
        return source if isinstance(source, str) else {t["name"]: t["template"] for t in source}
    except (KeyError, TypeError):
        raise TailwhError(f"{path} has no chat_template in it.") from None
    except (OSError, ValueError) as error:
        raise TailwhError(f"Cannot read --chat-template {path}: {first_line(error)}") from None
