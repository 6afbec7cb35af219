"""Finding the assistant's tokens in a rendered conversation."""

import json
import re

import pytest
from chats import RECORDS, TEMPLATES, chat_tokenizer, expected, said, sequences, turns

from tailwh import TailwhError


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_the_rows_are_the_assistants_tokens(name, kind):
    tokenizer = chat_tokenizer(kind, TEMPLATES[name])
    for record, sequence in zip(RECORDS, sequences(RECORDS, tokenizer), strict=True):
        ids, places = expected(tokenizer, TEMPLATES[name], record)
        assert sequence.ids.tolist() == ids
        assert [at for interval in sequence.intervals for at in range(*interval)] == places
        own = [at for at, m in enumerate(record["messages"]) if m["role"] == "assistant"]
        assert sorted(set(sequence.text_columns()["turn"])) == own


def test_every_spelling_gives_the_same_tokens():
    messages = said("Be brief.", "Hi", "Hello there.", first="system")
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    halves = (slice(3), slice(3, None))
    spellings = [
        {"conversations": [{"from": names[m["role"]], "value": m["content"]} for m in messages]},
        {
            "messages": [
                m | {"content": [{"type": "text", "text": m["content"][h]} for h in halves]}
                for m in messages
            ]
        },
        {"Messages": json.dumps(messages)},
        messages,
    ]
    ids, places = expected(chat_tokenizer(), TEMPLATES["plain"], {"messages": messages})
    for record in spellings:
        (found,) = sequences([record], chat_tokenizer())
        assert (found.ids.tolist(), found.intervals) == (ids, [(places[0], places[-1] + 1)])


def test_a_template_that_reads_only_parts_gets_parts():
    template = TEMPLATES["plain"].replace("m.content", "m.content[0].text")
    (found,) = sequences(RECORDS[:1], chat_tokenizer("bytes", template))
    ids, places = expected(chat_tokenizer(), TEMPLATES["plain"], RECORDS[0])
    assert (found.ids.tolist(), found.intervals) == (ids, [(places[0], places[-1] + 1)])


@pytest.mark.parametrize(
    ("template", "messages", "message"),
    [
        (None, said("a", "b"), "has no chat template"),
        ("{{ messages[0].content }}", said("a", "b"), "exactly once"),
        (turns("{{ m.content }}{{ m.content }}<|end|>"), said("a", "b"), "exactly once"),
        ("{% for", said("a", "b"), "fails"),
        (
            "{{ messages | map(attribute='content') | join | length }}" + TEMPLATES["plain"],
            said("a", "bbb"),
            "Item 0 .* depends on that message",
        ),
        (
            "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
            + TEMPLATES["plain"],
            said("a", "b", "c", first="system"),
            "Item 0 .* No system",
        ),
        (TEMPLATES["plain"], [{"role": "user", "content": [{"type": "image"}]}], "Only text"),
        (TEMPLATES["plain"], [{"content": "a"}], "message 0 has no role"),
        (TEMPLATES["plain"], [{"role": "user", "text": "a"}], "no 'content' or 'value'"),
    ],
    ids=range(9),
)
def test_what_cannot_be_scored_is_refused(template, messages, message):
    with pytest.raises(TailwhError, match=message):
        sequences([{"messages": messages}], chat_tokenizer("bytes", template))


def test_what_the_model_does_not_see_gets_a_notice():
    notices = []
    sequences(RECORDS, chat_tokenizer(), notices.append)
    assert re.search("Item 4 .* no message of the assistant", "\n".join(notices))
    assert re.search("Item 5 .* leaves out tool calls", "\n".join(notices))
