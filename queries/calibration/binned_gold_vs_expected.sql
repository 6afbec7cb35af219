-- Question: Is the gap still there among positions with the same expected probability?
-- Grain: run and bin
-- Reading: Positions are binned by Σp², and a positive gap means that the model is heavier-tailed
--   than the text there. The gap cannot leave the range from gap_min to gap_max. Empty bins have
--   no row, and a sparse one has a widened interval or none.
-- Formula: gap is the mean of g − Σp² in the bin. gap_min is −Σp², and gap_max is √Σp² − Σp².
-- Note: gap is gold_prob − expected_prob: above 0 the model is too flat there, and below 0 too sure.
-- Parameter bins: How many bins.
-- Parameter equal_count: Give each bin an equal number of the subset's tokens, not an equal width. Beyond
--   4 million tokens, the edges come from an even sample.
-- Table: run, subset, bin_low, bin_high, tokens, expected_prob, gold_prob, gap, ci_low, ci_high,
--   control_gap
-- Chart: y=gap y_label="gold − expected probability" x=expected_prob
--   x_label="expected probability, Σp²" null=0 style=bounds
-- Chart: y=gap y_label="the same, magnified" x=expected_prob x_label="expected probability, Σp²"
--   null=0 control=control_gap
-- Section: 2 Controlling for expected probability
CREATE MACRO binned_gold_vs_expected(
    runs := NULL, bins := 10, equal_count := false, "by" := NULL, cluster := NULL, "where" := NULL
) AS TABLE
WITH known AS NOT MATERIALIZED (
    FROM sliced('tokens', runs, "by", cluster, "where" := "where")
    WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL AND _require_count(bins, 'bins', 1000)
),
edges AS (
    SELECT stratum, quantile_disc(simpson::FLOAT, list_transform(range(bins::INTEGER), lambda i: i / bins))[2:] AS cuts
    FROM known WHERE equal_count AND _in_percentiles(doc, pos, output_rows) GROUP BY stratum
),
binned AS NOT MATERIALIZED (
    SELECT *, _equal_width_bin(simpson, bins) AS bin FROM known WHERE NOT equal_count
    UNION ALL SELECT known.*, len(list_filter(cuts, lambda cut: cut < simpson)) FROM known JOIN edges USING (stratum) WHERE equal_count
),
clusters AS (
    SELECT stratum, bin, count(*) AS n, sum(simpson) AS expected, sum(sqrt(simpson)) AS most,
        sum(gold_prob) AS gold, sum(sample_prob) AS sampled
    FROM binned GROUP BY stratum, bin, cluster_id
),
means AS (
    SELECT stratum, bin::INTEGER AS bin, sum(n)::BIGINT AS tokens,
        sum(expected) / sum(n) AS expected_prob, sum(gold) / sum(n) AS gold_prob, sum(most - expected) / sum(n) AS gap_max,
        _ratio(gold - expected, n) AS seen, _ratio(sampled - expected, n) AS drawn
    FROM clusters GROUP BY stratum, bin
),
estimates AS (
    SELECT *, tokens / stratum.samples AS n,
        _within(_for_bin(seen, n, expected_prob, expected_prob * gap_max), -expected_prob, gap_max) AS gold,
        _within(_for_bin(drawn, n, expected_prob, expected_prob * gap_max), -expected_prob, gap_max) AS control
    FROM means LEFT JOIN edges USING (stratum)
)
SELECT stratum.run, stratum.subset,
    CASE WHEN equal_count THEN coalesce(cuts[nullif(bin, 0)], 0) ELSE bin / bins END AS bin_low,
    CASE WHEN equal_count THEN coalesce(cuts[bin + 1], 1) ELSE (bin + 1) / bins END AS bin_high,
    tokens, expected_prob, gold_prob, gold.value AS gap, gold.se, gold.ci_low, gold.ci_high, -expected_prob AS gap_min, gap_max,
    control.value AS control_gap, control.se AS control_gap_se,
    control.ci_low AS control_gap_ci_low, control.ci_high AS control_gap_ci_high,
    stratum.in_blocks, stratum.warning
FROM estimates ORDER BY stratum, bin;
