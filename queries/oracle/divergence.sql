-- Question: How far is the model from its oracle?
-- Grain: run, oracle and metric
-- Reading: kl is KL(q ‖ p) and kl_reverse is KL(p ‖ q), in nats. max_log_ratio is the largest
--   abs(ln p − ln q) at a position: smoothing that is bounded in log space keeps it small.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, metric, tokens, mean, ci_low, ci_high, median, p90, p99
-- Chart: y=mean facet=metric
-- Section: 10.2 Better models
CREATE MACRO divergence(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        unnest([1, 2, 3, 4, 5]) AS k,
        unnest([sum(kl), sum(kl_reverse), sum(tv), sum(max_log_ratio), count_if(top1_agrees)]) AS total
    FROM sliced('pairs', runs, "by", cluster, false) WHERE kl IS NOT NULL
    GROUP BY run, oracle_run, _cell
),
estimates AS (
    SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        k, _ratio(total, n) AS average
    FROM clusters GROUP BY ALL
),
percentiles AS (
    SELECT run, oracle_run, subset AS its_subset, [
        quantile_cont(kl::FLOAT, [0.5, 0.9, 0.99]), quantile_cont(kl_reverse::FLOAT, [0.5, 0.9, 0.99]),
        quantile_cont(tv::FLOAT, [0.5, 0.9, 0.99]), quantile_cont(max_log_ratio::FLOAT, [0.5, 0.9, 0.99])
    ]::DOUBLE[][] AS at_rank
    FROM sliced('pairs', runs, "by", cluster, false) GROUP BY ALL
)
SELECT run, oracle_run, ['kl', 'kl_reverse', 'tv', 'max_log_ratio', 'top1_agreement'][k] AS metric,
    tokens, unnest(_main(average, 'mean')),
    at_rank[k][1] AS median, at_rank[k][2] AS p90, at_rank[k][3] AS p99, in_blocks,
    _warnings(doubt, warning) AS warning, subset
FROM estimates JOIN percentiles USING (run, oracle_run) JOIN _oracles(runs) USING (run, oracle_run)
WHERE subset IS NOT DISTINCT FROM its_subset ORDER BY run, oracle_run, subset, k;
