-- Question: Which passages does one model predict much better than the other?
-- Grain: pair of runs and passage
-- Reading: Each row is a passage of whole words, so the two models may have different tokenizers.
--   surprisal_a and surprisal_b are the passage's total surprisal in each run, in nats. diff is the
--   second minus the first, so it is negative where run_b predicts the passage better. These are
--   single cases, so they have no intervals. For single tokens, see worst_positions.
-- Formula: The passages are those with the largest difference in Σ −ln g. The parameter where keeps
--   a passage if a token of its first word, in run_a, meets the condition.
-- Needs: two runs on the same text (runs with twins)
-- Parameter top = 10: How many passages to list for each two runs.
-- Check top: a whole number from 1 to 100000
-- Parameter length = 12: The number of words in a passage.
-- Check length: a whole number from 1 to 10000
-- Imported: yes
-- Output columns: run_a, run_b, doc, word_pos, byte_start, byte_end, tokens, surprisal_a,
--   surprisal_b, diff, passage, warning, pos
-- Table: run_a, run_b, doc, pos, surprisal_a, surprisal_b, diff, passage
-- Section: 25.2 Cases to look at
WITH separators AS ( -- the words of a separator are not counted
    SELECT run, doc, len(hashed_words(excerpt(text, 0, lead_bytes) || 'x')) - 1 AS skipped
    FROM stored('documents') WHERE lead_bytes > 0
),
counted AS NOT MATERIALIZED (
    SELECT *, word_pos - coalesce(skipped, 0) AS number
    FROM stored('tokens') LEFT JOIN separators USING (run, doc)
),
passages AS (
    SELECT run, doc, min(word_pos) AS word_pos, min(number) AS first_word, max(number) AS last_word,
        count(*) AS tokens, min(pos) AS pos, min(byte_start) AS byte_start,
        max(byte_end) AS byte_end, -sum(gold_logprob) AS surprisal, max(context) AS longest
    FROM counted WHERE number >= 0 GROUP BY run, doc, number // $length::INTEGER
    HAVING count(word) = last_word - first_word + 1 -- all of its words are whole
),
texts AS (
    SELECT passages.*, content_id, place
    FROM passages JOIN stored('documents') USING (run, doc) JOIN chosen_runs() USING (run)
    WHERE NOT is_cut OR last_word - first_word + 1 = $length -- none that a token limit cut short
),
compared AS NOT MATERIALIZED (
    SELECT a.run AS run_a, b.run AS run_b, doc, a.word_pos, a.byte_start, a.byte_end, a.tokens,
        a.pos, a.surprisal AS surprisal_a, b.surprisal AS surprisal_b,
        surprisal_b - surprisal_a AS diff, a.longest AS longest_a, b.longest AS longest_b
    FROM picked('texts', keys := 'run, doc, word_pos') a
    JOIN texts b USING (doc, content_id, first_word, last_word)
    WHERE a.place < b.place AND NOT isnan(diff)
),
lists AS (
    SELECT run_a, run_b, max(longest_a) AS longest_a, max(longest_b) AS longest_b, max_by(
        struct_pack(
            doc, word_pos, byte_start, byte_end, tokens, surprisal_a, surprisal_b, diff, pos
        ),
        abs(diff) + 1e-11 * priority(doc, word_pos), $top::BIGINT
    ) AS cases
    FROM compared GROUP BY run_a, run_b
),
widest AS (SELECT run_a, run_b, unnest(cases, recursive := true) FROM lists)
SELECT widest.*, trim(excerpt(text, byte_start, byte_end)) AS passage, warning
FROM widest JOIN stored('documents') d ON d.run = run_a AND d.doc = widest.doc
JOIN window_warnings('lists') USING (run_a, run_b)
ORDER BY run_a, run_b, abs(diff) DESC, widest.doc, word_pos
