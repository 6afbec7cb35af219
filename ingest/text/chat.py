"""Finds the assistant's turns in a rendered conversation.

Few templates mark them, and searching for a message's text fails where the template changes it.
So the conversation is rendered again with a probe in a message's place. What comes before the
probe, and what comes after the end of its turn, must be in the real text too.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from os.path import commonprefix
from typing import Any, NamedTuple

from tailwh.ingest.text.templates import Message, Template, TemplateFailed
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.warehouse.errors import TailwhError

_PROBE = "\U0010fffc"  # one private character outlasts trimming, cutting and a change of case
_ASKED = {"role": "user", "content": "a"}
_ANSWER = {"role": "assistant", "content": _PROBE}

Render = Callable[[list[Message]], str]


class Turn(NamedTuple):
    """Where one of the assistant's messages stands in the rendered text."""

    message: int
    start: int  # in characters
    end: int


class Rendered(NamedTuple):
    """A conversation as the template writes it."""

    text: str
    turns: list[Turn]
    left_out: str | None  # what the template makes no use of


def _renderer(template: Template, tokenizer: Tokenizer) -> Callable[..., str]:
    """The templates of some multimodal models read a content only as a list of parts."""
    plain = partial(template.render, tokenizer.original)

    def in_parts(messages: list[Message], **settings: Any) -> str:
        parted = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        return plain(parted, **settings)

    for render in (plain, in_parts):
        with suppress(TemplateFailed):
            if _PROBE in render([_ASKED, _ANSWER]):
                return render
    return plain


class Chat:
    """Renders conversations with one template and tokenizer."""

    def __init__(self, template: Template, tokenizer: Tokenizer) -> None:
        self.template, self._controls = template, tokenizer.control_pattern
        self._render = _renderer(template, tokenizer)
        self._name = f"chat template of {tokenizer.label}"
        try:
            self.sample = self._render([_ASKED, _ANSWER])
            continued = self._render([_ASKED, _ANSWER, _ASKED])
            unprompted, prompted = (self._render([_ASKED], prompt=p) for p in (False, True))
        except TemplateFailed as error:
            raise TailwhError(f"The {self._name} fails: {error}") from None
        if self.sample.count(_PROBE) != 1:
            raise TailwhError(
                f"The {self._name} does not show an assistant's message exactly once, so its "
                "tokens cannot be found. Give another with --chat-template."
            )
        before, _, after = self.sample.partition(_PROBE)
        # What the assistant itself writes before its content, such as an empty line of thought.
        self._opening = before[len(before.rstrip(" ")) :]
        if before.startswith(prompted) and prompted != unprompted:
            self._opening = before[len(prompted) :]
        self._header_length = len(prompted) - len(commonprefix([prompted, unprompted]))
        eos = tokenizer.original.eos_token
        self.ending = self._ending(after, continued.partition(_PROBE)[2], eos)

    def _ending(self, when_last: str, when_earlier: str, eos: str | None) -> str:
        """What follows an assistant's content, through the token that ends its turn."""
        always = commonprefix([when_last, when_earlier])
        if eos and eos in always:
            return always[: always.index(eos) + len(eos)]
        if control := self._controls.search(when_last):
            return when_last[: control.end()]
        return always.rstrip() or always

    def _outside(self, before: str, after: str) -> tuple[str, str]:
        """Of the text before and after a turn's content, what is no part of the turn."""
        control = self._controls.search(self.ending)
        if after.startswith(self.ending):
            end = len(self.ending)
        elif control and (other := self._controls.match(after, control.start())):
            end = other.end()  # earlier turns may end in another token than the last
        else:
            shared = commonprefix([self.ending, after[: len(self.ending)]])
            end = len(shared) - len(shared.lstrip())
        return before.removesuffix(self._opening), after[end:]

    def _all_at_once(self, render: Render, messages: list[Message], text: str) -> list[Turn] | None:
        """One more rendering is enough where the template only copies or trims the contents."""
        own = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        try:
            probed = render([_ANSWER if m["role"] == "assistant" else m for m in messages])
        except TemplateFailed:
            return None
        first, *others = probed.split(_PROBE)
        if len(others) != len(own):
            return None
        for change in (str, str.strip):
            parts, size, turns = [first], len(first), []
            for index, after in zip(own, others, strict=True):
                before, content = parts[-1], change(messages[index].get("content") or "")
                head, tail = self._outside(before, after)
                start, size = size - len(before) + len(head), size + len(content) + len(after)
                turns.append(Turn(index, start, size - len(tail)))
                parts += [content, after]
            if "".join(parts) == text:
                return turns
        return None

    def _one_turn(
        self, render: Render, messages: list[Message], index: int, text: str
    ) -> Turn | None:
        # Later messages may depend on this one, as a tool's answer on its call. Then cut them off.
        rests: list[list[Message]] = [messages[index + 1 :], []]
        calls = bool(messages[index].get("tool_calls"))
        for rest in reversed(rests) if calls else rests:
            with suppress(TemplateFailed):
                real = text if rest else render(messages[: index + 1])
                before, *after = render([*messages[:index], _ANSWER, *rest]).split(_PROBE)
                if len(after) != 1:
                    continue
                head, tail = self._outside(before, after[0])
                if calls and not rest and not real.endswith(tail):
                    tail = ""  # the turn stays open for the tool's answer
                # A header may close an empty line of thought, where this message has a real one.
                start = len(head) if real.startswith(head) else len(commonprefix([head, real]))
                end = len(real) - len(tail)
                encloses = len(head) - self._header_length <= start <= end and real.endswith(tail)
                if encloses and text.startswith(real[:end]):
                    return Turn(index, start, end)
        return None

    def _turn_by_turn(self, render: Render, messages: list[Message], text: str) -> Rendered:
        turns: list[Turn] = []
        left_out = None
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            turn = self._one_turn(render, messages, index, text)
            if turn and (not turns or turns[-1].end <= turn.start):
                turns.append(turn)
            elif render([*messages[:index], _ANSWER, *messages[index + 1 :]]) == text:
                left_out = "some of the assistant's messages"
            else:
                raise TemplateFailed(
                    f"the text around message {index} depends on that message, so its tokens "
                    "cannot be told from the others"
                )
        return Rendered(text, turns, left_out)

    def _rendered(self, render: Render, messages: list[Message]) -> Rendered:
        try:
            text = render(messages)
        except TemplateFailed:  # a tool call may have no content, which some templates need
            messages = [{**m, "content": m.get("content") or ""} for m in messages]
            text = render(messages)
        if (turns := self._all_at_once(render, messages, text)) is None:
            return self._turn_by_turn(render, messages, text)
        calls = any(messages[turn.message].get("tool_calls") for turn in turns)
        return Rendered(text, turns, "tool calls" if calls else None)

    def render(self, messages: list[Message], tools: Any, where: str) -> Rendered:
        if not messages:
            return Rendered("", [], None)
        try:
            return self._rendered(partial(self._render, tools=tools), messages)
        except TemplateFailed as error:
            raise TailwhError(
                f"{where} cannot be scored with the {self._name}: {error}\n"
                "Repair that record, or give another template with --chat-template."
            ) from None
