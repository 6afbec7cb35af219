"""What the usual layouts of records stand for, where the options leave that open."""

from collections.abc import Mapping
from typing import Any

from tailwh.ingest.corpus.conversations import as_messages
from tailwh.ingest.corpus.fields import Fields, is_array
from tailwh.ingest.corpus.options import SCORED_OPTIONS, UNASKED_FIELDS, PromptOptions, ReadOptions

# Fields that hold a reply, with those that hold what it replies to.
_REPLIES = {
    "completion": ["prompt"],
    "output": ["instruction", "input"],
    "chosen": ["prompt"],
    "rejected": ["prompt"],
}


def _questions(first: Fields, reply: str) -> list[str]:
    names = _REPLIES.get(reply.casefold(), [])
    return list(filter(first.has, names)) if names and first.has(names[0]) else []


def as_reply(first: Fields, name: str, prompts: list[str]) -> dict[str, Any]:
    """The options that score this field, after the given prompts or else its usual ones."""
    prompts = prompts or _questions(first, name)
    is_chat = any(as_messages(first.peek(f, "--prompt-field")) for f in (name, *prompts))
    return {"messages_field" if is_chat else "text_field": name, "prompt_field": prompts}


def _scored(first: Fields, record: object) -> dict[str, Any]:
    if not isinstance(record, str | Mapping):
        items = first.rest["text"]
        are_messages = len(items) and isinstance(next(iter(items)), Mapping)
        are_ids = is_array(items) or (len(items) and not isinstance(items[0], str))
        if are_messages or are_ids:
            return {"messages_field": "messages"} if are_messages else {"ids_field": "ids"}
    if name := next(filter(first.has, UNASKED_FIELDS), None):
        return {} if name == "text" else {"messages_field": name}
    for name in ("completion", "output"):
        if first.has(name) and _questions(first, name):
            return as_reply(first, name, [])
    return {}


def implied(options: ReadOptions, first: Fields, record: object) -> dict[str, Any]:
    """Further options, by the corpus's first record."""
    found = {} if options.given().keys() & SCORED_OPTIONS else _scored(first, record)
    if options.prompt_fields:
        found.pop("prompt_field", None)
        is_chat = first.has(options.prompt_fields[0]) and as_messages(
            first.peek(options.prompt_fields[0])
        )
        if is_chat and isinstance(options, PromptOptions) and not options.messages_field:
            return found or {"messages_field": "messages"}
    elif (name := options.messages_field) and first.has(name):
        messages = as_messages(first.peek(name))
        is_reply = not messages or messages[0].get("role", messages[0].get("from")) in (
            "assistant",
            "gpt",
        )
        if is_reply and (questions := _questions(first, name)):
            found["prompt_field"] = questions
    if "prompt_field" in found:
        reply, asked = options.messages_field or next(iter(found.values())), found["prompt_field"]
        first.notices(f"{reply!r} is scored after {' and '.join(map(repr, asked))}.")
    return found


def notice_unread(fields: Fields, scored: str, prompts: list[str]) -> None:
    for name in _REPLIES.get(scored.casefold(), ()):
        value = fields.peek(name) if fields.has(name) and name not in prompts else None
        if isinstance(value, str | list) and value:
            fields.notices.once(
                f"unread {name}",
                f"{fields.where}: the model does not see {name!r}. To put it before "
                f"{scored!r}, add --prompt-field {name}.",
            )
