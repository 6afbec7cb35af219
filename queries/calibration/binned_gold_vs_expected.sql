-- Question: Is the model too sure or too flat, at each level of its certainty?
-- Grain: run and bin
-- Reading: This is the test of gold_vs_expected, split by how certain the model is. expected_prob
--   is the mean probability of a token that the model draws itself, so it is near 1 where the model
--   is certain. Positions with a similar expected_prob form a bin. gold_prob is the mean
--   probability that the real tokens get in that bin. control_gap repeats the test on the model's
--   own draws, so it shows what chance alone gives. An empty bin has no row, and a bin with few
--   tokens has a widened interval or none.
-- Formula: gap is the mean of g − Σp² in the bin. It must lie between gap_min, which is −Σp², and
--   gap_max, which is √Σp² − Σp².
-- Note: gap is gold_prob − expected_prob. Above 0 the model is too flat in that bin, and below 0 it
--   is too sure.
-- Parameter bins = 10: The number of bins.
-- Check bins: a whole number from 1 to 1000
-- Parameter equal_count = false: Give the bins equal numbers of tokens, in place of equal widths.
--   In a subset of over 4 million tokens, the edges come from an even sample.
-- Output columns: run, subset, bin_low, bin_high, tokens, expected_prob, gold_prob, gap ± se,
--   gap_min, gap_max, control_gap ±, in_blocks, warning
-- Row keys: bin
-- Table: run, subset, bin_low, bin_high, tokens, expected_prob, gold_prob, gap, ci_low, ci_high,
--   control_gap
-- Chart: y=gap y_label="gold − expected probability" x=expected_prob
--   x_label="expected probability, Σp²" null=0 style=bounds
-- Chart: y=gap y_label="the same, magnified" x=expected_prob x_label="expected probability, Σp²"
--   null=0 control=control_gap
-- Section: 2 Controlling for expected probability
WITH known AS NOT MATERIALIZED (
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
),
edges AS (
    SELECT stratum,
        quantile_disc(simpson::FLOAT, [i / $bins FOR i IN range($bins::INTEGER)])[2:] AS cuts
    FROM known WHERE $equal_count AND is_ranked(stratum, doc, pos) GROUP BY stratum
),
binned AS NOT MATERIALIZED (
    SELECT *, least(trunc(simpson * $bins), $bins - 1) AS bin FROM known WHERE NOT $equal_count
    UNION ALL
    SELECT known.*, len([cut FOR cut IN cuts IF cut < simpson])
    FROM known JOIN edges USING (stratum) WHERE $equal_count
),
clusters AS (
    SELECT stratum, bin, cluster_id, count(*) AS n, sum(simpson) AS expected,
        sum(sqrt(simpson)) AS most, sum(gold_prob) AS gold, sum(sample_prob) AS sampled
    FROM binned GROUP BY ALL
),
bins AS (
    SELECT stratum, bin::INTEGER AS bin, sum(n)::BIGINT AS tokens,
        sum(expected) / sum(n) AS expected_prob, sum(gold) / sum(n) AS gold_prob,
        -expected_prob AS gap_min, sum(most - expected) / sum(n) AS gap_max,
        -- A confident bin with no miss yet looks far too certain. Until it expects some misses,
        -- its error is at least what the model predicts. The samples of a prompt count once.
        tokens / stratum.samples AS size,
        CASE WHEN size < 30 OR size * (1 - expected_prob) < 20
            THEN sqrt(greatest(expected_prob * gap_max, 1 / (4 * size)) / size) END AS floor,
        estimate(gold - expected, n, gap_min, gap_max, size >= 10, floor) AS gap,
        estimate(sampled - expected, n, gap_min, gap_max, size >= 10, floor) AS control_gap
    FROM clusters GROUP BY stratum, clusters.bin
)
SELECT *, if($equal_count, coalesce(cuts[nullif(bin, 0)], 0), bin / $bins) AS bin_low,
    if($equal_count, coalesce(cuts[bin + 1], 1), (bin + 1) / $bins) AS bin_high
FROM bins LEFT JOIN edges USING (stratum) ORDER BY stratum, bin
