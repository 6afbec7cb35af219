"""The view `words`."""

from tailwh.warehouse.declaring import DOC, RUN, Column

WORDS = [
    RUN,
    DOC,
    Column("word_pos", "INTEGER", "The word's position in the document, from 0"),
    Column("word", "VARCHAR", "The word; NULL if only some of its tokens were scored"),
    Column("byte_start", "INTEGER", "Where its tokens start, whitespace before it included"),
    Column("byte_end", "INTEGER", "Where its tokens end, exclusive"),
    Column("tokens", "BIGINT", "How many tokens it has"),
    Column("surprisal", "DOUBLE", "−Σ gold_logprob over them, in nats"),
]

WORDS_VIEW = """VIEW words AS
    SELECT run, doc, word_pos,
        any_value(word) AS word, min(byte_start) AS byte_start, max(byte_end) AS byte_end,
        count(*) AS tokens, -sum(gold_logprob) AS surprisal
    FROM _tokens GROUP BY run, doc, word_pos"""
