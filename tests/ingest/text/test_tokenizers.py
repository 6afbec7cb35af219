"""The model sees the tokens that it should, whatever its tokenizer's habits."""

import gc
import string

import pyarrow as pa
import pytest
import tiny
import transformers
from scipy.special import log_softmax
from support import contents
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tailwh.ingest.text import tokenizer as ours
from tailwh.ingest.text.options import TextOptions
from tailwh.ingest.text.sequences import to_sequences
from tailwh.ingest.text.windows import choose_windowing
from tailwh.ingest.types import Document

TEXT = "the name is bound in the block"
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}


def wrap(backend, **tokens):
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens)


def copy_of(tokenizer):
    return Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())


def with_template(template):
    backend = copy_of(tiny.sentencepiece_tokenizer())
    special = [("<s>", 1), ("</s>", 2)]
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=special)
    return wrap(backend, **NAMED)


def sequence(tokenizer, text, notify=print, **options):
    wrapped = ours.Tokenizer(tokenizer, "tiny")
    windowing = choose_windowing(wrapped, 64, TextOptions(**options), notify)
    return to_sequences([Document(text, None, "{}")], wrapped, windowing, notify)[0]


@pytest.mark.parametrize(
    ("template", "options", "prefix"),
    [
        ("</s> $A", {}, [2]),  # as XGLM's
        ("</s> <s> $A </s>", {}, [2, 1]),
        ("$A", {"bos_every_window": True}, [1]),
    ],
)
@pytest.mark.slow
def test_the_prefix_begins_every_window(template, options, prefix, wh):
    model, tokenizer = tiny.make_model(), with_template(template)
    wh.ingest(model, [TEXT], tokenizer=tokenizer, context=8, **options)
    rows, ids = contents(wh, "tokens"), tiny.encode(tokenizer, TEXT)
    assert rows["token_id"].to_list() == ids
    for pos, context, logprob in rows.select("pos", "context", "gold_logprob").rows():
        seen = prefix + ids[pos - context + len(prefix) : pos]
        *_, (logits, _) = tiny.own_logits(model, [*seen, 0], 8, 8)
        assert logprob == pytest.approx(log_softmax(logits)[ids[pos]], abs=1e-3)
    assert rows["context"].max() == 8 < len(ids)


def test_saved_dropout_truncation_and_padding_are_ignored():
    backend = copy_of(tiny.byte_tokenizer())
    backend.model.dropout = 0.5
    backend.enable_truncation(4)
    backend.enable_padding(length=900)
    found = sequence(wrap(backend, eos_token="<|endoftext|>"), tiny.PROSE[:500])
    assert found.ids[1:].tolist() == tiny.encode(tiny.byte_tokenizer(), tiny.PROSE[:500])


def unigram():
    pieces = [(piece, 0.0) for piece in ("<unk>", "<s>", "</s>")]
    backend = Tokenizer(models.Unigram(pieces + [(c, -3.0) for c in "▁</>abs"], unk_id=0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    return wrap(backend, **NAMED, unk_token="<unk>")


def test_a_unigram_tokenizer_reads_a_special_string_as_text():
    tokenizer = unigram()
    assert tokenizer.convert_ids_to_tokens(sequence(tokenizer, "a</s>").ids[1:]) == [*"▁a</s>"]
    assert sequence(tokenizer, "a</s>", special_tokens=True).ids[-1] == 2


def letters_only():
    vocabulary = {piece: at for at, piece in enumerate(["<s>", *string.ascii_lowercase, " ", "ab"])}
    return wrap(Tokenizer(models.BPE(vocabulary, [("a", "b")])), bos_token="<s>")


@pytest.mark.parametrize("make", [letters_only, unigram])
def test_what_the_tokenizer_drops_is_not_counted_as_scored(make):
    text, notices = "ab 日本語のテキストです ba", []
    columns = sequence(make(), text, notices.append).text_columns()
    spans = zip(columns["byte_start"], columns["byte_end"], strict=True)
    assert b"".join(text.encode()[start:end] for start, end in spans) == b"ab  ba"
    assert columns["word"].drop_null().to_pylist() == ["ab", "ba"]
    assert len(notices) == 1
    assert "'日'" in notices[0]


def test_a_tokenizer_that_changes_the_text_says_so():
    backend, notices = copy_of(tiny.byte_tokenizer()), []
    backend.normalizer = normalizers.Lowercase()
    sequence(wrap(backend, eos_token="<|endoftext|>"), "the Name", notices.append)
    assert "'Name' becomes 'name'" in notices[0]


@pytest.mark.parametrize("make", [tiny.byte_tokenizer, tiny.sentencepiece_tokenizer])
@pytest.mark.slow
def test_a_text_with_no_space_takes_linear_memory(make):
    text, original = "xé" * 30_000, pa.default_memory_pool()
    pool = pa.proxy_memory_pool(original)
    pa.set_memory_pool(pool)
    try:
        words = sequence(make(), text).text_columns()["word"].drop_null().to_pylist()
    finally:
        pa.set_memory_pool(original)
        gc.collect()  # nothing may outlive its pool
    assert words == [text]
    assert 0 < pool.max_memory() < 100 * len(text)
