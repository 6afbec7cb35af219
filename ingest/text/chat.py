"""Finds the assistant's turns in a rendered conversation.

Few templates mark them, and searching for a message's text fails where the template changes it.
So the conversation is rendered again with a probe in a message's place. What comes before the
probe, and what comes after the end of its turn, must be in the real text too.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from os.path import commonprefix
from typing import Any, NamedTuple

from tailwh.ingest.text.calls import CallStyle
from tailwh.ingest.text.omissions import PROBE, content_span, left_out, other_span
from tailwh.ingest.text.templates import Message, Template, TemplateFailed
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.hashing import digest

_KEPT_VARIANTS = 64
_ASKED = {"role": "user", "content": "a"}
_ANSWER = {"role": "assistant", "content": PROBE}

Render = Callable[..., str]


class Turn(NamedTuple):
    """A turn says where one of the assistant's messages stands in the rendered text."""

    message: int
    start: int  # in characters
    end: int


class Rendered(NamedTuple):
    """A conversation as the template writes it."""

    text: str
    turns: list[Turn]
    left_out: list[str]  # what the template makes no use of


def _renderer(template: Template, tokenizer: Tokenizer) -> Callable[..., str]:
    """The templates of some multimodal models read a content only as a list of parts."""
    plain = partial(template.render, tokenizer.original)

    def in_parts(messages: list[Message], **settings: Any) -> str:
        parted = [m | {"content": [{"type": "text", "text": m["content"] or ""}]} for m in messages]
        return plain(parted, **settings)

    for render in (plain, in_parts):
        with suppress(TemplateFailed):
            if PROBE in render([_ASKED, _ANSWER]):
                return render
    return plain


class Chat:
    """Renders conversations with one template and tokenizer."""

    def __init__(self, template: Template, tokenizer: Tokenizer) -> None:
        self.template, self._controls = template, tokenizer.control_pattern
        self._tokenizer, self._render = tokenizer, _renderer(template, tokenizer)
        self._calls = CallStyle.of(self._render)
        self._variants: dict[str, Chat] = {}
        self._name = f"chat template of {tokenizer.label}"
        try:
            self.sample = self._render([_ASKED, _ANSWER])
            continued = self._render([_ASKED, _ANSWER, _ASKED])
            unprompted, prompted = (self._render([_ASKED], prompt=p) for p in (False, True))
        except TemplateFailed as error:
            raise TailwhError(f"The {self._name} fails: {error}") from None
        if self.sample.count(PROBE) != 1:
            raise TailwhError(
                f"The {self._name} does not show an assistant's message exactly once, so its "
                "tokens cannot be found. Give another with --chat-template."
            )
        before, _, after = self.sample.partition(PROBE)
        # What the assistant itself writes before its content, such as an empty line of thought.
        self._opening = before[len(before.rstrip(" ")) :]
        if before.startswith(prompted) and prompted != unprompted:
            self._opening = before[len(prompted) :]
        self._header_length = len(prompted) - len(commonprefix([prompted, unprompted]))
        eos = tokenizer.original.eos_token
        self.ending = self._ending(after, continued.partition(PROBE)[2], eos)

    def given(self, variables: dict[str, Any] | None) -> "Chat":
        """Gives a copy with a record's own variables, which may change what surrounds a turn."""
        if not variables:
            return self
        if (key := digest(variables)) not in self._variants:
            if len(self._variants) >= _KEPT_VARIANTS:
                self._variants.clear()
            self._variants[key] = Chat(self.template.given(variables), self._tokenizer)
        return self._variants[key]

    def _ending(self, when_last: str, when_earlier: str, eos: str | None) -> str:
        """Gives what follows an assistant's content, through the token that ends its turn."""
        always = commonprefix([when_last, when_earlier])
        if eos and eos in always:
            return always[: always.index(eos) + len(eos)]
        if control := self._controls.search(when_last):
            return when_last[: control.end()]
        return always.rstrip() or always

    def _outside(self, before: str, after: str) -> tuple[str, str]:
        """Gives what is no part of the turn, of the text before and after the turn's content."""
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
        first, *others = probed.split(PROBE)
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

    def _around(
        self, render: Render, messages: list[Message], index: int
    ) -> tuple[str, str] | None:
        """Gives what comes before and after the turn of a plain answer in this message's place."""
        probed = render([*messages[:index], _ANSWER, *messages[index + 1 :]])
        before, *after = probed.split(PROBE)
        return self._outside(before, after[0]) if len(after) == 1 else None

    def _start(self, head: str, text: str) -> int | None:
        """A header may close an empty line of thought, where this message has a real one."""
        start = len(head) if text.startswith(head) else len(commonprefix([head, text]))
        return start if start >= len(head) - self._header_length else None

    def _last_turn(self, render: Render, messages: list[Message]) -> tuple[str, int, int] | None:
        """Renders a conversation that ends with a turn, and gives that turn's start and end."""
        text, around = render(messages), self._around(render, messages, len(messages) - 1)
        if not around:
            return None
        if (start := self._start(around[0], text)) is None:  # an answer changes what came before
            if not text.startswith(asked := render(messages[:-1], prompt=True)):
                return None
            start = len(asked)
        if text.endswith(around[1]):
            return text, start, len(text) - len(around[1])
        # The turn stays open for a tool's answer.
        return (text, start, len(text)) if messages[-1].get("tool_calls") else None

    def _plain_turn(
        self, render: Render, messages: list[Message], index: int, text: str
    ) -> Turn | None:
        with suppress(TemplateFailed):
            if (around := self._around(render, messages, index)) and text.endswith(around[1]):
                start, end = self._start(around[0], text), len(text) - len(around[1])
                if start is not None and start <= end:
                    return Turn(index, start, end)
        with suppress(TemplateFailed):  # later messages may depend on this one
            if last := self._last_turn(render, messages[: index + 1]):
                alone, start, end = last
                if start <= end and text.startswith(alone[:end]):
                    return Turn(index, start, end)
        return None

    def _start_of_call(
        self, render: Render, messages: list[Message], index: int, text: str
    ) -> int | None:
        """A plain answer in its place cannot be followed by results, nor always by an answer."""
        for skipped in (("tool",), ("tool", "assistant")):
            later = (
                n for n in range(index + 1, len(messages)) if messages[n]["role"] not in skipped
            )
            rest = messages[next(later, len(messages)) :]
            with suppress(TemplateFailed):
                around = self._around(render, [*messages[: index + 1], *rest], index)
                if around and (start := self._start(around[0], text)) is not None:
                    return start
        return None

    def _calling_turn(
        self, render: Render, messages: list[Message], index: int, text: str
    ) -> Turn | None:
        """The tools' answers depend on it, and some templates put them inside its turn."""
        with suppress(TemplateFailed):
            if not (last := self._last_turn(render, messages[: index + 1])):
                return None
            alone, start, end = last
            if start <= end and text.startswith(alone[:end]):
                return Turn(index, start, end)
            # Later messages change it, as by dropping its reasoning, but it still ends alike.
            if (begin := self._start_of_call(render, messages, index, text)) is None:
                return None
            others = (
                other_span(render, messages, n, text) for n in range(index + 1, len(messages))
            )
            stop = next(filter(None, others), (len(text), 0))[0]
            own = text[begin:stop]
            first = bisect_left(range(start, end), True, key=lambda at: alone[at:end] in own)
            if ending := alone[start + first : end]:
                return Turn(index, begin, begin + own.index(ending) + len(ending))
        return None

    def _after_results(
        self, render: Render, messages: list[Message], turn: Turn, text: str
    ) -> list[Turn]:
        """Some templates put a calling message's content after the tools' answers."""
        calls = messages[turn.message].get("tool_calls")
        span = calls and content_span(render, messages, turn.message, text)
        if not span or not turn.end <= span[0] < span[1]:
            return []
        ending = self.ending if text.startswith(self.ending, span[1]) else ""
        return [Turn(turn.message, span[0], span[1] + len(ending))]

    def _turn_by_turn(self, render: Render, messages: list[Message], text: str) -> list[Turn]:
        turns: list[Turn] = []
        foreign = [other_span(render, messages, index, text) for index in range(len(messages))]
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            finders = [self._calling_turn] * bool(message.get("tool_calls")) + [self._plain_turn]
            found = (find(render, messages, index, text) for find in finders)
            earliest = turns[-1].end if turns else 0
            fitting = (
                turn
                for turn in found
                if turn and earliest <= turn.start
                if not any(span and span[0] < turn.end and turn.start < span[1] for span in foreign)
            )
            if turn := next(fitting, None):
                turns += [turn, *self._after_results(render, messages, turn, text)]
            elif render([*messages[:index], _ANSWER, *messages[index + 1 :]]) != text:
                raise TemplateFailed(
                    f"the text around message {index} depends on that message, so its tokens "
                    "cannot be told from the others"
                )
        return turns

    @contextmanager
    def _blaming(self, where: str) -> Iterator[None]:
        try:
            yield
        except TemplateFailed as error:
            raise TailwhError(
                f"{where} cannot be scored with the {self._name}: {error}\n"
                "Repair that record, or give another template with --chat-template."
            ) from None

    def render(self, messages: list[Message], tools: Any, where: str) -> Rendered:
        if not messages:
            return Rendered("", [], [])
        render, messages = partial(self._render, tools=tools), list(map(self._calls.fit, messages))
        with self._blaming(where):
            text = render(messages)
            turns = self._all_at_once(render, messages, text)
            if turns is None:
                turns = self._turn_by_turn(render, messages, text)
        return Rendered(text, turns, left_out(self._render, messages, tools, text))

    def prompt(self, messages: list[Message], tools: Any, where: str) -> Rendered:
        """Gives the text that asks the assistant to speak next."""
        asking, messages = partial(self._render, prompt=True), list(map(self._calls.fit, messages))
        with self._blaming(where):
            text = asking(messages, tools=tools)
        return Rendered(text, [], left_out(asking, messages, tools, text))
