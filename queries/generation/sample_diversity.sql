-- Question: How much do the samples of one prompt differ from each other?
-- Grain: generated run
-- Reading: An n-gram is a phrase of n words. overlap is the share of one sample's distinct n-grams
--   that another sample of the same prompt also has, so it is 1 for identical samples.
--   distinct_samples is the share of a prompt's samples that are different texts, and
--   distinct_ngrams is the same for their n-grams. Those two shares fall as you draw more samples,
--   but overlap does not. Words are split at whitespace, and a sample of under n words counts as
--   one n-gram. For loops within a sample, use repetition.
-- Formula: overlap is Σ |A ∩ B| / Σ |A|, where A and B are the sets of n-grams of two samples, and
--   the sums run over all ordered pairs of a prompt's samples.
-- Needs: generated text (rows in steps)
-- Parameter n = 2: The number of words in an n-gram.
-- Check n: a whole number from 1 to 1000
-- Output columns: run, sampler, prompts, overlap ± se, distinct_samples ±, distinct_ngrams ±,
--   warning, subset
-- Table: run, subset, prompts, distinct_samples, distinct_ngrams, overlap, ci_low, ci_high
-- Chart: y=overlap y_label="n-grams shared between two samples"
-- Chart: y=distinct_samples y_label="share of distinct samples"
-- Section: 16.4 Generated text
WITH wholes AS (
    SELECT run, doc, min(pos) AS pos, 0 AS block_pos
    FROM picked('tokens') SEMI JOIN (FROM main.runs WHERE role = 'generated') USING (run)
    WHERE generated GROUP BY run, doc
),
samples AS (FROM sliced('wholes', tests_model := false, of_documents := true)),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS prompts,
        sum(COLUMNS(['drawn', 'different', 'grams', 'different_grams', 'shared', 'held']))
    FROM across_samples('samples', $n) GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, sum(prompts)::BIGINT AS compared, share(shared, held) AS overlap,
        share(different, drawn) AS distinct_samples,
        share(different_grams, grams) AS distinct_ngrams
    FROM clusters GROUP BY stratum
)
SELECT stratum, sampler, coalesce(compared, 0) AS prompts, overlap, distinct_samples,
    distinct_ngrams, CASE WHEN compared IS NULL
        THEN 'this needs several samples for each prompt. Generate with --samples.' END AS warning
FROM (SELECT DISTINCT stratum FROM samples) LEFT JOIN estimates USING (stratum)
JOIN main.runs ON run = stratum.run ORDER BY stratum
