"""The analyses that align or quote the text."""

import numpy as np
import pytest
import tiny
from simulator import write_run

approx = pytest.approx


def test_comparing_across_tokenizers_uses_only_the_bytes_that_both_scored(wh, folder, capsys):
    texts, starts = ["a" * 12, "b" * 12], np.array([0, 4, 8, 0, 4, 8])
    write_run(folder, "bytes", [12, 6], {"gold_logprob": -np.log(2)}, texts=texts)
    wide = {"gold_logprob": -12 * np.log(2), "byte_start": starts, "byte_end": starts + 4}
    write_run(folder, "wide", [3, 3], wide, texts=texts, tokenizer_id="other", stride=4)
    write_run(folder, "unrelated", [3, 3], wide, texts=["c" * 12, "d" * 12])
    (row,) = (
        wh.query("compare_models").select("metric", "tokens", "mean_a", "mean_b", "diff").rows()
    )
    assert row == ("bits_per_byte", 18, approx(1), approx(3), approx(2))
    assert "windows of bytes (context 8, stride 8" in capsys.readouterr().err


def test_disagreements_and_errors_quote_the_text(wh):
    texts = ["é " + text for text in tiny.sentences(4)]
    for size in (400, 300):
        wh.ingest(tiny.make_model(), texts, tokenizer=tiny.byte_tokenizer(size), name=str(size))
    row = wh.query("disagreements", length=5).row(0, named=True)
    passages = wh.sql("""
        SELECT doc, word_pos // 5, sum(if(run = '400', surprisal, -surprisal)) AS diff
        FROM words GROUP BY ALL ORDER BY abs(diff) DESC""")
    doc, index, diff = passages.row(0)
    assert (row["passage"], row["diff"]) == (
        " ".join(texts[doc].split()[5 * index :][:5]),
        approx(diff),
    )
    for error in wh.query("confident_errors").rows(named=True):
        assert error["preceding"] + error["token"].strip("\ufffd") in texts[error["doc"]]
