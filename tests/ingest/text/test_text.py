"""Spans, words and prompts."""

import random
from itertools import pairwise

import pytest
import tiny
from support import contents

from tailwh.ingest.text import spans
from tailwh.ingest.text.tokenizer import Tokenizer

TEXTS = [
    "né 🙂🙂 日本語 ok",
    "🙂",
    "  two\r\n\r\nlines\u00a0here\t ",
    " ",
    "e\u0301 a\0b <s>",
    "the end",
]
TOKENIZERS = {
    "bytes": tiny.byte_tokenizer,
    "sentencepiece": tiny.sentencepiece_tokenizer,
    "normalising": lambda: tiny.byte_tokenizer(nfc=True),
}


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.slow
def test_spans_tile_the_text_and_words_are_its_words(kind, wh):
    wh.ingest(tiny.make_model(), TEXTS, tokenizer=TOKENIZERS[kind]())
    assert contents(wh, "documents")["text"].to_list() == TEXTS
    for doc, text in enumerate(TEXTS):
        tokens, data = contents(wh, "tokens", f"doc = {doc}"), text.encode()
        bounds = [0, *tokens["byte_end"]]
        assert tokens["byte_start"].to_list() == bounds[:-1]
        assert bounds == sorted(bounds)
        assert bounds[-1] == len(data)
        if kind != "normalising" or doc != 4:
            pieces = [data[a:b].decode(errors="replace") for a, b in pairwise(bounds)]
            # SentencePiece puts a space before the text, which has no bytes in it.
            assert pieces[1:] == tokens["token"].to_list()[1:]
            assert pieces[0].strip() == tokens["token"][0].strip()
        words = wh.sql(f"FROM words WHERE doc = {doc} ORDER BY word_pos")
        assert words["word"].to_list() == (text.split() or [""])
        assert words["surprisal"].sum() == pytest.approx(-tokens["gold_logprob"].sum())


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_tokens_placed_by_their_lengths_lie_where_the_tokenizers_offsets_say(kind):
    tokenizer, rng = Tokenizer(TOKENIZERS[kind](), "tiny"), random.Random(0)
    pieces = [*"a \n\u00a0\u3000🙂日é\x85", "the", "e\u0301", "<|endoftext|>"]
    strings = ["".join(rng.choices(pieces, k=rng.randint(0, 12))) for _ in range(300)]

    def placed(place, strings):
        encoder, texts = tokenizer.plain, spans.Texts(strings)
        found = place(tokenizer, encoder, texts, *encoder.ids(strings))
        assert found.unseen is None
        return (found.ends - found.starts).tolist()

    one_by_one = [length for text in strings for length in placed(spans.place, [text])]
    assert one_by_one == placed(spans.place_by_offsets, strings) == placed(spans.place, strings)


def test_a_word_that_is_partly_scored_has_no_text(wh, small):
    wh.ingest(small, ["xqz xqz xqz"], bos=False, max_tokens=8)
    assert wh.sql("SELECT word FROM words ORDER BY word_pos")["word"].to_list() == [
        None,
        "xqz",
        None,
    ]


def test_a_prompt_is_context_only(wh, small):
    prompt, text = tiny.PROSE[:300].rsplit(" ", 1)[0], " the name is bound"
    records = [
        {"q": prompt, "text": text},
        {"q": prompt + " ", "text": text[1:]},
        {"q": "x", "text": ""},
    ]
    wh.ingest(small, records, prompt_field="q", name="prompted")
    wh.ingest(small, [prompt + text], name="whole")
    tail = contents(wh, "tokens", f"run = 'whole' AND byte_start >= {len(prompt.encode())}")
    for doc in (0, 1):
        rows = contents(wh, "tokens", f"run = 'prompted' AND doc = {doc}")
        assert rows["pos"].to_list() == list(range(len(tail)))
        assert rows["context"].to_list() == tail["context"].to_list()
        assert rows["gold_logprob"].to_list() == pytest.approx(
            tail["gold_logprob"].to_list(), abs=1e-4
        )
        assert (rows["byte_start"][0], rows["byte_end"][-1]) == (0, len(text) - doc)
    stored = contents(wh, "documents", "run = 'prompted'").select("prompt", "tokens", "meta")
    assert stored.rows() == [
        (prompt, len(tail), "{}"),
        (prompt + " ", len(tail), "{}"),
        ("x", 0, "{}"),
    ]
