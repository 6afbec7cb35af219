-- Question: In which passages do two models differ most?
-- Grain: pair of runs and passage
-- Reading: Surprisal is summed over whole words, in nats, so tokenizers may differ. diff is b − a:
--   a negative one is a passage that run_b predicts better. A list of cases, so it has no intervals.
--   where keeps a passage if a token of its first word in run_a meets it.
-- Formula: The passages with the largest difference in Σ −ln g.
-- Needs: two runs on the same text
-- Parameter top: How many passages per pair.
-- Parameter length: Words per passage.
-- Imported: yes
-- Table: run_a, run_b, doc, pos, surprisal_a, surprisal_b, diff, passage
-- Section: 25.2 Cases to look at
CREATE MACRO disagreements(runs := NULL, top := 10, length := 12, "where" := NULL) AS TABLE
WITH passages AS (
    SELECT run, doc, min(word_pos) AS word_pos, max(word_pos) AS last_word, count(*) AS tokens, min(pos) AS pos,
        min(byte_start) AS byte_start, max(byte_end) AS byte_end, -sum(gold_logprob) AS surprisal, max(context) AS longest
    FROM _tokens t
    WHERE _selected(run, runs) AND _require_count(length, 'length', 10000)
    GROUP BY run, doc, t.word_pos // length::INTEGER
    -- Only passages whose words are all whole.
    HAVING count(word) = max(t.word_pos) - min(t.word_pos) + 1
),
texts AS (
    FROM passages JOIN _texts_of(runs) USING (run, doc)
    WHERE NOT is_cut OR last_word - word_pos + 1 = length::INTEGER -- so none that a token limit cut short
),
firsts AS (FROM _picked('texts', runs, "where", keys := 'run, doc, word_pos')),
compared AS NOT MATERIALIZED (
    SELECT a.run AS run_a, b.run AS run_b, doc, word_pos, a.byte_start, a.byte_end, a.tokens, a.pos,
        a.surprisal AS surprisal_a, b.surprisal AS surprisal_b, a.longest AS longest_a, b.longest AS longest_b
    FROM firsts a JOIN texts b USING (doc, text_id, word_pos, last_word)
    WHERE _comes_before(a.run, b.run, runs) AND _require_count(top, 'top', 100000) AND NOT isnan(b.surprisal - a.surprisal)
),
lists AS (
    SELECT run_a, run_b, max(longest_a) AS longest_a, max(longest_b) AS longest_b, max_by(
        struct_pack(doc, word_pos, byte_start, byte_end, tokens, surprisal_a, surprisal_b, pos),
        _tie_broken(abs(surprisal_b - surprisal_a), doc, word_pos), top::BIGINT
    ) AS cases
    FROM compared GROUP BY run_a, run_b
),
widest AS (SELECT run_a, run_b, unnest(cases, recursive := true) FROM lists)
SELECT widest.* EXCLUDE (pos), surprisal_b - surprisal_a AS diff,
    trim(_excerpt(text, byte_start, byte_end)) AS passage, doubt AS warning, pos
FROM widest
JOIN (FROM _documents WHERE _selected(run, runs)) d ON d.run = run_a AND d.doc = widest.doc
JOIN _differences('lists') USING (run_a, run_b)
ORDER BY run_a, run_b, abs(diff) DESC, widest.doc, word_pos;
