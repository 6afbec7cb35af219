"""Conversations. Templates mark the assistant's text for transformers, but not for tailwh."""

import copy
import json
import re
from functools import cache

import numpy as np
import pytest
import tiny
import torch
import transformers
from scipy.special import log_softmax
from support import ROOT, contents

from tailwh import TailwhError
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.text.fitting import Reader, fit_to_corpus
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
    reader = Reader(ours, choose_windowing(ours, 64, options, notify), ours.size)
    (windowing,) = fit_to_corpus([reader], corpus, options, notify, together=False)
    return to_sequences(list(corpus), ours, windowing, notify)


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


def assert_agrees(wh, model, tokenizer, template, records, context=256, stride=256, pinned=False):
    for doc, record in enumerate(records):
        ids, places = expected(tokenizer, template, record)
        rows = contents(wh, "tokens", f"doc = {doc}")
        own = list(tiny.own_logits(model, ids, context, stride, pinned))
        assert rows["token_id"].to_list() == [ids[at] for at in places]
        assert rows["context"].to_list() == [own[at - 1][1] for at in places]
        logprobs = [log_softmax(own[at - 1][0])[ids[at]] for at in places]
        assert rows["gold_logprob"].to_list() == pytest.approx(logprobs, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "name", "context", "stride"),
    [
        ("bytes", "calls tools", 256, 256),
        ("bytes", "drops earlier reasoning", 16, 5),
        ("sentencepiece", "moves the system message", 16, 15),
    ],
)
def test_scores_agree_with_the_models_forward_pass(kind, name, context, stride, wh):
    model, tokenizer = chat_model(), chat_tokenizer(kind, TEMPLATES[name])
    wh.ingest(model, RECORDS, tokenizer=tokenizer, context=context, stride=stride)
    pinned = kind == "sentencepiece"
    assert_agrees(wh, model, tokenizer, TEMPLATES[name], RECORDS, context, stride, pinned)


@pytest.mark.slow
def test_the_real_template_of_smollm2(wh):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = chat_model(vocab_size=len(tokenizer))
    records = [*RECORDS[:4], {"messages": said("Code?", "\n\n  x = 1\n")}]
    wh.ingest(model, records, tokenizer=tokenizer)
    for doc, record in enumerate(records):
        messages, rows = record["messages"], contents(wh, "tokens", f"doc = {doc}")
        ids = tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
        with torch.no_grad():
            logprobs = model(torch.tensor([ids])).logits[0].log_softmax(1)
        places = []
        for turn in (at for at, m in enumerate(messages) if m["role"] == "assistant"):
            asked = tokenizer.apply_chat_template(
                messages[:turn], add_generation_prompt=True, return_dict=True
            )["input_ids"]
            # A token that joins the header's line break to the answer's is the assistant's.
            first = len(asked) - (ids[: len(asked)] != asked)
            places += [(turn, at) for at in range(first, ids.index(2, first) + 1)]
        assert rows.select("turn", "token_id").rows() == [(turn, ids[at]) for turn, at in places]
        theirs = [logprobs[at - 1, ids[at]].item() for _, at in places]
        assert rows["gold_logprob"].to_list() == pytest.approx(theirs, abs=1e-3)


def test_text_is_the_rendered_conversation_and_spans_lie_in_it(wh):
    tokenizer, record = chat_tokenizer(), RECORDS[1]
    (run,) = wh.ingest(chat_model(), [record | {"id": 7}], tokenizer=tokenizer)
    document = contents(wh, "documents").row(0, named=True)
    text = tokenizer.apply_chat_template(record["messages"], tokenize=False)
    assert (document["text"], document["bytes"]) == (text, len(text.encode()))
    assert (json.loads(document["source"]), json.loads(document["meta"])) == (record, {"id": 7})
    spans = wh.sql("SELECT turn, min(byte_start), max(byte_end) FROM tokens GROUP BY 1 ORDER BY 1")
    assert [(turn, text.encode()[low:high].decode()) for turn, low, high in spans.rows()] == [
        (2, "yes<|end|>"),
        (4, "né 🙂 assistant <|end|>"),
    ]
    words = wh.words(run)
    assert words["word"].to_list() == ["yes", "<|end|>", "né", "🙂", "assistant", "<|end|>"]
    assert words["corrected_surprisal"].is_null().equals(words["word"] == "<|end|>")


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


def test_conversations_with_no_answer_leave_no_run(wh, cli):
    with pytest.raises(TailwhError, match="no tokens to score"):
        wh.ingest(chat_model(), RECORDS[4:5], tokenizer=chat_tokenizer())
    assert "No runs" in cli("runs").err


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    base = tiny.save(folder / "base", chat_model(1), chat_tokenizer("bytes", None))
    return base, tiny.save(folder / "tuned", chat_model(), chat_tokenizer())


@pytest.mark.slow
def test_a_base_model_against_its_tuned_version(models, wh, cli, tmp_path):
    base, tuned = models
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    (tmp_path / "t.jinja").write_text(unmarked(TEMPLATES["plain"]))
    common = ["ingest", "--corpus", "c.jsonl", "--context", 32, "--model", base]
    assert "gets that of" in cli(*common, "--oracle", tuned).err
    together = contents(wh, "pairs")
    ours, theirs = (contents(wh, "tokens", f"run = '{name}-c'") for name in ("base", "tuned"))
    assert together["gold_logprob"].to_list() == pytest.approx(ours["gold_logprob"], abs=1e-4)
    assert together["oracle_entropy"].to_list() == pytest.approx(theirs["entropy"], abs=1e-4)

    assert not cli(*common, "--chat-template", "t.jinja", "--name", "alone").status
    wh.pair("alone", "tuned-c")
    later = contents(wh, "pairs", "run = 'alone'")
    assert later["kl"].to_list() == pytest.approx(together["kl"], abs=1e-4)

    compared = wh.query("compare_models", runs=["base-c", "tuned-c"], by="turn")
    row = compared.filter(metric="entropy", subset="3").row(0, named=True)
    gain = (theirs["entropy"] - ours["entropy"]).filter(ours["turn"] == 3)
    assert (row["tokens"], row["diff"]) == (len(gain), pytest.approx(gain.mean(), abs=1e-5))

    shown = cli("show", "tuned-c", 0, "--cut", "top_p=1e-9").out
    assert shown.startswith("<|start|>user↵\nHi<|end|>↵\n<|start|>assistant↵\n⟦H")


@pytest.mark.slow
def test_the_cookbooks_recipes(models, wh):
    base, tuned = models
    page = (ROOT / "docs/cookbook.md").read_text()
    for real, stand_in in {
        "HuggingFaceTB/SmolLM2-135M-Instruct": tuned,
        "HuggingFaceTB/SmolLM2-135M": base,
        "distilbert/distilgpt2": base,
        "docs/guides/data": f"{ROOT}/docs/guides/data",
    }.items():
        page = page.replace(real, stand_in)

    def cook(title):
        made = {}
        exec(re.search(f"## {title}.*?```python\n(.*?)```", page, re.DOTALL)[1], made)
        return made, [contents(wh, "tokens", f"run = '{run}'") for run in made["runs"]]

    made, (ours, theirs) = cook("A base model against")
    gains = [(theirs["entropy"] - ours["entropy"]).filter(ours["turn"] == n) for n in (1, 3)]
    assert made["result"]["diff"].to_list() == pytest.approx([g.mean() for g in gains], abs=1e-5)

    made, (rows,) = cook("Score the ids")
    assert rows["token_id"].to_list() == torch.cat([s["ids"] for s in made["samples"]]).tolist()
    assert rows["context"][0] == made["start"]["input_ids"].shape[1]

    made, (rows,) = cook("Surprisal beside")
    assert made["result"].select(made["times"].columns).equals(made["times"])
    assert made["result"]["surprisal"].sum() == pytest.approx(
        -rows["gold_logprob"].sum() / np.log(2)
    )
    assert made["result"]["previous"].is_null().to_list() == [True, False, False, True, False]
