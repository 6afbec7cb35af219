-- Question: How much does each text repeat its own phrases?
-- Grain: run; a judge's only if it is named
-- Reading: rep2 is the share of a document's two-word phrases that have already occurred in that
--   document. rep3 and rep4 are the same for three and four words. diversity combines them, and is
--   1 for a text that repeats no phrase. Longer documents repeat more, so compare texts of similar
--   length. Words are split at whitespace. Only the scored text counts, which in a conversation is
--   the assistant's. To compare different samples of one prompt, use sample_diversity.
-- Formula: repN is 1 minus the number of distinct N-word phrases in each document, divided by the
--   number of all of them. diversity is (1 − rep2)(1 − rep3)(1 − rep4).
-- Imported: yes
-- Output columns: run, documents, tokens, diversity ± se, rep2 ±, rep3 ±, rep4 ±, in_blocks,
--   warning, subset
-- Table: run, subset, documents, diversity, ci_low, ci_high, rep2, rep3, rep4
-- Chart: y=diversity y_label="diversity: 1 means no repeated phrase"
-- Section: 16.3 Generated text
WITH chosen AS NOT MATERIALIZED (
    FROM sliced('tokens', tests_model := false)
    SEMI JOIN (FROM chosen_runs() WHERE role <> 'judge' OR is_named) USING (run)
),
clusters AS (FROM word_runs('chosen'))
SELECT stratum, overall(documents)::BIGINT AS documents, overall(size)::BIGINT AS tokens,
    jackknife(new2 / n2 * new3 / n3 * new4 / n4, 0, 1, overall(n2 - new2) >= 10) AS diversity,
    jackknife(1 - new2 / n2, 0, 1, enough := overall(n2 - new2) >= 10) AS rep2,
    jackknife(1 - new3 / n3, 0, 1, enough := overall(n3 - new3) >= 10) AS rep3,
    jackknife(1 - new4 / n4, 0, 1, enough := overall(n4 - new4) >= 10) AS rep4
FROM leaving_out('clusters') GROUP BY stratum ORDER BY stratum
