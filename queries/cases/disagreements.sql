-- Question: In which passages do two models differ most?
-- Grain: pair of runs and passage
-- Reading: Surprisal is summed over whole words, in nats, so tokenizers may differ. diff is b − a:
--   a negative one is a passage that run_b predicts better. A list of cases, so it has no intervals.
-- Needs: two runs on the same text
-- Parameter top: How many passages per pair.
-- Parameter length: Words per passage.
-- Table: run_a, run_b, doc, surprisal_a, surprisal_b, diff, passage
CREATE MACRO disagreements(runs := NULL, top := 10, length := 12) AS TABLE
WITH passages AS (
    SELECT run, doc, min(word_pos) AS word_pos, max(word_pos) AS last_word, count(*) AS tokens,
        min(byte_start) AS byte_start, max(byte_end) AS byte_end, -sum(gold_logprob) AS surprisal
    FROM _tokens t
    WHERE _selected(run, runs) AND _require_count(length, 'length', 10000)
    GROUP BY run, doc, t.word_pos // length::INTEGER
    -- Only passages whose words are all whole.
    HAVING count(word) = max(t.word_pos) - min(t.word_pos) + 1
),
texts AS (
    FROM passages JOIN (SELECT run, doc, text_id FROM _documents WHERE _selected(run, runs))
    USING (run, doc)
),
widest AS (
    SELECT a.run AS run_a, b.run AS run_b, unnest(max_by(
        {doc: doc, word_pos: word_pos, byte_start: a.byte_start, byte_end: a.byte_end,
            tokens: a.tokens, surprisal_a: a.surprisal, surprisal_b: b.surprisal},
        abs(b.surprisal - a.surprisal), top::BIGINT
    ), recursive := true)
    FROM texts a JOIN texts b USING (doc, text_id, word_pos, last_word)
    WHERE _comes_before(a.run, b.run, runs) AND _require_count(top, 'top', 100000)
    GROUP BY a.run, b.run
)
SELECT widest.*, surprisal_b - surprisal_a AS diff,
    trim(_excerpt(text, byte_start, byte_end)) AS passage, doubt AS warning
FROM widest
JOIN (FROM _documents WHERE _selected(run, runs)) d ON d.run = run_a AND d.doc = widest.doc
JOIN _differences(runs) USING (run_a, run_b)
ORDER BY run_a, run_b, abs(diff) DESC, widest.doc, word_pos;
