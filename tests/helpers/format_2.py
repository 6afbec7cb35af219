"""The jobs behind tests/fixtures/format-2. Its release ran them; later ones must extend them."""

import json
from pathlib import Path

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|endoftext|>{% endfor %}"
CHATS = [
    {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}], "n": n}
    for n, (q, a) in enumerate([("Hi", "Yes?"), ("Tea?", "Café, please."), ("Bye", "So long")])
]
PROMPTS = ["Once upon", "", "It was é late", "Then"]
VIEWS = ("runs", "documents", "tokens", "words", "pairs", "spectra", "vocabulary", "steps", "mine")


def mine(logprobs, gold):
    return {"first": logprobs[:, 1], "is_space": gold == 221}


def run_jobs(wh, models, *, longer):
    """In the working folder, with the models of format-1-inputs. Returns the runs' names."""
    pupil, teacher = (str(Path(models, name)) for name in ("pupil", "teacher"))
    # The spaces are not stored, and make a corpus large enough for partitions.
    lines = (f'{{"text": {json.dumps(f"Part {n}.")}{" " * 3_500_000}}}\n' for n in range(6))
    Path("large.jsonl").write_text("".join(lines))
    Path("chat.jinja").write_text(TEMPLATE)
    limit = None if longer else 26
    kept = {"keep": ["spectrum", "states"], "label": {"step": 1}}
    runs = wh.ingest([pupil, teacher], "large.jsonl", max_tokens=limit, **kept)
    wh.pair(*runs)
    wh.derive("mine", runs[0], mine)
    options = {"chat_template": "chat.jinja", "name": "chats", "max_tokens": limit and 9}
    runs += wh.ingest(pupil, CHATS, oracle=teacher, keep="none", **options)
    options = {"prompt_tokens": 4, "new_tokens": 3, "samples": 2, "max_prompts": limit and 3}
    return runs + wh.generate(pupil, PROMPTS, sampler="top_p=0.9", judge=teacher, **options)
