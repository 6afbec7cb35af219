"""Conversations in their several spellings become messages with a role and a string of content."""

from collections.abc import Mapping
from typing import Any

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.fields import Fields, checked_text, is_array, jsonable, to_json
from tailwh.ingest.corpus.json_values import parse_json
from tailwh.ingest.types import Document
from tailwh.warehouse.errors import Notices, TailwhError

_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "function_call"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function_response"], "tool"),
    "system": "system",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_MAX_DEPTH = 100  # a chat template walks through tools recursively


def _mapping(value: Any, where: str) -> dict[str, Any]:
    """Without null keys, which a template would take for present."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parse_json(value, where)
    if not isinstance(value, Mapping):
        raise TailwhError(f"{where} is a {type(value).__name__}, not a record.")
    return {key: item for key, item in value.items() if item is not None}


def _part_text(part: Any, where: str) -> str:
    if isinstance(part, str):
        return part
    part = _mapping(part, f"{where}: a part of its content")
    kind = part.get("type", "text")
    if kind not in _TEXT_PARTS:
        raise TailwhError(f"{where} has a part of type {kind!r}. Only text can be scored.")
    if not isinstance(part.get("text"), str):
        raise TailwhError(f"{where} has a part with no 'text'. Only text can be scored.")
    return str(part["text"])


def _content(content: Any, where: str) -> str:
    is_list = isinstance(content, list | tuple) or is_array(content)
    text = "".join(_part_text(part, where) for part in (content if is_list else [content]))
    return checked_text(text, where, "content")


def _functions(items: Any, where: str) -> list[Any]:
    """Tools or tool calls. A null within their arguments is meant, and stays."""
    if isinstance(items, str):
        items = parse_json(items, where) if items.strip() else []
    items = jsonable(items, where, _MAX_DEPTH)
    if not isinstance(items, list):
        raise TailwhError(f"{where} is a {type(items).__name__}, not a list.")
    functions = [_mapping(item, where) for item in items]
    for function in functions:
        if isinstance(function.get("function"), dict):
            function["function"] = _mapping(function["function"], where)
    return functions


def _role(role: Any, where: str, notices: Notices) -> str:
    if not isinstance(role, str) or not role.strip():
        raise TailwhError(f"{where} has no role. Name it under 'role' or 'from'.")
    if known := _ROLES.get(role.strip().casefold()):
        return known
    notices.once(
        "role",
        f"{where} has the role {role[:40]!r}, which the chat template gets as it is. "
        "Only the assistant's messages are scored.",
    )
    return checked_text(role, where, "role")


def _message(item: Any, where: str, notices: Notices) -> dict[str, Any]:
    message = _mapping(item, where)
    role = _role(message.pop("role" if "role" in message else "from", None), where, notices)
    content = message.pop("content" if "content" in message else "value", None)
    if calls := _functions(message.pop("tool_calls", []), f"{where}: 'tool_calls'"):
        message["tool_calls"] = calls
    if content is None and message and not calls:  # it may be under a name that is not known
        spelt = item if isinstance(item, Mapping) else message
        if "content" not in spelt and "value" not in spelt:
            found = ", ".join(map(repr, message))
            raise TailwhError(f"{where} has no 'content' or 'value', only {found}.")
    if content is None and not calls:
        notices.once("no content", f"{where} has no content. It counts as an empty message.")
    others = jsonable(message, where, _MAX_DEPTH)
    return {"role": role, "content": "" if content is None else _content(content, where), **others}


def read_conversation(fields: Fields, field: str) -> Document:
    where, notices = fields.where, fields.notices
    items = fields.take_list(field, "--messages-field", "messages")
    messages = [
        _message(item, f"{where}, message {index}", notices) for index, item in enumerate(items)
    ]
    tools = []
    if fields.matches("tools"):
        tools = _functions(fields.take_list("tools", "another name", "tools"), f"{where}: 'tools'")
    if len(to_json([messages, tools], where)) > records.MAX_CHARACTERS:
        raise records.too_long(where)
    if not messages:
        notices.once("no messages", f"{where} has no messages. It counts as an empty document.")
        return Document("", None, fields.meta(), where)
    system = fields.rest.get("system")
    if isinstance(system, str) and system and messages[0]["role"] != "system":
        notices.once(
            "system",
            f"{where}: the field 'system' is kept as metadata, and the model does not see it. "
            "To use it, make it the first message.",
        )
    return Document("", None, fields.meta(), where, messages=messages, tools=tools or None)
