-- Question: How much do the samples of one prompt differ from each other?
-- Grain: generated run
-- Reading: distinct_samples is the share of a prompt's samples that are different texts, and
--   distinct_ngrams the same for their runs of n words. Both fall as more samples are drawn. overlap
--   does not: it is the share of one sample's distinct n-grams that another sample of its prompt
--   has too, so 1 for identical samples. Words are split at whitespace, and a sample with under n
--   words is one n-gram. For repetition within a sample, see repetition.
-- Formula: overlap is Σ |A ∩ B| / Σ |A|, over the ordered pairs of a prompt's samples.
-- Needs: generated text (rows in steps)
-- Parameter n: The words in an n-gram.
-- Table: run, subset, prompts, distinct_samples, distinct_ngrams, overlap, ci_low, ci_high
-- Chart: y=overlap y_label="n-grams shared between two samples"
-- Chart: y=distinct_samples y_label="share of distinct samples"
-- Section: 16.4 Generated text
CREATE MACRO sample_diversity(runs := NULL, n := 2, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH samples AS (FROM _sliced_samples(runs, "by", cluster, "where") WHERE _require_count(n, 'n', 1000)),
clusters AS (
    SELECT stratum, count(*) AS prompts, sum(COLUMNS(['drawn', 'different', 'grams', 'different_grams', 'shared', 'held']))
    FROM _across_samples('samples', runs, n) GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, sum(prompts)::BIGINT AS prompts, _share(shared, held) AS alike, _share(different, drawn) AS of_texts,
        _share(different_grams, grams) AS of_grams
    FROM clusters GROUP BY stratum
)
SELECT run, sampler, coalesce(prompts, 0) AS prompts, alike.value AS overlap, alike.se, alike.ci_low, alike.ci_high,
    of_texts.value AS distinct_samples, of_texts.se AS distinct_samples_se,
    of_texts.ci_low AS distinct_samples_ci_low, of_texts.ci_high AS distinct_samples_ci_high,
    of_grams.value AS distinct_ngrams, of_grams.se AS distinct_ngrams_se,
    of_grams.ci_low AS distinct_ngrams_ci_low, of_grams.ci_high AS distinct_ngrams_ci_high,
    _warnings(stratum.warning, CASE WHEN prompts IS NULL
        THEN 'this needs several samples for each prompt. Generate with --samples.' END) AS warning, stratum.subset
FROM (SELECT DISTINCT stratum FROM samples) LEFT JOIN estimates USING (stratum) JOIN main.runs ON run = stratum.run ORDER BY stratum;
