"""Conversations in their several spellings become messages with a role and a string of content."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from itertools import groupby
from typing import Any

from tailwh.ingest.corpus import records
from tailwh.ingest.corpus.fields import (
    Fields,
    checked_text,
    is_array,
    is_null,
    joined,
    jsonable,
    to_json,
)
from tailwh.ingest.corpus.json_values import parse_json
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.types import Document
from tailwh.warehouse.errors import Notices, TailwhError

_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "function_call"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function_response", "function"], "tool"),
    "system": "system",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_REPLY = "the reply"
_MAX_DEPTH = 100  # a chat template walks through tools recursively


def _mapping(value: Any, where: str) -> dict[str, Any]:
    """Gives the mapping without its null keys, which a template would take for present."""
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
    """Reads tools or tool calls. A null within their arguments is meant, and stays."""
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


def _calls_spelt_as_text(text: Any, where: str) -> list[Any]:
    """ShareGPT has a call, or a list of calls, as JSON in the place of the content."""
    with suppress(TailwhError):
        value = parse_json(text, where) if isinstance(text, str) else text
        calls = value if isinstance(value, list) else [value]
        if all(isinstance(call, Mapping) and "name" in call for call in calls):
            return calls
    raise TailwhError(f"{where} is a function_call, but no JSON with a name and arguments.")


def _wrapped(function: Any) -> Any:
    is_bare = isinstance(function, Mapping) and "function" not in function
    return {"type": "function", "function": function} if is_bare else function


def _message(item: Any, where: str, notices: Notices) -> dict[str, Any]:
    message = _mapping(item, where)
    given = message.pop("role" if "role" in message else "from", None)
    role = _role(given, where, notices)
    content = message.pop("content" if "content" in message else "value", None)
    if given == "function_call":
        message["tool_calls"] = list(map(_wrapped, _calls_spelt_as_text(content, where)))
        content = None
    elif "function_call" in message:  # as in OpenAI's older logs
        message["tool_calls"] = [_wrapped(message.pop("function_call"))]
    if content is None and "refusal" in message:
        content = message.pop("refusal")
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


def as_messages(value: Any) -> list[Any] | None:
    """Gives a value as a list of messages, if it is that, one message, or the JSON of either."""
    if isinstance(value, str):
        if not value.lstrip().startswith(("[", "{")):
            return None
        try:
            value = parse_json(value, "")
        except TailwhError:
            return None
    items = list(value) if isinstance(value, list | tuple) or is_array(value) else [value]
    are_messages = all(isinstance(i, Mapping) and ("role" in i or "from" in i) for i in items)
    return items if items and are_messages else None


def is_assistants(message: Mapping[str, Any]) -> bool:
    """Says whether a message, as the record spells it, is the assistant's."""
    role = message.get("role") or message.get("from")
    return _ROLES.get(str(role).strip().casefold()) == "assistant"


def _earlier(fields: Fields, names: list[str]) -> list[Any]:
    """Gives the messages in the prompt's fields, which stay in the metadata. Text is the user's."""
    items: list[Any] = []
    values = [(name, fields.peek(name, "--prompt-field")) for name in names]
    for are_messages, group in groupby(values, lambda pair: bool(as_messages(pair[1]))):
        if are_messages:
            items += [item for _, value in group for item in as_messages(value) or ()]
        elif text := joined(fields.as_text(v, name, "--prompt-field") for name, v in group):
            items.append({"role": "user", "content": text})
    return items


def _items(fields: Fields, options: ReadOptions) -> list[Any]:
    """After a prompt, text is the assistant's reply."""
    name = str(options.messages_field)
    if name not in options.scored_fields() and not fields.has(name):
        return []  # a prompt to generate from needs no reply
    value = fields.take(name, "--messages-field")
    if found := as_messages(value):
        return found
    if options.prompt_fields and isinstance(value, str):
        return [{"role": "assistant", "content": value}]
    return fields.as_list(value, name, "messages")


def _beside(fields: Fields, options: ReadOptions, key: str) -> str | None:
    """Finds a field beside the messages, as in a logged request, or at the top."""
    parents = [name.rpartition(".")[0] for name in options.named_fields() if "." in name]
    return next(filter(fields.has, [*(f"{parent}.{key}" for parent in parents), key]), None)


def _tools(fields: Fields, options: ReadOptions, items: list[Any]) -> list[Any]:
    if not (name := _beside(fields, options, "tools")):
        return []
    tools = _functions(fields.take_list(name, "another name", "tools"), f"{fields.where}: 'tools'")
    is_sharegpt = any(isinstance(item, Mapping) and "from" in item for item in items)
    return list(map(_wrapped, tools)) if is_sharegpt else tools


def _template_variables(fields: Fields, options: ReadOptions) -> dict[str, Any] | None:
    name = _beside(fields, options, "chat_template_kwargs")
    value, where = name and fields.peek(name), f"{fields.where}: {name!r}"
    if is_null(value) or value == "":
        return None
    return dict(jsonable(_mapping(value, where), where, _MAX_DEPTH)) or None


def read_conversation(fields: Fields, options: ReadOptions) -> Document:
    where, notices = fields.where, fields.notices
    earlier, items = _earlier(fields, options.prompt_fields), _items(fields, options)
    messages = [
        _message(item, f"{where}, message {index}", notices)
        for index, item in enumerate([*earlier, *items])
    ]
    unscored = len(earlier)
    # Preference data often has the prompt both in its own field and at the start of each answer.
    for start in range(unscored, min(unscored + 2, len(messages))) if earlier else ():
        if messages[start : start + unscored] == messages[:unscored]:
            messages, unscored = messages[unscored:], start
            break
    tools = _tools(fields, options, items)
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
    return Document("", None, fields.meta(), where, messages, tools or None)._replace(
        prompt_messages=unscored or None, template_variables=_template_variables(fields, options)
    )


def with_reply(fields: Fields, options: ReadOptions, reply: str) -> Document:
    """Gives the conversation in the prompt's fields, with this as the assistant's reply."""
    answered = copy(fields)
    answered.rest = fields.rest | {_REPLY: [{"role": "assistant", "content": reply}]}
    asked = ReadOptions(messages_field=_REPLY, prompt_field=options.prompt_fields)
    return read_conversation(answered, asked)
