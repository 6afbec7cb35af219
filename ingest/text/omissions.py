"""Where the parts of a conversation end up in its text, and which a template drops.

Each is replaced by a probe, since its own words may be changed, or may also stand elsewhere.
"""

from collections.abc import Callable
from contextlib import suppress
from os.path import commonprefix
from typing import Any

from tailwh.ingest.text.templates import Message, TemplateFailed

PROBE = "\U0010fffc"  # one private character outlasts trimming, cutting and a change of case
_FIRST_MARK = 0x100000
_REASONING = ("reasoning_content", "reasoning", "thinking")


def content_span(
    render: Callable[[list[Message]], str], messages: list[Message], index: int, text: str
) -> tuple[int, int] | None:
    """Gives the place of a message's content in the text, or None if it is not shown."""
    message = messages[index]
    if not message["content"]:
        return None
    with suppress(TemplateFailed):
        probed = render([*messages[:index], message | {"content": PROBE}, *messages[index + 1 :]])
        before, *after = probed.split(PROBE)
        if len(after) == 1:
            shared_end = len(commonprefix([after[0][::-1], text[::-1]]))
            return len(commonprefix([before, text])), len(text) - shared_end
    return None


def other_span(
    render: Callable[[list[Message]], str], messages: list[Message], index: int, text: str
) -> tuple[int, int] | None:
    is_own = messages[index]["role"] == "assistant"
    return None if is_own else content_span(render, messages, index, text)


def _marked(messages: list[Message]) -> tuple[list[Message], dict[str, str]]:
    """Gives the messages with a mark in each text, and what each mark stands for."""
    names: dict[str, str] = {}

    def mark(name: str) -> str:
        names[character := chr(_FIRST_MARK + len(names) % 60_000)] = name
        return character

    marked = []
    for message in messages:
        changes = {key: mark("reasoning") for key in _REASONING if message.get(key)}
        if (message["content"] or "").strip():
            changes["content"] = mark(f"a message of the role {message['role']}")
        marked.append(message | changes)
    return marked, names


def left_out(
    render: Callable[..., str], messages: list[Message], tools: Any, text: str
) -> list[str]:
    found = []
    marked, names = _marked(messages)
    with suppress(TemplateFailed):
        probed = render(marked, tools=tools)
        found += [name for mark, name in names.items() if mark not in probed]
        if any(message.get("tool_calls") for message in messages):
            without = [{k: v for k, v in m.items() if k != "tool_calls"} for m in marked]
            if render(without, tools=tools) == probed:
                found.append("tool calls")
    with suppress(TemplateFailed):
        if tools and render(messages) == text:
            found.append("the tools")
    return list(dict.fromkeys(found))
