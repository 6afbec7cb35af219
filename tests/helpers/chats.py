"""Conversations and templates, which mark the assistant's text for transformers but not tailwh."""

import copy
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tiny

from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.text.fitting import fit_windowings
from tailwh.ingest.text.options import TextOptions
from tailwh.ingest.text.sequences import to_sequences
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import choose_windowing

EACH = "{% for m in messages %}"
OWN = "{% if m.role == 'assistant' %}"
OTHER = "{% else %}{{ '<|start|>' + m.role + '\n' + m.content + '<|end|>\n' }}{% endif %}"
HEADER = "{{ '<|start|>assistant\n' }}"
ASK = "{% if add_generation_prompt %}" + HEADER + "{% endif %}"
ANSWER = "m.content.split('</think>')[-1].lstrip()"
CALLS = (
    "{% for c in m.tool_calls or [] %}"
    "{{ '<call>' + c.function.name + (c.function.arguments | tojson) + '</call>' }}{% endfor %}"
)
TOOLS = "{% if tools %}{{ '<|start|>tools\n' + (tools | tojson) + '<|end|>\n' }}{% endif %}"


def turns(assistant):
    return f"{TOOLS}{EACH}{OWN}{HEADER}⟦{assistant}⟧{{{{ '\n' }}}}{OTHER}{{% endfor %}}{ASK}"


TEMPLATES = {
    "plain": turns("{{ m.content }}<|end|>"),
    "trims": turns("{{ m.content | trim }}<|end|>"),
    "calls tools": turns("{{ m.content or '' }}" + CALLS + "<|end|>"),
    "ends a call differently": turns(
        "{% if m.tool_calls %}" + CALLS + "<|wait|>{% else %}{{ m.content }}<|end|>{% endif %}"
    ),
    "drops all reasoning": turns("{{ " + ANSWER + " }}<|end|>"),
    "drops earlier reasoning": turns(
        "{% if loop.last %}{{ '<think>' + (m.reasoning_content or '') + '</think>' }}{% endif %}"
        "{{ " + ANSWER + " }}" + CALLS + "<|end|>"
    ),
    "closes an empty thought in its header": (
        f"{EACH}{OWN}{HEADER}<think>"
        "{% if m.reasoning_content %}⟦{{ m.reasoning_content }}</think>⟧"
        "{% else %}</think>{% endif %}"
        f"⟦{{{{ m.content }}}}<|end|>⟧{OTHER}{{% endfor %}}"
        "{% if add_generation_prompt %}" + HEADER + "<think></think>{% endif %}"
    ),
    "puts a tool's answer inside the turn": (
        EACH + OWN + "{% if loop.previtem.role != 'tool' %}" + HEADER + "{% endif %}"
        "{% if m.tool_calls %}⟦" + CALLS + "<|wait|>⟧"
        "{% if loop.nextitem %}{{ loop.nextitem.content }}<|wait|>{% endif %}"
        "{% else %}⟦{{ m.content }}<|end|>⟧{{ '\n' }}{% endif %}"
        "{% elif m.role == 'tool' %}" + OTHER + "{% endfor %}" + ASK
    ),
    "shortens earlier turns": turns("{{ m.content if loop.last else m.content[:6] }}<|end|>"),
    "ends the last turn differently": turns(
        "{{ m.content }}{{ '<|wait|>' if loop.last else '<|end|>' }}"
    ),
    "closes with the end of text": turns("{{ m.content }}<|end|>")
    + "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}",
    "moves the system message": (
        "{{ bos_token }}{% set users = messages | selectattr('role', 'eq', 'user') | list %}"
        + EACH
        + OWN
        + "⟦{{ ' ' + m.content | trim + eos_token }}⟧{% elif m.role != 'system' %}[INST] "
        "{% if m is sameas users[-1] and messages[0].role == 'system' %}"
        "{{ messages[0].content + '\n\n' }}{% endif %}"
        "{{ m.content }} [/INST]{% endif %}{% endfor %}"
    ),
}


def said(*contents, first="user"):
    roles = [first, *["assistant", "user"][first != "user" :], *["assistant", "user"] * 9]
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": None}}}
RECORDS = [
    {"messages": said("Hi", "Hello there.")},
    {"messages": said("Be brief.", "yes", "yes", "assistant", "né 🙂 assistant ", first="system")},
    {"messages": said("Why?", "<think>Hm.</think> Because", "So?", "<think>Ah.</think>So it is.")},
    {"messages": said("Say nothing", "", "Thanks", "Welcome", "Bye")},
    {"messages": said("Unanswered")},
    {
        "tools": [{"type": "function", "function": {"name": "add"}}],
        "messages": [
            {"role": "user", "content": "Add"},
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "1"},
            {"role": "assistant", "content": "One.", "reasoning_content": "Easy."},
        ],
    },
]


def unmarked(template):
    return re.sub("[⟦⟧]", "", template)


@cache
def chat_tokenizer(kind="bytes", template=TEMPLATES["plain"]):
    base = tiny.byte_tokenizer() if kind == "bytes" else tiny.sentencepiece_tokenizer()
    tokenizer = copy.deepcopy(base)
    tokenizer.add_tokens(["<|start|>", "<|end|>", "<|wait|>"], special_tokens=True)
    tokenizer.chat_template = template and unmarked(template)
    return tokenizer


def chat_model(seed=0, vocab_size=403):
    return tiny.make_model(
        seed=seed, **tiny.SIZE, vocab_size=vocab_size, max_position_embeddings=256
    )


def expected(tokenizer, template, record):
    """The ids, and the places of the assistant's."""
    marked = template.replace("⟦", "{% generation %}").replace("⟧", "{% endgeneration %}")
    found = tokenizer.apply_chat_template(
        record["messages"],
        tools=record.get("tools"),
        chat_template=marked,
        return_dict=True,
        return_assistant_tokens_mask=True,
    )
    replies = any(message["role"] == "assistant" for message in record["messages"])
    if replies and not any(found["assistant_masks"]):
        pytest.skip("transformers 5.0 gives no mask where a reply begins with a trimmed space")
    return found["input_ids"], np.flatnonzero(found["assistant_masks"]).tolist()


def sequences(records, tokenizer, notify=print):
    corpus, options = open_corpus(records, ReadOptions(), notify), TextOptions()
    ours = Tokenizer(tokenizer, "tiny")
    side = ours, replace(choose_windowing(ours, 64, options, notify), vocab_size=ours.size)
    (windowing,) = fit_windowings([side], corpus, options, notify, together=False)
    return to_sequences(list(corpus), ours, windowing, notify)
