-- Question: Is a choice that gets 70% of the probability right 70% of the time?
-- Grain: run and bin of a choice's probability
-- Reading: Each choice has a share of the probability of its question's choices. The choices are
--   binned by that share. probability is a bin's mean share, and right is how often its choices are
--   right. gap is the second less the first, so under 0 the model overrates those choices. Only
--   questions with one right answer count.
-- Formula: gap is the mean of (1 if right else 0) − p over the bin's choices.
-- Needs: a run from ingest --choices-field with right answers (runs with answers)
-- Parameter bins = 10: How many bins, of equal width.
-- Check bins: a whole number from 1 to 1000
-- Output columns: run, bin_low, bin_high, choices, probability, right ±, gap ± se, warning, subset
-- Row keys: bin_low
-- Subtracted too: probability
-- Table: run, subset, bin_low, bin_high, choices, probability, right, gap, ci_low, ci_high
-- Chart: y=gap x=probability x_label="a choice's share of the probability" null=0
--   y_label="how often it is right, less its share"
-- Section: 9.7 Multiple choice
WITH single AS (
    SELECT run, doc, pos, 0 AS block_pos, probability, is_right::INTEGER AS hit,
        least(floor(probability * $bins), $bins - 1) AS bin
    FROM ranked_choices() QUALIFY count_if(is_right) OVER (PARTITION BY run, prompt_id) = 1
),
clusters AS (
    SELECT stratum, cluster_id, bin, count(*) AS n, sum(probability) AS mass, sum(hit) AS hits
    FROM sliced('single', tests_model := false, of_documents := true) GROUP BY ALL
)
-- With under five right choices expected, or five wrong, the spread says little of the error.
SELECT stratum, bin / $bins AS bin_low, (bin + 1) / $bins AS bin_high, sum(n)::BIGINT AS choices,
    sum(mass) / sum(n) AS probability,
    share(hits, n, enough := least(sum(mass), sum(n - mass)) >= 5) AS "right",
    estimate(hits - mass, n, -1, 1, enough := least(sum(mass), sum(n - mass)) >= 5) AS gap
FROM clusters GROUP BY stratum, bin ORDER BY stratum, bin
