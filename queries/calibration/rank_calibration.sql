-- Question: Does each band of ranks get the probability that it deserves?
-- Grain: run and band of ranks
-- Reading: As tail_calibration, with ranks from rank_low to rank_high inclusive.
-- Table: run, rank_low, rank_high, gold_count, model_count, gold_share, model_share, gap, ci_low,
--   ci_high
CREATE MACRO rank_calibration(runs := NULL) AS TABLE
WITH counts AS (
    SELECT run, in_blocks, cluster, ceil(log2(gold_rank))::INTEGER AS gold_slice,
        ceil(log2(sample_rank))::INTEGER AS model_slice, count(*) AS n
    FROM _tokens WHERE _selected(run, runs) GROUP BY ALL
)
SELECT run, (1 << slice) // 2 + 1 AS rank_low, 1 << slice AS rank_high, * EXCLUDE (run, slice)
FROM _slices('counts') ORDER BY run, slice;
