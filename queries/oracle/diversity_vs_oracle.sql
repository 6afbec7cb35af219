-- Question: Is the better model less diverse?
-- Grain: run, oracle and order
-- Reading: Geometric means of the Hill numbers, paired by position. diff is the log of the
--   oracle's over the model's, so a negative one means that the oracle is less diverse. At order 1
--   it is the difference in entropy.
-- Formula: diff is the mean of ln D(q) − ln D(p), for the Hill number D.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, hill_order, tokens, diversity, oracle_diversity, diff, ci_low,
--   ci_high
-- Chart: y=diff y_label="ln (oracle's / model's Hill number)" x=hill_order x_label=order null=0
-- Section: 10.3 Better models
CREATE MACRO diversity_vs_oracle(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH clusters AS (
    SELECT stratum, count(*) AS n, unnest(_hill_orders()) AS hill_order,
        unnest(_log_diversities(power_half, entropy, simpson, power3, top1_mass)) AS p,
        unnest(_log_diversities(oracle_power_half, oracle_entropy, oracle_simpson, oracle_power3, oracle_top1_mass)) AS q
    FROM sliced('pairs', runs, "by", cluster, tests_model := false, "where" := "where")
    WHERE entropy IS NOT NULL AND oracle_entropy IS NOT NULL GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, hill_order, sum(n)::BIGINT AS tokens, exp(sum(p) / sum(n)) AS diversity,
        exp(sum(q) / sum(n)) AS oracle_diversity, _mean(q - p, n) AS paired
    FROM clusters GROUP BY stratum, hill_order
)
SELECT stratum.run, stratum.partner AS oracle_run, hill_order, tokens, diversity, oracle_diversity,
    paired.value AS diff, paired.se, paired.ci_low, paired.ci_high,
    stratum.in_blocks, warning, stratum.subset
FROM _with_doubts('estimates', runs) ORDER BY stratum, list_position(_hill_orders(), hill_order);
