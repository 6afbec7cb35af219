"""The form in which a chat template takes a tool call. Logs have another than most templates."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tailwh.ingest.text.templates import Message, TemplateFailed

_NAME, _KEY = "probe_function", "probe_key"


class CallStyle(NamedTuple):
    """What a template needs. One that takes several forms gets the record's own."""

    arguments: type | None  # dict or str
    no_content: str | None  # the content of a message that only calls

    @classmethod
    def of(cls, render: Callable[[list[Message]], str]) -> "CallStyle":
        def shown(arguments: Any, content: str | None) -> str | None:
            call = {"id": "123456789", "type": "function"}
            message = {"role": "assistant", "content": content}
            calls = [call | {"function": {"name": _NAME, "arguments": arguments}}]
            with suppress(TemplateFailed):
                text = render([{"role": "user", "content": "a"}, message | {"tool_calls": calls}])
                return text if _KEY in text and f"{{'{_KEY}'" not in text else None  # not as Python
            return None

        for content in ("", None):
            as_object, as_text = (shown(form, content) for form in ({_KEY: 1}, f'{{"{_KEY}": 1}}'))
            if as_object:
                return cls(None if as_text == as_object else dict, content)
            if as_text:
                return cls(str, content)
        return cls(None, "")

    def _fit_arguments(self, function: Any) -> Any:
        given = function.get("arguments")
        if self.arguments is str and isinstance(given, dict):
            return function | {"arguments": json.dumps(given, ensure_ascii=False)}
        if self.arguments is dict and isinstance(given, str):
            with suppress(ValueError):  # a model may have written broken JSON
                return function | {"arguments": json.loads(given.strip() or "{}")}
        return function

    def fit(self, message: Message) -> Message:
        if not message.get("tool_calls"):
            return message
        calls = [
            call | {"function": self._fit_arguments(call["function"])}
            if isinstance(call.get("function"), dict)
            else self._fit_arguments(call)
            for call in message["tool_calls"]
        ]
        return message | {"content": message["content"] or self.no_content, "tool_calls": calls}
