-- Question: Does each band of ranks get the probability that it deserves?
-- Grain: run and band of ranks
-- Reading: As tail_calibration, with ranks from rank_low to rank_high inclusive.
-- Table: run, subset, rank_low, rank_high, gold_count, model_count, gold_share, model_share, gap,
--   ci_low, ci_high
-- Chart: y=gold_share y_label="share of gold tokens" y_scale=log control=model_share
--   x="sqrt(rank_low * rank_high)" x_label="the token's rank" x_scale=log
-- Chart: y=gap y_label="(model − gold) / their mean\n(above 0: too much mass)" null=0
--   per="(gold_share + model_share) / 2" x="sqrt(rank_low * rank_high)" x_label="the token's rank"
--   x_scale=log
-- Section: 6.2 Where in the tail
CREATE MACRO rank_calibration(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH counts AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), _cell,
        ceil(log2(gold_rank))::INTEGER AS gold_slice,
        ceil(log2(sample_rank))::INTEGER AS model_slice, count(*) AS n
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_rank IS NOT NULL AND sample_rank IS NOT NULL
    GROUP BY run, _cell, gold_slice, model_slice
)
SELECT run, (1 << slice) // 2 + 1 AS rank_low, 1 << slice AS rank_high, * EXCLUDE (run, slice)
FROM _slices('counts') ORDER BY run, subset, slice;
