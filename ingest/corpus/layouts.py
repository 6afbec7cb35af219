"""What the usual layouts of records stand for, where the options leave that open."""

import re
from collections.abc import Mapping
from typing import Any

from tailwh.ingest.corpus.choices import read_choices
from tailwh.ingest.corpus.conversations import as_messages, is_assistants
from tailwh.ingest.corpus.fields import Fields, is_array, is_null
from tailwh.ingest.corpus.options import (
    RENDERED,
    SCORED_OPTIONS,
    UNASKED_FIELDS,
    PromptOptions,
    ReadOptions,
)
from tailwh.warehouse.errors import TailwhError

# Fields that hold a reply, with those that hold what it replies to.
_REPLIES = {
    "completion": ["prompt"],
    "output": ["instruction", "input"],
    "chosen": ["prompt"],
    "rejected": ["prompt"],
}
# A side of a preference, such as chosen_response or non_preferred_output, and where TRL,
# LLaMA-Factory, Orca, OpenAI and SHP keep its question. The first that a record has counts.
_PREFERENCE = re.compile(r"chosen|rejected|preferred|human_ref_", re.IGNORECASE)
_ASKED_IN = [
    ["prompt"],
    ["conversations"],
    ["messages"],
    ["instruction", "input"],
    ["question"],
    ["input.messages"],
    ["input"],
    ["query"],
    ["history"],
]
# Where the common benchmarks keep what their choices continue.
_BEFORE_CHOICES = ["prompt", "question", "question.stem", "question_stem", "ctx", "goal", "query"]
_BEFORE_A_QUESTION = ["system", "history"]
_ALTERNATIVES = {"choices", "options", "endings", "candidates", "alternatives", "completions"}


def _is_reply(value: Any) -> bool:
    """Says whether it lacks a question of its own."""
    messages = as_messages(value)
    return not messages or is_assistants(messages[0])


def _is_question(value: Any) -> bool:
    messages = as_messages(value)
    return not is_assistants(messages[-1]) if messages else isinstance(value, str) or is_null(value)


def _questions(first: Fields, reply: str) -> list[str]:
    names = _REPLIES.get(reply.casefold(), [])
    if names and first.has(names[0]):
        return list(filter(first.has, names))
    if _PREFERENCE.search(reply) and first.has(reply) and _is_reply(first.peek(reply)):
        for names in _ASKED_IN:
            if first.has(names[0]) and _is_question(first.peek(names[0])):
                return list(filter(first.has, names))
    return []


def _notice_prompt(first: Fields, reply: str, asked: list[str]) -> None:
    first.notices(f"{reply!r} is scored after {' and '.join(map(repr, asked))}.")


def as_reply(first: Fields, name: str, prompts: list[str]) -> dict[str, Any]:
    """Gives the options that score this field, after the given prompts or else its usual ones."""
    if not prompts and (prompts := _questions(first, name)):
        _notice_prompt(first, name, prompts)
    is_chat = any(as_messages(first.peek(f, "--prompt-field")) for f in (name, *prompts))
    return {"messages_field" if is_chat else "text_field": name, "prompt_field": prompts}


def _scored(first: Fields, record: object, prompts: list[str]) -> dict[str, Any]:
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
            return as_reply(first, name, prompts)
    return {}


def _of_choices(options: ReadOptions, first: Fields) -> dict[str, Any]:
    found: dict[str, Any] = {}
    names = options.choices_fields
    listed = read_choices(first, names)
    if listed.flags and not (options.answer_field or options.answer_file):
        beside = (f"{names[0].rpartition('.')[0]}.{key}" for key in ("label", "labels"))
        found["answer_field"] = next(filter(first.has, beside), names[0])
        first.notices(f"The right choices are those that {found['answer_field']!r} marks with 1.")
    if not options.prompt_fields:
        asked = [n for n in _BEFORE_CHOICES if first.has(n) and _is_question(first.peek(n))]
        found["prompt_field"] = asked[:1]
        first.notices(
            f"The choices are scored after {repr(asked[0]) if asked else 'no prompt'}. "
            "--prompt-field or --prompt-template gives another."
        )
    return found


def implied(options: ReadOptions, first: Fields, record: object) -> dict[str, Any]:
    """Gives further options, by the corpus's first record."""
    if options.choices_field:
        return _of_choices(options, first)
    found = (
        {}
        if options.given().keys() & SCORED_OPTIONS
        else _scored(first, record, options.prompt_fields)
    )
    if options.prompt_fields:
        found.pop("prompt_field", None)
        is_chat = first.has(options.prompt_fields[0]) and as_messages(
            first.peek(options.prompt_fields[0])
        )
        if is_chat and isinstance(options, PromptOptions) and not options.messages_field:
            return found or {"messages_field": "messages"}
    elif (name := options.messages_field) and first.has(name):
        questions = _questions(first, name)
        if questions and _is_reply(first.peek(name)):
            found["prompt_field"] = questions
            _notice_prompt(first, name, questions)
    return found


def notice_unread(
    fields: Fields, scored: str, prompts: list[str], *, is_side: bool = False
) -> None:
    """The side of a pair may be a reply, whatever its name."""
    if RENDERED in prompts:  # the user has said what the model sees
        return
    names = _REPLIES.get(scored.casefold(), [])
    if is_side := is_side or bool(_PREFERENCE.search(scored)):
        asked = [] if prompts else next((n for n in _ASKED_IN if fields.has(n[0])), [])
        names = [*names, *asked]
    for name in [*names, *_BEFORE_A_QUESTION * (is_side or bool(names))]:
        value = fields.peek(name) if fields.has(name) and name not in (scored, *prompts) else None
        if isinstance(value, str | list) and value:
            flags = " ".join(f"--prompt-field {n}" for n in _in_order(name, prompts))
            advice = f"To put it before {scored!r}, pass {flags}."
            if not _is_question(value):
                advice = "To use it, write the record as a conversation."
            fields.notices.once(
                f"unread {name}", f"{fields.where}: the model does not see {name!r}. {advice}"
            )


def _in_order(name: str, prompts: list[str]) -> list[str]:
    return [name, *prompts] if name in _BEFORE_A_QUESTION else [*prompts, name]


def refuse_alternatives(fields: Fields, path: str) -> None:
    """A * joins a list's items into one text. That suits paragraphs, but not choices."""
    listed, star, rest = path.partition(".*")
    names = re.split(r"\.-?\d+(?:\.|$)", listed.casefold())[-1].split(".")
    if not star or _ALTERNATIVES.isdisjoint(names) or not fields.has(path):
        return
    if isinstance(items := fields.peek(path), list) and len(items) > 1:
        raise TailwhError(
            f"{fields.where}: {path!r} holds the record's {len(items)} alternatives, which would "
            f"be joined into one text.\nScore each as a document with --choices-field "
            f"'{path}', or only the first with --text-field {listed}.0{rest}."
        )
